"""The model that a run starts from: pretrained encoders, or an earlier run's model."""

import hashlib
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from rsc_dist.engine.world import World
from rsc_dist.methods.build import build_method, build_objectives
from rsc_dist.methods.classifier import Classifier
from rsc_dist.methods.objective import Setup
from rsc_dist.models.encoder import AudioEncoder, Encoder, TextEncoder, load_pretrained
from rsc_dist.runs import saved
from rsc_dist.runs.saved import Model
from rsc_dist.settings.config import Config
from rsc_dist.stream.data import RunData
from shards.cycles import to_samples
from shards.errors import require

Digests = dict[str, str | None]


def initial_model(config: Config, data: RunData, world: World) -> tuple[Model, Digests]:
    """The model, and digests of the weights that it was given, which identify them wherever they lie."""
    attributes = config.card.adversary.weights if config.direct.backbone else {}
    adversary = {name: data.catalog.column(name).among(data.plan.rows) for name in attributes}
    for name in [name for name, values in adversary.items() if len(values) < 2]:
        world.note(f"The adversary leaves out {name}, which has fewer than two values in training")
        del adversary[name]
    # One rank of each node goes first, and downloads.
    first = world.on_each_rank(lambda: _build(config, data, adversary) if world.local_rank == 0 else None)
    model, digests = world.on_each_rank(lambda: first or _build(config, data, adversary))
    if world.size > 1 and world.device.type == "cuda":
        nn.SyncBatchNorm.convert_sync_batchnorm(model.net)
    for encoder in model.net.encoders.values():
        if isinstance(encoder, TextEncoder) and config.train.text_lr_scale == 0:
            encoder.freeze(use_cache=world.device.type == "cpu")
    model.net.to(world.device)
    return model, digests


def _build(config: Config, data: RunData, adversary: dict[str, list[str]]) -> tuple[Model, Digests]:
    earlier, stored = _earlier(config)
    torch.manual_seed(config.seed)
    encoders, digests = _encoders(config, earlier)
    digests["the content of init"] = _digest(stored.values()) if earlier else None

    task, rows = data.catalog.task, data.train if config.recording.enabled else data.plan.rows
    setup = Setup(encoders["audio"].width, data.catalog, rows)
    net = Classifier(encoders, build_method(config, encoders, task, adversary), build_objectives(config, setup))
    trained = np.unique(data.catalog.label[rows])
    unseen_classes = [name for at, name in enumerate(task.classes) if at not in trained]
    model = Model(config, task, net, {column: setup.values(column) for column in net.columns}, unseen_classes)
    if earlier and _has_same_heads(earlier, model):
        _keep_heads(net, stored)
        model.unseen_classes = [name for name in unseen_classes if name in earlier.unseen_classes]
    return model, digests


def _earlier(config: Config) -> tuple[Model | None, dict[str, Tensor]]:
    if not config.init:
        return None, {}
    earlier, stored = saved.load_with_tensors(saved.locate(config.init), config.audio.backbone)
    before, now = earlier.config.settings(machine=False), config.settings(machine=False)
    for key in (key for key in now if key.partition(".")[0] in config.encoders.keys() & earlier.net.encoders.keys()):
        require(before[key] == now[key], f"--init {config.init} has {key} {before[key]}, and this run {now[key]}.")
    return earlier, stored


def _encoders(config: Config, earlier: Model | None) -> tuple[dict[str, Encoder], Digests]:
    encoders, digests = {}, {}
    for name, section in config.encoders.items():
        if earlier and name in earlier.net.encoders:
            encoders[name] = earlier.net.encoder(name)
        else:
            encoders[name] = load_pretrained(name, section)
            tensors = encoders[name].state_dict().values()
            digests[f"the content of {name}.weights"] = _digest(tensors) if section.weights else None
    audio = encoders["audio"]
    assert isinstance(audio, AudioEncoder)
    encoders["audio"] = audio.fitted(config.audio, to_samples(config.clip.seconds, config.audio.rate))
    return encoders, digests


def _has_same_heads(one: Model, other: Model) -> bool:
    def meaning(model: Model) -> object:
        return model.task.classes, model.config.labels, model.hears_recordings, set(model.net.encoders)

    return meaning(one) == meaning(other)


def _keep_heads(net: Classifier, stored: dict[str, Tensor]) -> None:
    """Whatever reads the metadata starts afresh, since its classes come from the data."""
    fresh = ["encoders.", "method.discriminators."]
    fresh += [f"objectives.{name}." for name, objective in net.objectives.items() if objective.columns]
    shapes = {name: tensor.shape for name, tensor in net.state_dict().items() if not name.startswith(tuple(fresh))}
    net.load_state_dict({name: one for name, one in stored.items() if shapes.get(name) == one.shape}, strict=False)


def _digest(tensors: Iterable[Tensor]) -> str:
    """Of the values alone, in any order, since transformers renames tensors between its releases."""
    digests = sorted(hashlib.sha256(tensor.contiguous().numpy().data).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]

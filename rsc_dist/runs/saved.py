"""A run's model/ folder: all that is needed to predict, with no network and no original weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import safetensors.torch
import torch
from accelerate.utils import send_to_device
from torch import Tensor

from rsc_dist.methods.build import build_method
from rsc_dist.methods.classifier import Classifier
from rsc_dist.models.encoder import encoder_class
from rsc_dist.runs.calibration import Calibration, describe_pending_calibration, read_calibrations
from rsc_dist.runs.folder import RESULT
from rsc_dist.runs.migrations import upgrade_tensors
from rsc_dist.runs.seen import run_of
from rsc_dist.runs.sources import members
from rsc_dist.settings import recipe
from rsc_dist.settings.config import Config
from rsc_dist.stream.batches import Inputs
from rsc_dist.stream.data import model_inputs
from rsc_dist.stream.metadata import Metadata
from rsc_dist.tasks import Task, stored_task
from shards import store
from shards.audio import Sound
from shards.dataset import sha256
from shards.errors import UserError, require, without_secrets

FORMAT = 2
DESCRIPTION, WEIGHTS = "config.json", "model.safetensors"


@dataclass
class Model:
    """A network, with all that is needed to feed it and to read its outputs."""

    config: Config
    task: Task
    net: Classifier
    values: dict[str, list[str]]
    """The values in training of each column of the metadata that an objective reads."""
    unseen_classes: list[str]
    """The task's classes that training had no example of."""
    step: int = 0
    calibrations: dict[str, Calibration] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> Inputs:
        return model_inputs(self.config, self.net.tokenisers)

    @property
    def clip_seconds(self) -> float:
        return self.config.clip.seconds

    @property
    def hears_recordings(self) -> bool:
        return self.config.recording.enabled

    @torch.no_grad()
    def outputs(self, sounds: Sequence[Sound], metadata: Sequence[Metadata]) -> dict[str, np.ndarray]:
        """What the method predicts for each of some cycles or windows."""
        batch = send_to_device(self.inputs([[sound] for sound in sounds], metadata), self.net.device)
        return {name: tensor.cpu().numpy() for name, tensor in self.net.predict(batch).items()}


def exists(folder: str) -> bool:
    return store.exists(store.join(folder, DESCRIPTION))


def locate(run: str) -> str:
    """The model's folder, given that or its run's, or the hub name of its export."""
    run, *others = members([run])
    require(not others, f"{run.rpartition('/')[0]} is an ensemble. Name one of its models, such as {run}.")
    return run if exists(run) and not exists(store.join(run, "model")) else store.join(run, "model")


def save(folder: str, model: Model, weights: dict[str, Tensor], step: int) -> None:
    """Store `weights`, from `step`, as the run's model, unless another launch of the run was first.

    The weights and then their description are each created once, so the two always belong together.
    """
    url, data = store.join(folder, WEIGHTS), safetensors.torch.save(weights)
    if not store.create(url, data):
        data = store.read(url)
    config = model.config
    sources = {f"{name}.weights": s.weights and without_secrets(s.weights) for name, s in config.encoders.items()}
    description = {
        "format": FORMAT,
        "step": step,
        "sha256": sha256(data),
        "transformers": version("transformers"),
        "settings": config.settings(machine=False) | sources,
        "classes": model.task.classes,
        "unseen_classes": model.unseen_classes,
        "values": {column: model.values[column] for column in model.net.method.columns},
        "architectures": {name: model.net.encoder(name).architecture for name in model.net.encoders},
    }
    store.create(store.join(folder, DESCRIPTION), store.json_bytes(description))


def load(folder: str, backbone: str | None = None) -> Model:
    """The model, on the CPU and ready to predict. A backbone of the user's own is imported only if it is `backbone`."""
    return load_with_tensors(folder, backbone)[0]


def load_with_tensors(folder: str, backbone: str | None) -> tuple[Model, dict[str, Tensor]]:
    """Also returns every tensor as it is stored, those of the training-only objectives too."""
    description = _read_description(folder)
    calibrations = read_calibrations(folder)
    model, tensors = _build_model(folder, description, backbone)
    # Release 0.1 did not mark a calibration as pending, so only the state of the run shows it. Format 1 never has one.
    if description["format"] > 1 and model.config.validation.share and not calibrations:
        run = run_of(folder)
        require(run == folder or store.exists(store.join(run, RESULT)), describe_pending_calibration(folder))
    model.calibrations = calibrations
    return model, tensors


def load_uncalibrated(model_directory: str, backbone: str | None) -> Model:
    """Load the model without its calibration, for the run that fits it."""
    return _build_model(model_directory, _read_description(model_directory), backbone)[0]


def _build_model(folder: str, description: dict[str, Any], backbone: str | None) -> tuple[Model, dict[str, Tensor]]:
    config = recipe.build(description["settings"])
    require(
        not config.audio.is_custom or config.audio.backbone == backbone,
        f"{folder} needs the class {config.audio.backbone}, and a stored file never decides what is imported. "
        f"If you trust that code, give --audio.backbone {config.audio.backbone} (in Python, backbone=).",
    )
    url = store.join(folder, WEIGHTS)
    try:
        data = store.read(url)
    except FileNotFoundError:
        raise UserError(f"{url} is missing.") from None
    require(sha256(data) == description["sha256"], f"{url} is corrupt: its digest is not that in {DESCRIPTION}.")

    task, values = stored_task(config.task, description.get("classes", [])), description["values"]
    encoders = {
        name: encoder_class(section).build(section, description["architectures"][name])
        for name, section in config.encoders.items()
    }
    net = Classifier(encoders, build_method(config, encoders, task, values), {})
    tensors = upgrade_tensors(safetensors.torch.load(data), description["format"], encoders["audio"].width)
    try:
        net.load_state_dict({name: tensor for name, tensor in tensors.items() if not name.startswith("objectives.")})
    except RuntimeError:
        versions = f"this rsc-dist and transformers. It was written with transformers {description['transformers']}"
        raise UserError(f"{url} does not fit {backbone or versions}.") from None
    unseen_classes = description.get("unseen_classes", [])
    return Model(config, task, net.eval(), values, unseen_classes, description["step"]), tensors


def _read_description(folder: str) -> dict[str, Any]:
    description = store.read_json(store.join(folder, DESCRIPTION))
    require(description, f"there is no model in {folder}. Has its run finished?")
    require(
        description.get("format") in range(1, FORMAT + 1),
        f"{folder} does not have a model format from 1 to {FORMAT}. Upgrade rsc-dist.",
    )
    return description

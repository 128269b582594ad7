"""The method and the objectives that a Config switches on."""

from typing import cast, get_args

from torch import nn

from rsc_dist.methods.card import Card
from rsc_dist.methods.debias import Debias
from rsc_dist.methods.labels import LinearMethod, make_encoding
from rsc_dist.methods.objective import Method, Objective, Setup
from rsc_dist.methods.pcmcl import PatientMatching
from rsc_dist.methods.recording import RecordingMethod
from rsc_dist.models.encoder import AudioEncoder, Encoder
from rsc_dist.models.quality import QualityNet
from rsc_dist.settings.config import Config
from rsc_dist.settings.plugins import import_class, typed_arguments
from rsc_dist.settings.stream import Attribute
from rsc_dist.tasks import Task
from shards.errors import require


def build_method(config: Config, encoders: dict[str, Encoder], task: Task, values: dict[str, list[str]]) -> Method:
    """`values` has the classes of each attribute that BTS-CARD's adversary predicts."""
    if config.recording.enabled:
        audio = cast(AudioEncoder, encoders["audio"])
        quality = QualityNet(audio, config.audio, config.clip.seconds)
        return RecordingMethod(config.recording, task, audio.width, quality)
    width = sum(encoder.width for name, encoder in encoders.items() if name != "direct")
    encoding = make_encoding(config.labels, task)
    if "direct" in encoders:
        return Card(config.card, encoding, width, encoders["direct"].width, values)
    return LinearMethod(encoding, width)


def build_objectives(config: Config, setup: Setup) -> dict[str, Objective]:
    """For training only. This imports the classes that the recipe names."""
    objectives: dict[str, Objective] = {}
    if config.matching.weight:
        objectives["matching"] = PatientMatching(setup, config.matching.weight)
    for column in config.debias.by:
        require(column in get_args(Attribute) or setup.values(column), f"debias.by: the data has no column {column}.")
    if config.debias.by:
        objectives["debias"] = Debias(setup, config.debias.by)
    for name, given in config.objectives.items():
        require(name not in ("matching", "debias") and not hasattr(nn.ModuleDict(), name), f"rename objectives.{name}.")
        kind = import_class(given["class"], Objective)
        arguments = {key: value for key, value in given.items() if key != "class"}
        objectives[name] = kind(setup, **typed_arguments(kind, arguments, positional=1))
        for column in objectives[name].columns:
            require(setup.values(column), f"the objective {name} reads {column}, and no training example has one.")
        require(
            config.train.accumulation == 1 or not objectives[name].couples_batch,
            f"the objective {name} needs the whole batch at once, so train.accumulation must be 1.",
        )
    return objectives

"""All the settings of a run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from rsc_dist.settings.machine import MACHINE
from rsc_dist.settings.methods import CardConfig, DebiasConfig, Labels, MatchingConfig, RecordingConfig
from rsc_dist.settings.models import AudioConfig, TextConfig
from rsc_dist.settings.plugins import is_import_path
from rsc_dist.settings.stream import (
    AugmentConfig,
    ClipConfig,
    PairsConfig,
    PromptConfig,
    StreamConfig,
    ValidationConfig,
)
from rsc_dist.settings.training import ScoreConfig, TrainConfig
from rsc_dist.tasks import SHIPPED
from shards.errors import require


@dataclass(frozen=True, kw_only=True)
class Config:
    """Settings of a run."""

    data: list[str] = field(default_factory=list, metadata=MACHINE)
    """A data set from `rsc prepare`: a path or a URL. Repeat it to train on several."""
    out: str | None = field(default=None, metadata=MACHINE)
    """The run's folder: a path or a URL. The same command resumes the run there, or finds it done."""
    ood: str | None = field(default=None, metadata=MACHINE)
    """A data set from elsewhere, whose test split is scored as well."""
    init: str | None = field(default=None, metadata=MACHINE)
    """A finished run whose model this one starts from, in place of pretrained weights."""
    seed: int = 0
    """Draws the initial weights, the order, partners, placeholders, augmentation and dropout."""
    task: str = "icbhi"
    """The label set: icbhi, binary, sprsound-events, sprsound-recordings, or any column of the data."""
    normal_class: str | None = None
    """Where the task is a column: its value that counts as normal. By default `normal` or `healthy`."""
    labels: Labels = "classes"
    """Targets: the task's classes; or multi-label, with a normal label (three) or without one (two)."""
    audio: AudioConfig = field(default_factory=AudioConfig)
    text: TextConfig = field(default_factory=TextConfig)
    """BTS's encoder of the prompt, which is joined with the audio."""
    direct: TextConfig = field(default_factory=TextConfig)
    """BTS-CARD's second text encoder, which predicts from the metadata alone."""
    card: CardConfig = field(default_factory=CardConfig)
    prompt: PromptConfig = field(default_factory=PromptConfig)
    clip: ClipConfig = field(default_factory=ClipConfig)
    pairs: PairsConfig = field(default_factory=PairsConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    matching: MatchingConfig = field(default_factory=MatchingConfig)
    recording: RecordingConfig = field(default_factory=RecordingConfig)
    debias: DebiasConfig = field(default_factory=DebiasConfig)
    objectives: dict[str, Any] = field(default_factory=dict)
    """Further losses. Give each as --objectives.NAME.class MODULE.CLASS, with --objectives.NAME.ARGUMENT VALUE."""
    train: TrainConfig = field(default_factory=TrainConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    score: ScoreConfig = field(default_factory=ScoreConfig)
    stream: StreamConfig = field(default_factory=StreamConfig)

    def __post_init__(self) -> None:
        for name, section in self.encoders.items():
            if isinstance(section, TextConfig):
                section.check(name)
        longest = self.audio.longest_seconds
        require(self.clip.seconds <= longest, f"{self.audio.backbone} takes a clip.seconds of at most {longest}.")
        for name, objective in self.objectives.items():
            require(
                re.fullmatch(r"\w+", name) and isinstance(objective, dict) and is_import_path(objective.get("class")),
                f"objectives.{name} needs a class, as in --objectives.{name}.class my_module.MyObjective.",
            )
        if self.recording.enabled:
            self._check_recording()
        require(
            self.recording.enabled or not (self.task in SHIPPED and SHIPPED[self.task].of_recordings),
            f"the task {self.task} is about whole recordings. Use a recipe such as best-small.",
        )
        require(self.task, "task needs a value.")
        require(not (self.normal_class and self.task in SHIPPED), f"the task {self.task} takes no normal_class.")
        require(0 <= self.seed < 2**63, "seed must be from 0 to 2^63 - 1.")
        require(
            self.pairs.share or not self.matching.weight,
            "patient matching needs pairs: set --pairs.share 1, or --matching.weight 0.",
        )
        require(
            self.train.batch_size % self.stream.lanes == 0,
            f"train.batch_size {self.train.batch_size} does not divide into {self.stream.lanes} stream.lanes.",
        )

    def _check_recording(self) -> None:
        conflicts = {
            "pairs.share": (self.pairs.share, "a stretch already holds several cycles"),
            "labels": (self.labels != "classes", "it has a label for each sound and classes for cycles already"),
            "text.backbone": (self.text.backbone, "it reads no prompts"),
            "direct.backbone": (self.direct.backbone, "it reads no prompts"),
            "augment.shift": (self.augment.shift, "its stretches start at random already"),
            "audio.backbone clap": (self.audio.backbone == "clap", "it needs frames, and CLAP gives none"),
        }
        for setting, (is_set, reason) in conflicts.items():
            require(not is_set, f"a model of whole recordings (recording.enabled) cannot have {setting}: {reason}.")

    @property
    def encoders(self) -> dict[str, AudioConfig | TextConfig]:
        """The sections of the encoders in use, by name."""
        sections: dict[str, AudioConfig | TextConfig] = {
            "audio": self.audio,
            "text": self.text,
            "direct": self.direct,
        }
        if self.text.backbone == self.audio.backbone and not self.text.weights:  # two towers of one checkpoint
            sections["text"] = replace(self.text, weights=self.audio.weights)
        return {name: section for name, section in sections.items() if section.backbone}

    @property
    def custom_classes(self) -> list[str]:
        """The import paths of the classes that are not part of rsc-dist."""
        paths = [self.audio.backbone, *(objective["class"] for objective in self.objectives.values())]
        return [path for path in paths if is_import_path(path) and not path.startswith("rsc_dist.")]

    def settings(self, *, machine: bool = True) -> dict[str, Any]:
        """Values by dotted key. Without `machine`, only those that define the result."""
        return dict(_flatten(self, "", machine))


def _flatten(section: Any, prefix: str, machine: bool) -> Iterator[tuple[str, Any]]:
    for setting in fields(section):
        value = getattr(section, setting.name)
        if is_dataclass(value):
            yield from _flatten(value, f"{prefix}{setting.name}.", machine)
        elif machine or setting.metadata != MACHINE:
            yield prefix + setting.name, value

"""Settings of the encoders, and the tables that name each backbone."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rsc_dist.settings.machine import MACHINE
from rsc_dist.settings.plugins import is_import_path
from shards.errors import require, suggest


class Backbone(NamedTuple):
    encoder: str
    """MODULE:CLASS within this package."""
    pretrained: bool = True
    rate: int | None = None
    """The sample rate that an audio backbone was trained at. The others take theirs from `mel.rate`."""
    longest: float = math.inf
    """Seconds in the longest clip that it takes."""


AUDIO_BACKBONES = {
    "tiny": Backbone("tiny:TinyAudio", pretrained=False),
    "resnet18": Backbone("images:ResNet18"),
    "resnet14": Backbone("images:ResNet14"),
    "timm": Backbone("images:TimmEncoder"),
    "transformers": Backbone("speech:TransformersEncoder", rate=16_000),
    "clap": Backbone("clap:ClapAudio", rate=48_000, longest=10),
    "ast": Backbone("ast:Ast", rate=16_000),
    "beats": Backbone("beats:Beats", rate=16_000),
}
TEXT_BACKBONES = {
    "tiny": Backbone("tiny:TinyText", pretrained=False),
    "sentence": Backbone("text:SentenceEncoder"),
    "bert": Backbone("text:FirstTokenEncoder"),
    "clap": Backbone("clap:ClapText"),
}


def is_hub_name(weights: str) -> bool:
    is_file = weights.endswith((".pt", ".bin", ".safetensors")) or Path(weights).exists()
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", weights)) and not is_file


def _check(section: str, backbone: str, weights: str | None, table: dict[str, Backbone]) -> None:
    require(backbone in table, f"{section}.backbone cannot be {backbone}. {suggest(backbone, table)}")
    if table[backbone].pretrained:
        require(weights, f"{section}.backbone {backbone} needs --{section}.weights: a hub name or a path.")
    else:
        require(not weights, f"{section}.backbone {backbone} has no pretrained form; drop {section}.weights.")


@dataclass(frozen=True, kw_only=True)
class MelConfig:
    """The log-mel front end of the backbones that bring none of their own (tiny, resnet14, resnet18 and timm)."""

    rate: int = 8000
    """Sample rate in Hz."""
    bins: int = 48
    """Number of mel filters."""
    low_hz: float = 50.0
    """Lower edge of the first filter."""
    high_hz: float = 2500.0
    """Upper edge of the last filter."""
    window: float = 0.032
    """Seconds in a frame."""
    hop: float = 0.01
    """Seconds between frames."""
    range_db: float | None = None
    """Put a floor this far below the clip's mean power, so that what a device leaves empty all looks the same."""
    subtract_median: bool = False
    """Take each bin's median over the clip from it, which removes any fixed gain or filter, as of a stethoscope.
    Unlike the other settings here, it also applies to BEATs, AST and Whisper."""

    def __post_init__(self) -> None:
        require(1000 <= self.rate <= 96_000, "audio.mel.rate must be from 1000 to 96000.")
        require(8 <= self.bins <= 512, "audio.mel.bins must be from 8 to 512.")
        require(
            0 <= self.low_hz < self.high_hz <= self.rate / 2,
            "audio.mel.high_hz must be above low_hz and at most half of the rate.",
        )
        require(self.range_db is None or self.range_db > 0, "audio.mel.range_db must be above 0.")
        require(0.001 <= self.hop <= self.window <= 0.25, "audio.mel needs 0.001 <= hop <= window <= 0.25.")


@dataclass(frozen=True, kw_only=True)
class AudioConfig:
    """The audio encoder."""

    backbone: str = "tiny"
    """tiny, resnet14, resnet18, timm, transformers, clap, ast or beats; or MODULE.CLASS, a backbone of your own."""
    weights: str | None = field(default=None, metadata=MACHINE)
    """Pretrained weights: a hub name, a folder or a file. For beats, the checkpoint's path or URL."""
    scale: float = 32768.0
    """For beats: the factor on the waveform. Its pretraining used 2^15; PC-MCL's authors' PAFA code uses 1."""
    stages: int | None = None
    """For timm: use only this many of the model's feature stages, which is faster and gives finer frames."""
    mel: MelConfig = field(default_factory=MelConfig)
    args: dict[str, Any] = field(default_factory=dict)
    """For a backbone of your own: its arguments, each given as --audio.args.NAME VALUE."""

    def __post_init__(self) -> None:
        if not self.is_custom:
            _check("audio", self.backbone, self.weights, AUDIO_BACKBONES)
            require(not self.args, f"audio.backbone {self.backbone} takes no audio.args.")
        require(self.backbone != "clap" or not self.mel.subtract_median, "clap takes no audio.mel.subtract_median.")
        require(0 < self.scale < math.inf, "audio.scale must be above 0.")
        require(
            self.stages is None or (self.stages > 0 and self.backbone == "timm"),
            "audio.stages must be above 0, and is for audio.backbone timm. Set it to null for another backbone.",
        )

    @property
    def is_custom(self) -> bool:
        return is_import_path(self.backbone)

    @property
    def rate(self) -> int:
        return (not self.is_custom and AUDIO_BACKBONES[self.backbone].rate) or self.mel.rate

    @property
    def longest_seconds(self) -> float:
        return math.inf if self.is_custom else AUDIO_BACKBONES[self.backbone].longest


@dataclass(frozen=True, kw_only=True)
class TextConfig:
    """An encoder of prompts."""

    backbone: str | None = None
    """tiny, sentence (mean of the tokens), bert (first token) or clap. With null there is no such encoder."""
    weights: str | None = field(default=None, metadata=MACHINE)
    """Pretrained weights: a hub name or a folder. For clap, by default those of the audio encoder."""

    def check(self, section: str) -> None:
        _check(section, str(self.backbone), self.weights, TEXT_BACKBONES)

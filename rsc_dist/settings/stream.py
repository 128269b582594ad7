"""Settings of the stream."""

import math
from dataclasses import dataclass, field
from typing import Literal

from rsc_dist.settings.machine import MACHINE
from shards.errors import require

Attribute = Literal["age", "sex", "location", "device", "bmi", "weight", "height"]


@dataclass(frozen=True, kw_only=True)
class ClipConfig:
    """How cycles become clips of one length."""

    seconds: float = 5.0
    """Length of a clip. A shorter cycle is tiled. Each half of a pair gets half of it."""
    crop: Literal["start", "centre"] = "centre"
    """The part of a longer cycle that is kept."""
    fade: float = 0.0
    """Seconds over which the end of a tiled clip fades out."""
    cut_long: bool = False
    """Allow a table's rows that are longer than 8 s and than two clips, though most of each is then cut off."""

    def __post_init__(self) -> None:
        require(0.5 <= self.seconds <= 60, "clip.seconds must be from 0.5 to 60.")
        require(0 <= self.fade <= self.seconds / 2, "clip.fade must be from 0 to half of clip.seconds.")


@dataclass(frozen=True, kw_only=True)
class PairsConfig:
    """PC-MCL's multi-cycle examples."""

    share: float = 0.0
    """How often an epoch uses each cycle as the anchor of a pair."""
    singles: float = 1.0
    """How often an epoch uses each cycle alone."""
    negatives: Literal["hard", "random"] = "hard"
    """Partners from another patient: one with the same pathology profile, or any."""

    def __post_init__(self) -> None:
        require(0 <= self.share <= 100 and 0 <= self.singles <= 100, "pairs.share and singles must be 0 to 100.")
        require(self.share + self.singles > 0, "pairs.share and pairs.singles cannot both be 0.")


@dataclass(frozen=True, kw_only=True)
class AugmentConfig:
    """How training's examples differ from the data as it is."""

    balance: bool = False
    """Draw normal and abnormal cycles equally often, as the score weighs them. An epoch keeps its length."""
    shift: bool = False
    """Start each cycle at a random moment, and wrap it around."""
    speed: float = 0.0
    """Play each example faster or slower, by a factor of up to 1 plus this."""
    response_db: float = 0.0
    """Give each cycle a random gain of up to this much, and a smooth frequency response, as another device would."""
    background: float = 0.0
    """Chance of each of muffling, hiss, a heartbeat and rumble, all made up, as another room and device would add."""
    mask: float = 0.0
    """SpecAugment: hide up to this fraction of the spectrogram's bins, and of its frames."""

    def __post_init__(self) -> None:
        require(0 <= self.speed <= 1, "augment.speed must be from 0 to 1.")
        require(0 <= self.response_db <= 40, "augment.response_db must be from 0 to 40.")
        require(0 <= self.background <= 1, "augment.background must be from 0 to 1.")
        require(0 <= self.mask < 1, "augment.mask must be at least 0 and below 1.")


@dataclass(frozen=True, kw_only=True)
class PromptConfig:
    """The metadata that the text encoders read."""

    attributes: list[Attribute] = field(default_factory=lambda: ["age", "sex", "location", "device"])
    """What the prompts mention."""
    placeholders: float = 0.25
    """Chance that training replaces an attribute by "unknown" in the direct path's prompt."""

    def __post_init__(self) -> None:
        require(0 < len(self.attributes) == len(set(self.attributes)), "prompt.attributes must name each once.")
        require(0 <= self.placeholders <= 1, "prompt.placeholders must be from 0 to 1.")


@dataclass(frozen=True, kw_only=True)
class ValidationConfig:
    """The patients of `train` that choose the model."""

    share: float = 0.15
    """Fraction of the patients held out. With 0, all are trained on and the last epoch is the model."""
    seed: int = 0
    """Draws those patients. --seed does not change them."""
    choose_epoch: bool = True
    """Keep the epoch that scores best on them. Otherwise the last is kept, and they only calibrate it."""
    folds: int | None = None
    """Cross-validate: divide the patients into this many folds, and score the model on one that it never saw."""
    fold: int = 0
    """The fold that is held out, counted from 0."""
    hold_out: str | None = None
    """COLUMN=VALUE, as in device=Meditron: score those rows, and train on none of their patients."""

    def __post_init__(self) -> None:
        require(0 <= self.share < 1, "validation.share must be at least 0 and below 1.")
        require(self.folds is None or 2 <= self.folds <= 1000, "validation.folds must be from 2 to 1000.")
        require(0 <= self.fold < (self.folds or 1), "validation.fold must be from 0 to validation.folds minus 1.")
        require(self.hold_out is None or "=" in self.hold_out, "validation.hold_out must be COLUMN=VALUE.")
        require(
            (self.hold_out or "").partition("=")[0] not in ("patient", "recording"),
            "validation.hold_out cannot name a patient or a recording, because settings are stored with the model. "
            "Use validation.folds.",
        )
        require(not (self.folds and self.hold_out), "give validation.folds or validation.hold_out, not both.")

    @property
    def is_cross_validation(self) -> bool:
        """The held-out patients then measure the model, and so must not choose it."""
        return bool(self.folds or self.hold_out)


@dataclass(frozen=True, kw_only=True)
class StreamConfig:
    """How shards are read."""

    window_gb: float = 4.0
    """Order and partners are drawn within this much of the shards. A smaller corpus is drawn as a whole."""
    lanes: int = 1
    """Parts of the batch that each have their own shards. A node fetches only its ranks' lanes."""
    workers: int | None = field(default=None, metadata=MACHINE)
    """Loader processes for each rank. By default the spare cores, from 1 to 8."""
    cache: str | None = field(default=None, metadata=MACHINE)
    """Folder for copies of remote shards. By default rsc-dist in XDG_CACHE_HOME or ~/.cache."""
    cache_gb: float = field(default=20.0, metadata=MACHINE)
    """Most that the cache may hold."""

    def __post_init__(self) -> None:
        require(0 < self.window_gb < math.inf, "stream.window_gb must be above 0.")
        require(0 < self.cache_gb < math.inf, "stream.cache_gb must be above 0.")
        require(self.lanes >= 1, "stream.lanes must be at least 1.")
        require(0 <= (self.workers or 0) <= 256, "stream.workers must be from 0 to 256.")

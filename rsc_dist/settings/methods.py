"""Settings of the objectives."""

import math
from dataclasses import asdict, dataclass, field
from typing import Literal

from shards.errors import require

Labels = Literal["classes", "three", "two"]


@dataclass(frozen=True, kw_only=True)
class MatchingConfig:
    """PC-MCL's patient-matching task."""

    weight: float = 0.0
    """Weight of its loss. With 0 there is no such head."""

    def __post_init__(self) -> None:
        require(self.weight >= 0, "matching.weight cannot be negative.")


@dataclass(frozen=True, kw_only=True)
class AdversaryConfig:
    """The weight of each attribute's discriminator in BTS-CARD. With 0 there is none."""

    age: float = 0.0
    """Adult or child."""
    sex: float = 0.0
    """Male or female."""
    location: float = 0.01
    """Place on the chest."""
    device: float = 0.1
    """Stethoscope."""

    def __post_init__(self) -> None:
        require(all(weight >= 0 for weight in asdict(self).values()), "card.adversary cannot be negative.")

    @property
    def weights(self) -> dict[str, float]:
        return {name: weight for name, weight in asdict(self).items() if weight}


@dataclass(frozen=True, kw_only=True)
class CardConfig:
    """BTS-CARD's debiasing, which is on when there is a direct.backbone."""

    counterfactual: float = 1.0
    """Weight of the counterfactual prediction's loss."""
    kl: float = 1.0
    """Weight of KL(counterfactual || factual)."""
    alpha: float = 0.0
    """How much of the counterfactual prediction is subtracted when predicting."""
    dropout: float = 0.1
    """Dropout in the direct head and the discriminators."""
    multi_label_head_lr_scale: float = 10.0
    """With labels two or three, the head's rate is multiplied by this. The gate then settles near each label's
    prevalence, which shrinks a rare sound's logit about tenfold."""
    adversary: AdversaryConfig = field(default_factory=AdversaryConfig)

    def __post_init__(self) -> None:
        require(self.counterfactual >= 0 and self.kl >= 0, "card.counterfactual and kl cannot be negative.")
        require(0 <= self.alpha <= 1, "card.alpha must be from 0 to 1.")
        require(self.multi_label_head_lr_scale > 0, "card.multi_label_head_lr_scale must be above 0.")
        require(0 <= self.dropout < 1, "card.dropout must be at least 0 and below 1.")


@dataclass(frozen=True, kw_only=True)
class RecordingConfig:
    """Training on whole recordings, for a verdict, events over time, and the classes of cycles."""

    enabled: bool = False
    """Train on stretches of clip.seconds from whole recordings, in place of cycles."""
    shortest_epoch: int = 0
    """An epoch goes over a smaller training set several times, so as to draw at least this many stretches."""
    verdict_weight: float = 1.0
    """Weight of the loss on each stretch's own label."""
    cycle_weight: float = 1.0
    """Weight of the loss on the classes of the cycles whose times are known."""
    frame_weight: float = 0.5
    """Weight of the loss on each frame's sounds."""
    top_fraction: float = 0.15
    """A window has a sound as far as this fraction of its frames has it."""
    specificity: float = 95.0
    """The verdict's threshold clears this percentage of the normal recordings of validation."""

    def __post_init__(self) -> None:
        for name in ("shortest_epoch", "verdict_weight", "cycle_weight", "frame_weight"):
            require(0 <= getattr(self, name) < math.inf, f"recording.{name} cannot be negative.")
        require(0 < self.top_fraction <= 1, "recording.top_fraction must be above 0 and at most 1.")
        require(0 < self.specificity < 100, "recording.specificity must be above 0 and below 100.")


@dataclass(frozen=True, kw_only=True)
class DebiasConfig:
    """Keeping a model from learning what the metadata says of the label."""

    by: list[str] = field(default_factory=list)
    """Columns, such as device, whose link with the label is not to be learnt."""

"""Settings of training and scoring."""

import math
from dataclasses import dataclass, field
from typing import Literal

from rsc_dist.settings.machine import MACHINE
from shards.errors import require


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The optimiser and the loop."""

    epochs: int = 10
    """Passes over the training part."""
    max_steps: int | None = None
    """End after this many steps, if that comes first. The learning rate's cosine ends there too."""
    batch_size: int = 32
    """Examples in a step, over all ranks."""
    optimizer: Literal["adam", "adamw"] = "adamw"
    """adam adds the weight decay to the gradient; adamw applies it to the weights."""
    lr: float = 1e-3
    """Peak learning rate. A cosine takes it down to a thousandth."""
    text_lr_scale: float = 1.0
    """The text encoders' learning rate as a multiple of lr. 0 freezes them, and a CPU then encodes a prompt once."""
    head_lr_scale: float = 1.0
    """The same for the classification head. On BTS's features of unit length it needs large weights."""
    warmup_steps: int = 0
    """Steps over which the learning rate rises from 0."""
    weight_decay: float = 1e-6
    """Weight decay, on all parameters."""
    clip_norm: float | None = None
    """Scale the gradient down to this norm where it is larger."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto takes bf16 or fp16 from the launcher, or else what is fastest here, and keeps that on a resume."""
    accumulation: int = field(default=1, metadata=MACHINE)
    """Divide each rank's part of the batch into this many micro-batches, to save memory."""
    compile: bool = field(default=False, metadata=MACHINE)
    """Run the training step through torch.compile, which needs gcc and g++."""
    cuda_graph: bool = field(default=False, metadata=MACHINE)
    """On one GPU, replay the forward and backward pass as a CUDA graph if the model supports it."""
    checkpoint_every: int | None = field(default=None, metadata=MACHINE)
    """Steps between checkpoints, besides those by time."""
    checkpoint_minutes: float = field(default=5.0, metadata=MACHINE)
    """Minutes between checkpoints."""
    log_every: int = field(default=10, metadata=MACHINE)
    """Steps whose losses are averaged in one line of metrics.jsonl."""
    tracker: Literal["tensorboard", "wandb", "mlflow"] | None = field(default=None, metadata=MACHINE)
    """Also send the metrics to this tracker."""

    def __post_init__(self) -> None:
        counts = ("epochs", "max_steps", "batch_size", "accumulation", "checkpoint_every", "log_every")
        for name in (*counts, "lr", "head_lr_scale", "clip_norm", "checkpoint_minutes"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"train.{name} must be above 0.")
        for name in ("warmup_steps", "weight_decay", "text_lr_scale"):
            require(0 <= getattr(self, name) < math.inf, f"train.{name} cannot be negative.")


@dataclass(frozen=True, kw_only=True)
class ScoreConfig:
    """What is scored."""

    test: bool = field(default=True, metadata=MACHINE)
    """Score the test split and --ood at the end. Turn it off while tuning."""
    best_on_test: bool = False
    """Also score them after each epoch and report the best, as the papers do. It never picks the model."""
    batch_size: int = field(default=32, metadata=MACHINE)
    """Cycles scored at once on each rank."""

    def __post_init__(self) -> None:
        require(self.batch_size > 0, "score.batch_size must be above 0.")

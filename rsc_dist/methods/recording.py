"""The whole-recording method: a class for each cycle, sounds over time, a verdict, and whether it can judge at all."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsc_dist.methods.labels import Classes
from rsc_dist.methods.objective import Method, Step
from rsc_dist.methods.pcmcl import MultiLabel
from rsc_dist.models.quality import QualityNet
from rsc_dist.settings.methods import RecordingConfig
from rsc_dist.stream.batches import Annotations
from rsc_dist.stream.windows import covers
from rsc_dist.tasks import Task
from shards.errors import UserError

GRU_WIDTH = 64
DROPOUT = 0.2


class Frames(NamedTuple):
    """Logits for each frame."""

    sounds: Tensor
    """(batch, frames, abnormal sounds)"""
    steady: Tensor
    """(batch, frames, classes). A cycle's logits are the mean of these over its frames ..."""
    peak: Tensor
    """... plus the maximum of these."""


class RecordingMethod(Method):
    head_prefixes = ("gru.", "head.", "quality.head.")

    def __init__(self, config: RecordingConfig, task: Task, width: int, quality: QualityNet) -> None:
        super().__init__()
        self.config, self.classes, self.sounds = config, Classes(task), MultiLabel(task, with_normal=False)
        self.sizes = [self.sounds.outputs, self.classes.outputs, self.classes.outputs]
        self.gru = nn.GRU(width, GRU_WIDTH, batch_first=True, bidirectional=True)
        self.head = nn.Linear(width + 2 * GRU_WIDTH, sum(self.sizes))
        with torch.no_grad():  # so that a model that never sees cycle times classes a cycle by its sounds alone
            self.head.weight[self.sounds.outputs :] = 0
            self.head.bias[self.sounds.outputs :] = 0
        self.quality = quality

    def frames(self, step: Step) -> Frames:
        if step.audio.frames is None:
            raise UserError("this backbone gives no frames, which a model of whole recordings needs.")
        with torch.autocast(step.audio.frames.device.type, enabled=False):
            local = step.audio.frames.float()
            features = F.dropout(torch.cat([local, self.gru(local)[0]], dim=-1), DROPOUT, self.training)
            sounds, steady, peak = self.head(features).split(self.sizes, dim=-1)
        return Frames(sounds, steady, peak + self.sounds.class_logits(sounds))

    def logits(self, step: Step) -> Tensor:
        return self._window_logits(self.frames(step))

    def forward(self, step: Step) -> dict[str, Tensor]:
        frames, truth, config = self.frames(step), step.batch.annotations, self.config
        assert truth
        count = frames.sounds.shape[1]
        centres = (torch.arange(count, device=truth.spans.device) + 0.5) / count
        inside = covers(centres, truth.spans[..., :1], truth.spans[..., 1:], 1 / count)  # (batch, events, frames)
        window = self._window_logits(frames) + step.offset(self.sounds, "recordings")
        return {
            "main": config.verdict_weight * _weighted_bce(window, self.sounds.bits[step.target], truth.weight[:, None]),
            "cycles": config.cycle_weight * self._cycle_loss(frames, truth, inside, step.offset(self.classes)),
            "frames": config.frame_weight * self._frame_loss(frames, truth, inside, step),
            "quality": _weighted_bce(self.quality(truth.quality_audio), truth.unusable, truth.unusable_weight),
        }

    def predict(self, step: Step) -> dict[str, Tensor]:
        """Beside the window's probabilities: `unusable` (batch,), each frame's own, and the logits for cycles."""
        frames = self.frames(step)
        return {
            "probabilities": self.sounds.probabilities(self._window_logits(frames)),
            "unusable": self.quality(step.batch.audio).sigmoid(),
            "frames": self.sounds.probabilities(frames.sounds),
            "steady": frames.steady,
            "peak": frames.peak,
        }

    def _window_logits(self, frames: Frames) -> Tensor:
        """(batch, abnormal sounds): for each sound, the mean of the frames that have most of it."""
        count = max(round(self.config.top_fraction * frames.sounds.shape[1]), 1)
        return frames.sounds.topk(count, dim=1).values.mean(dim=1)

    def _cycle_loss(self, frames: Frames, truth: Annotations, inside: Tensor, offset: Tensor) -> Tensor:
        steady = (frames.steady[:, None] * inside[..., None]).sum(dim=2) / inside.sum(dim=2, keepdim=True).clamp(min=1)
        peak = torch.where(inside[..., None], frames.peak[:, None], -1e4).amax(dim=2)
        losses = F.cross_entropy((steady + peak + offset[:, None]).mT, truth.classes, reduction="none")
        return (losses * truth.event_weight).sum(dim=1).mean()

    def _frame_loss(self, frames: Frames, truth: Annotations, inside: Tensor, step: Step) -> Tensor:
        """Over the annotated cycles, and all of a normal recording. Elsewhere the sounds are not known."""
        annotated = inside & (truth.event_weight > 0)[..., None]
        present = (annotated[..., None] * self.sounds.bits[truth.classes][:, :, None]).amax(dim=1)
        is_known = annotated.any(dim=1) | ((step.target == 0) & (truth.weight > 0))[:, None]
        return _weighted_bce(frames.sounds + step.offset(self.sounds)[:, None], present, is_known[..., None])


def _weighted_bce(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return (F.binary_cross_entropy_with_logits(logits, target, reduction="none") * weight).mean()

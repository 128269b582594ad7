"""What Patch-Mix CL and SG-SCL have in common: their projector and their SpecAugment."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsc_dist.models.encoder import AudioEncoder
from rsc_dist.stream.batches import Batch
from shards.errors import require

WIDEST_MASKS = np.array([48 / 128, 160 / 798])
"""As fractions of the bins and of the frames."""
MASK_CHANCE = 0.84


class Projector(nn.Sequential):
    """(global batch, width) -> the same, each row of unit length. BatchNorm would cancel a first bias."""

    def __init__(self, width: int) -> None:
        norm = nn.BatchNorm1d(width, track_running_stats=False)
        super().__init__(nn.Linear(width, width, bias=False), norm, nn.ReLU(), nn.Linear(width, width))

    def forward(self, features: Tensor) -> Tensor:
        require(len(features) > 1, "a contrastive objective needs a train.batch_size of at least 2.")
        return F.normalize(super().forward(features).float(), dim=-1)


def log_similarities(rows: Tensor, columns: Tensor, temperature: float, skip_self: bool = False) -> Tensor:
    """(rows, columns): the log-softmax of the dot products. Half precision is too coarse at a low temperature."""
    with torch.autocast(rows.device.type, enabled=False):
        similarities = rows @ columns.T / temperature
    if skip_self:
        similarities = similarities.masked_fill(torch.eye(len(rows), dtype=torch.bool, device=rows.device), -1e9)
    return similarities.log_softmax(dim=1)


def with_spec_augment(batch: Batch, encoder: AudioEncoder, rngs: Sequence[np.random.Generator]) -> Batch:
    """Adds two masks on each axis to any that the batch has. `rngs` has one for each example, or one for all."""
    drawn = np.array([_draw_masks(rng)[:: 1 if encoder.time_is_last else -1] for rng in rngs], np.float32)
    masks = torch.from_numpy(drawn).to(batch.audio.device, non_blocking=True).expand(len(batch.audio), -1, -1)
    return batch._replace(masks=masks if batch.masks is None else torch.cat([batch.masks, masks], dim=-1))


def _draw_masks(rng: np.random.Generator) -> np.ndarray:
    """(frequency and time, two starts and stops)"""
    width = WIDEST_MASKS[:, None] * rng.random((2, 2)) * (rng.random() < MASK_CHANCE)
    start = (1 - width) * rng.random((2, 2))
    return np.stack([start, start + width], axis=-1).reshape(2, 4)

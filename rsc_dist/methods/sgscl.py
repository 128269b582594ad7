"""Stethoscope-guided supervised contrastive learning (Kim et al., ICASSP 2024)."""

import numpy as np
import torch
from jsonargparse.typing import NonNegativeFloat, PositiveFloat
from torch import Tensor

from rsc_dist.methods.contrastive import Projector, log_similarities, with_spec_augment
from rsc_dist.methods.objective import Objective, Setup, Step, reverse_gradient
from rsc_dist.models.encoder import AudioEncoder
from rsc_dist.stream.batches import Batch
from shards.console import note

FIRST_VIEW, SECOND_VIEW = 4, 5
"""Keys that keep these draws apart from each other, and from Patch-Mix's."""


class SgScl(Objective):
    couples_batch = True

    def __init__(
        self, setup: Setup, weight: NonNegativeFloat = 1.0, temperature: PositiveFloat = 0.06, column: str = "device"
    ) -> None:
        super().__init__()
        self.weight, self.temperature, self.columns = weight, temperature, [column]
        self.projector = Projector(setup.width)
        if len(setup.values(column)) == 1:
            note(f"All training examples have the same {column}, so SG-SCL has no groups to tell apart")

    def augment(self, batch: Batch, encoder: AudioEncoder) -> Batch:
        return with_spec_augment(batch, encoder, [np.random.default_rng([batch.seed, FIRST_VIEW])])

    def forward(self, step: Step) -> dict[str, Tensor]:
        """The projector learns to group two views of the batch by device, and the backbone to prevent that."""
        first = self.projector(reverse_gradient(step.gather(step.audio.pooled)))
        rng = np.random.default_rng([step.batch.seed, SECOND_VIEW])
        view = with_spec_augment(step.batch, step.model.audio_encoder, [rng])  # which keeps the first view's masks
        with torch.no_grad():
            second = self.projector(step.gather(step.encode(view.audio, view.masks).pooled))
        z = torch.cat([first, second])  # (2 x global batch, width)
        log_p = log_similarities(z, z, self.temperature, skip_self=True)

        # An example of an unknown device has a weight of 0. It is only ever a negative.
        device, weight = (step.gather(part).repeat(2) for part in step.metadata(self.columns[0]))
        positive = ((device[:, None] == device) & (weight > 0)).fill_diagonal_(False)
        losses = -(log_p * positive).sum(dim=1) / positive.sum(dim=1).clamp(min=1)
        return {"sgscl": self.weight * (losses * weight).mean()}

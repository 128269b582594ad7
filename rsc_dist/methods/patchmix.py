"""Patch-Mix contrastive learning (Bae et al., Interspeech 2023)."""

import numpy as np
import torch
import torch.nn.functional as F
from jsonargparse.typing import NonNegativeFloat, PositiveFloat
from torch import Tensor

from rsc_dist.methods.contrastive import Projector, log_similarities, with_spec_augment
from rsc_dist.methods.objective import Objective, Setup, Step
from rsc_dist.models.encoder import AudioEncoder
from rsc_dist.stream.batches import Batch

MIXING, MASKS = 1, 3
"""Keys that keep these draws apart from each other, and from the loader's."""


class PatchMix(Objective):
    couples_batch = True

    def __init__(self, setup: Setup, weight: NonNegativeFloat = 1.0, temperature: PositiveFloat = 0.06) -> None:
        super().__init__()
        self.weight, self.temperature, self.projector = weight, temperature, Projector(setup.width)

    def augment(self, batch: Batch, encoder: AudioEncoder) -> Batch:
        assert batch.draws
        return with_spec_augment(batch, encoder, [np.random.default_rng([seed, MASKS]) for seed in batch.draws.seed])

    def forward(self, step: Step) -> dict[str, Tensor]:
        """A mixed example should resemble each of its two sources as far as it has their patches."""
        keys = F.normalize(step.gather(step.audio.pooled.detach()).float(), dim=-1)  # (global batch, width)
        mix = Mix(step, len(keys))
        queries = self.projector(step.gather(step.encode(step.batch.audio, step.batch.masks, mix).pooled))
        log_p = log_similarities(queries, keys, self.temperature)
        own, donor = log_p.diagonal(), log_p[:, mix.donors].diagonal()
        return {"patchmix": -self.weight * (mix.kept * own + (1 - mix.kept) * donor).mean()}


class Mix:
    """Each example of the global batch takes the patches at some places, the same for all, from its donor."""

    kept: float
    """The fraction of its own patches that an example is left with."""

    def __init__(self, step: Step, examples: int) -> None:
        self.step, self.rng = step, np.random.default_rng([step.batch.seed, MIXING])
        self.donors = self._permutation(examples)

    def __call__(self, patches: Tensor) -> Tensor:
        """(batch, patches, features) -> the same"""
        count = patches.shape[1]
        places = self._permutation(count)[: int(count * self.rng.random())]  # Beta(1, 1) is uniform
        self.kept = 1 - len(places) / count
        given = self.step.gather(patches)[self.step.own_part(self.donors)]
        return patches.index_copy(1, places, given[:, places])

    def _permutation(self, count: int) -> Tensor:
        return torch.from_numpy(self.rng.permutation(count)).to(self.step.batch.audio.device, non_blocking=True)

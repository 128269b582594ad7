"""Training that leaves the link between some metadata and the label unlearnt.

Each loss adds log p(label | metadata) - log p(label) to its logits. That explains the link, so the model gains
nothing from recognising the metadata in the prompt or in the sound. Predicting adds nothing, and needs no metadata.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rsc_dist.methods.objective import Objective, Prior, Setup, Step, Unit
from shards.errors import require

UNITS: tuple[Unit, ...] = ("cycles", "recordings")
MOST_GROUPS = 100_000
PRIOR_ROWS = 2
"""Each group counts this many rows more, with the overall mix of labels."""


class Debias(Objective):
    supports_cuda_graph = True
    given_group: Tensor
    """(units, groups, classes). A group is a value of each column, with unknown as one more value."""
    overall: Tensor
    """(units, classes)"""

    def __init__(self, setup: Setup, by: Sequence[str]) -> None:
        super().__init__()
        catalog, self.columns = setup.catalog, list(by)
        self.sizes = [len(setup.values(column)) + 1 for column in by]
        require(math.prod(self.sizes) <= MOST_GROUPS, f"debias.by has more than {MOST_GROUPS} groups of values.")
        positions = [catalog.column(column).positions_in(setup.values(column)) + 1 for column in by]
        group = np.ravel_multi_index(positions, self.sizes)

        counts = np.zeros((len(UNITS), math.prod(self.sizes), len(setup.task.classes)))
        rows = setup.rows[catalog.label[setup.rows] >= 0]
        np.add.at(counts, (catalog.is_recording[rows].astype(int), group[rows], catalog.label[rows]), 1)
        overall = _normalised(counts.sum(axis=1) + 0.5)
        given_group = _normalised(counts + PRIOR_ROWS * overall[:, None])
        self.register_buffer("given_group", torch.tensor(given_group, dtype=torch.float32), persistent=False)
        self.register_buffer("overall", torch.tensor(overall, dtype=torch.float32), persistent=False)

    def forward(self, step: Step) -> dict[str, Tensor]:
        group = torch.zeros_like(step.patient)
        for column, size in zip(self.columns, self.sizes, strict=True):
            position, weight = step.metadata(column)
            group = group * size + (position + 1) * (weight > 0)
        step.priors = {unit: Prior(self.given_group[at, group], self.overall[at]) for at, unit in enumerate(UNITS)}
        return {}


def _normalised(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(axis=-1, keepdims=True)

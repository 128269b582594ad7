"""An objective of your own: supervised contrastive learning (Khosla et al., 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsc_dist.api import Objective, Setup, Step


class SupCon(Objective):
    couples_batch = True  # an example's loss depends on the others

    def __init__(self, setup: Setup, weight: float = 0.1, temperature: float = 0.1) -> None:
        super().__init__()
        self.weight, self.temperature = weight, temperature
        self.projector = nn.Linear(setup.width, 64)

    def forward(self, step: Step) -> dict[str, Tensor]:
        z = step.gather(F.normalize(self.projector(step.audio.pooled).float()))  # (global batch, 64)
        target = step.gather(step.target).view(len(z), -1)
        itself = torch.eye(len(z), dtype=torch.bool, device=z.device)
        log_p = ((z @ z.T).float() / self.temperature).masked_fill(itself, -1e9).log_softmax(dim=1)
        positive = (target[:, None] == target).all(dim=-1) & ~itself
        losses = -(log_p * positive).sum(dim=1) / positive.sum(dim=1).clamp(min=1)
        return {"supcon": self.weight * losses.mean()}

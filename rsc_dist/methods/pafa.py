"""Patient-aware feature alignment (Jeong and Kim, Interspeech 2025)."""

import torch
from jsonargparse.typing import NonNegativeFloat
from torch import Tensor, nn

from rsc_dist.methods.objective import Objective, Setup, Step
from shards.errors import UserError, require


class Pafa(Objective):
    couples_batch = True
    supports_cuda_graph = True

    def __init__(self, setup: Setup, pcsl: NonNegativeFloat = 50.0, gpal: NonNegativeFloat = 0.0005) -> None:
        """Neither the softmax nor the distances would see a bias in `attention` or in the last layer."""
        super().__init__()
        require((setup.catalog.patient[setup.rows] >= 0).any(), "PAFA needs patient ids, and the data has none.")
        self.pcsl, self.gpal, width = pcsl, gpal, setup.width
        self.attention = nn.Linear(width, 1, bias=False)
        self.projector = nn.Sequential(
            nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width, bias=False)
        )

    def forward(self, step: Step) -> dict[str, Tensor]:
        tokens = step.audio.frames if step.audio.tokens is None else step.audio.tokens
        if tokens is None:
            raise UserError("this backbone gives no frames, which PAFA pools.")
        z = self.projector((self.attention(tokens).softmax(dim=1) * tokens).sum(dim=1)).float()
        with torch.autocast(z.device.type, enabled=False):
            pcsl, gpal = patient_losses(step.gather(z), step.gather(step.patient))
        return {"pcsl": self.pcsl * pcsl, "gpal": self.gpal * gpal}


def patient_losses(z: Tensor, patient: Tensor) -> tuple[Tensor, Tensor]:
    """PCSL and GPAL of features (batch, width). Unknown patients are left out, and with under two both are 0."""
    is_known = patient >= 0
    same = (patient[:, None] == patient).float()
    centroids = same @ z / same.sum(dim=1, keepdim=True)  # (batch, width): that of each example's patient
    share = is_known / same.sum(dim=1)  # adds up to 1 over a patient's examples
    patients = share.sum().round().clamp(min=1)
    gpal = share @ (centroids - share @ centroids / patients).square().sum(dim=1) / patients
    within = ((z - centroids).square().sum(dim=1) * is_known).sum()
    between = patients**2 * gpal  # the sum of the squared distances over all pairs of centroids
    return (patients > 1) * within / (between + 1e-6), (patients > 1) * gpal

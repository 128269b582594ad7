"""PC-MCL's loss: L = L_main + alpha * L_aux, which are `MultiLabel.loss` and `PatientMatching.forward`.

Its pairs are drawn in stream/pairs.py.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsc_dist.methods.objective import Objective, Setup, Step, partial_cross_entropy
from rsc_dist.stream.batches import SAME_PATIENT
from rsc_dist.tasks import Task


class MultiLabel(nn.Module):
    """A label for each sound: normal, crackle and wheeze in the paper. Logits and targets are (batch, labels)."""

    bits: Tensor
    """(classes, labels): which labels each class has."""

    def __init__(self, task: Task, with_normal: bool) -> None:
        super().__init__()
        bits = torch.tensor(task.sound_matrix[:, 0 if with_normal else 1 :], dtype=torch.float32)
        self.register_buffer("bits", bits, persistent=False)
        self.outputs, self.abnormal = bits.shape[1], slice(int(with_normal), None)

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """L_main"""
        return F.binary_cross_entropy_with_logits(logits, target.to(logits.dtype))

    def log_distribution(self, logits: Tensor) -> Tensor:
        """(batch, labels, 2): each label is present or absent."""
        return F.logsigmoid(torch.stack([logits, -logits], dim=-1))

    def class_logits(self, logits: Tensor) -> Tensor:
        """(..., labels) -> (..., classes), taking the abnormal labels as independent. The normal one has no say."""
        return (logits[..., None, self.abnormal] * self.bits[:, self.abnormal]).sum(dim=-1)

    def probabilities(self, logits: Tensor) -> Tensor:
        """The likeliest class is the one that thresholds of 0.5 give: `both` for both bits, `normal` for neither."""
        return self.class_logits(logits).softmax(dim=-1)

    def logits_of(self, probabilities: Tensor) -> Tensor:
        """(..., classes) -> (..., labels)"""
        return (probabilities[..., None] * self.bits).sum(dim=-2).logit()


class PatientMatching(Objective):
    supports_cuda_graph = True

    def __init__(self, setup: Setup, weight: float) -> None:
        super().__init__()
        self.weight = weight
        self.head = nn.Linear(setup.width, 2)

    def forward(self, step: Step) -> dict[str, Tensor]:
        """alpha * L_aux: do the halves of a pair come from one patient?

        It sees the audio alone, since a prompt says "unknown" wherever two patients differ.
        """
        audio = step.features[:, -self.head.in_features :]
        return {"matching": self.weight * partial_cross_entropy(self.head(audio), step.metadata(SAME_PATIENT))}

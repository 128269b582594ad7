"""Label encodings, and the plain method: a linear head with its encoding's loss."""

import torch.nn.functional as F
from torch import Tensor, nn

from rsc_dist.methods.objective import Method, Step
from rsc_dist.methods.pcmcl import MultiLabel
from rsc_dist.settings.methods import Labels
from rsc_dist.tasks import Task


class Classes(nn.Module):
    """Exclusive classes. Logits are (batch, classes) and targets (batch,)."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.outputs = len(task.classes)

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(logits, target)

    def log_distribution(self, logits: Tensor) -> Tensor:
        """(batch, 1, classes)"""
        return logits.log_softmax(dim=-1).unsqueeze(1)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=-1)

    def logits_of(self, probabilities: Tensor) -> Tensor:
        return probabilities.log()


Encoding = Classes | MultiLabel


def make_encoding(labels: Labels, task: Task) -> Encoding:
    return Classes(task) if labels == "classes" else MultiLabel(task, with_normal=labels == "three")


class LinearMethod(Method):
    def __init__(self, encoding: Encoding, width: int) -> None:
        super().__init__()
        self.encoding = encoding
        self.head = nn.Linear(width, encoding.outputs)

    def logits(self, step: Step) -> Tensor:
        return self.head(step.features).float()

    def forward(self, step: Step) -> dict[str, Tensor]:
        return {"main": self.encoding.loss(step.logits + step.offset(self.encoding), step.target)}

    def predict(self, step: Step) -> dict[str, Tensor]:
        return {"probabilities": self.encoding.probabilities(step.logits)}

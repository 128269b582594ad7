"""The interface of every loss: those of the papers, and users' own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from rsc_dist.models.encoder import AudioEncoder, Encoded, PatchEdit
from rsc_dist.stream.batches import Batch, PartialTarget
from rsc_dist.stream.catalog import Catalog
from rsc_dist.tasks import Task

if TYPE_CHECKING:
    from rsc_dist.methods.classifier import Classifier
    from rsc_dist.methods.labels import Encoding

Unit = Literal["cycles", "recordings"]


@dataclass(frozen=True)
class Setup:
    """What an objective is built for."""

    width: int
    """Of the audio backbone's output."""
    catalog: Catalog
    rows: np.ndarray
    """The catalog's training rows."""

    @property
    def task(self) -> Task:
        return self.catalog.task

    def values(self, column: str) -> list[str]:
        """The values that a column of the metadata has in training. `Step.metadata` gives positions in this list."""
        return self.catalog.column(column).among(self.rows)


class Prior(NamedTuple):
    """The chance of each class before any audio is heard."""

    given_metadata: Tensor
    """(batch, classes)"""
    overall: Tensor
    """(classes,)"""


@dataclass
class Step:
    """One forward pass over a rank's micro-batch."""

    model: "Classifier"
    batch: Batch
    audio: Encoded
    features: Tensor
    """(batch, width): the pooled audio, joined with the prompt's embedding if there is one."""
    priors: dict[Unit, Prior] = field(default_factory=dict)
    """Set by an objective that wants the method to learn only what the metadata does not tell."""
    _logits: Tensor | None = field(default=None, repr=False)

    @property
    def logits(self) -> Tensor:
        """(batch, outputs), from the method's head."""
        if self._logits is None:  # torch.compile cannot trace cached_property's lock
            self._logits = self.model.method.logits(self)
        return self._logits

    @property
    def target(self) -> Tensor:
        """(batch,) classes, or (batch, labels) bits."""
        assert self.batch.target is not None
        return self.batch.target

    @property
    def patient(self) -> Tensor:
        """(batch,): equal numbers are one patient. An unknown one, or a pair of two, is -1."""
        assert self.batch.patient is not None
        return self.batch.patient

    def metadata(self, column: str) -> PartialTarget:
        """A column that the objective has named in its `columns`."""
        assert self.batch.metadata is not None
        return self.batch.metadata[column]

    def encode(self, waveforms: Tensor, masks: Tensor | None = None, edit: PatchEdit | None = None) -> Encoded:
        """Run the audio backbone again, as on another view of `batch.audio`."""
        return self.model.audio_encoder(waveforms, masks, edit)

    def gather(self, tensor: Tensor) -> Tensor:
        """(batch, ...) -> (global batch, ...), with gradients. Take a loss on it as one process would."""
        return _Gather.apply(tensor) if _world_size() > 1 else tensor

    def own_part(self, tensor: Tensor) -> Tensor:
        """(global batch, ...) -> this rank's (batch, ...)"""
        return _own_part(tensor) if _world_size() > 1 else tensor

    def offset(self, encoding: "Encoding", unit: Unit = "cycles") -> Tensor:
        """(batch, outputs): what a loss adds to its logits for `priors`. It is 0 if there are none."""
        if unit not in self.priors:
            return self.batch.audio.new_zeros(1, 1)
        given_metadata, overall = self.priors[unit]
        return encoding.logits_of(given_metadata) - encoding.logits_of(overall)


class Objective(nn.Module):
    """A part of the training loss. It may have parameters, each of which must get a gradient at every step."""

    columns: Sequence[str] = ()
    """The columns of the metadata that it reads."""
    couples_batch = False
    """Whether an example's loss depends on the others. It must then `gather` them, and accumulation is refused."""
    supports_cuda_graph = False
    """Set it only if each step runs the same GPU operations on the batch's tensors: a replay skips all Python code."""

    def augment(self, batch: Batch, encoder: AudioEncoder) -> Batch:
        """The batch that the model is trained on, in place of the loader's."""
        return batch

    def forward(self, step: Step) -> dict[str, Tensor]:
        """Weighted scalar terms by name, which are added to the loss. One named `main` replaces the method's."""
        raise NotImplementedError


class Method(Objective):
    """The one objective of a model that also predicts."""

    supports_cuda_graph = True
    head: nn.Linear
    head_prefixes: tuple[str, ...] = ("head.",)
    """The parameters whose names start with one of these learn at train.head_lr_scale."""
    head_lr_scale = 1.0
    """Multiplies train.head_lr_scale."""

    def logits(self, step: Step) -> Tensor:
        raise NotImplementedError

    def predict(self, step: Step) -> dict[str, Tensor]:
        """`probabilities`, (batch, classes). A key like GROUP/NAME has those of another rule, for the report."""
        raise NotImplementedError


def partial_cross_entropy(logits: Tensor, partial: PartialTarget) -> Tensor:
    """The mean loss of logits (batch, classes) over the examples of the global batch that have the target."""
    return (F.cross_entropy(logits.float(), partial.target, reduction="none") * partial.weight).mean()


def reverse_gradient(x: Tensor) -> Tensor:
    """x itself, with the opposite gradient."""
    return 2 * x.detach() - x


def _world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def _own_part(tensor: Tensor) -> Tensor:
    return tensor.chunk(dist.get_world_size())[dist.get_rank()]


class _Gather(torch.autograd.Function):
    """Every rank takes the same loss, so the sum of their gradients is what the mean over ranks undoes."""

    @staticmethod
    def forward(context: Any, own: Tensor) -> Tensor:
        parts = [own.new_empty(own.shape) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, own.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        total = gradient.contiguous().clone()
        dist.all_reduce(total)
        return _own_part(total)

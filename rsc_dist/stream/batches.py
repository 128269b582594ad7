"""What the loader's workers do: turn a step of the plan, or rows to score, into tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rsc_dist.models.encoder import Tokeniser, Tokens
from rsc_dist.settings.methods import Labels
from rsc_dist.settings.stream import AugmentConfig, ClipConfig, PairsConfig, StreamConfig
from rsc_dist.stream import augment, prompts
from rsc_dist.stream.catalog import UNKNOWN, Catalog
from rsc_dist.stream.clips import make_clips
from rsc_dist.stream.indexes import narrowed
from rsc_dist.stream.metadata import Metadata
from rsc_dist.stream.plan import ALONE, Draws
from rsc_dist.stream.reader import Reader
from rsc_dist.stream.targets import target
from rsc_dist.stream.windows import Windows
from shards.audio import Sound, fault

SAME_PATIENT = "same_patient"
SIZE_STEP = 16
"""Where shapes must be few, the counts of tokens and of events are padded to a multiple of this."""


class PartialTarget(NamedTuple):
    """A target that only some examples have."""

    target: Tensor
    """(batch,) classes, 0 where there is none."""
    weight: Tensor
    """(batch,), 0 where there is none. The mean of weight x loss over the global batch, however that is
    divided among ranks and micro-batches, is the mean loss of the examples that have the target."""

    @staticmethod
    def of(classes: np.ndarray, present: np.ndarray) -> "PartialTarget":
        weight = present * len(present) / max(present.sum(), 1)
        return PartialTarget(torch.from_numpy(classes * present).long(), torch.from_numpy(weight).float())


class Annotations(NamedTuple):
    """What is known of stretches of whole recordings, beside the batch's target."""

    weight: Tensor
    """(batch,): 1 where the target is known."""
    spans: Tensor
    """(batch, events, 2): where each cycle starts and ends, as fractions of the clip."""
    classes: Tensor
    """(batch, events)"""
    event_weight: Tensor
    """(batch, events), 0 at padding."""
    quality_audio: Tensor
    """(batch, samples): the batch's audio, with made-up sounds that are not lungs in place of some."""
    unusable: Tensor
    """(batch,): 1 where that is such a sound, or is labelled poor quality."""
    unusable_weight: Tensor


class Batch(NamedTuple):
    audio: Tensor
    """(batch, samples)"""
    tokens: dict[str, Tokens]
    """By the name of the text encoder."""
    prompts: dict[str, list[str]]
    target: Tensor | None = None
    """(batch,) classes, or (batch, labels) bits."""
    metadata: dict[str, PartialTarget] | None = None
    """In training: the columns that the objectives ask for, and with pairs SAME_PATIENT."""
    draws: Draws | None = None
    masks: Tensor | None = None
    """(batch, 2, 2): for each axis of a spectrogram, the fractions of it at which a mask starts and stops."""
    patient: Tensor | None = None
    """(batch,), in training: equal numbers are one patient. An unknown one, or a pair of two, is -1."""
    faults: list[str | None] | None = None
    """In scoring: why an example cannot be judged, if it is silent or too short."""
    annotations: Annotations | None = None
    """In training on whole recordings."""
    seed: int = 0
    """In training: a number for this step that is the same on every rank."""

    def with_few_shapes(self) -> "Batch":
        """Padded, without changing any loss. A GPU tunes its kernels, and a compiler makes a graph, for each shape."""
        tokens = {}
        for name, (ids, mask, rows) in self.tokens.items():
            repeated = torch.arange(len(rows)) % len(ids)
            tokens[name] = Tokens(_padded(ids[repeated]), _padded(mask[repeated]), rows)
        if truth := self.annotations:
            spans, classes, event_weight = map(_padded, (truth.spans, truth.classes, truth.event_weight))
            truth = truth._replace(spans=spans, classes=classes, event_weight=event_weight)
        return self._replace(tokens=tokens, annotations=truth)


def map_tensors(value: Any, transform: Callable[[Tensor], Any]) -> Any:
    """Return a copy of a Batch, or of one of its fields, with each tensor replaced by `transform(tensor)`."""
    if isinstance(value, Tensor):
        return transform(value)
    if isinstance(value, dict):
        return {key: map_tensors(item, transform) for key, item in value.items()}
    if isinstance(value, tuple):
        return type(value)(*(map_tensors(item, transform) for item in value))
    return value


def list_tensors(batch: Batch) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_tensors(batch, tensors.append)
    return tensors


def _padded(tensor: Tensor) -> Tensor:
    """With zeros, along its second axis."""
    return F.pad(tensor, (0, 0) * (tensor.dim() - 2) + (0, -tensor.shape[1] % SIZE_STEP))


@dataclass(frozen=True)
class Inputs:
    """Makes a model's inputs. Training, scoring and prediction share it."""

    clip: ClipConfig
    rate: int
    attributes: Sequence[str]
    """What the prompts mention."""
    prompts: Sequence[str]
    """The names of the text encoders: text, direct, both or neither."""
    tokenisers: dict[str, Tokeniser]
    debiased: Sequence[str] = ()
    """Always unknown to BTS-CARD's direct path, whose gate learns their link in spite of the offset."""

    def __call__(
        self,
        sounds: Sequence[Sequence[Sound]],
        metadata: Sequence[Metadata],
        replaced: np.ndarray | None = None,
    ) -> Batch:
        """For each example: its one or two sounds, its metadata, and which attributes get placeholders."""
        texts, attributes = {}, self.attributes
        if "text" in self.prompts:
            texts["text"] = [prompts.prompt(one, attributes) for one in metadata]
        if "direct" in self.prompts:
            hidden = np.zeros((len(metadata), len(attributes)), bool) if replaced is None else replaced
            texts["direct"] = [
                prompts.direct_prompt(one, attributes, [*np.compress(flags, attributes), *self.debiased])
                for one, flags in zip(metadata, hidden, strict=True)
            ]
        audio = make_clips(sounds, self.clip, self.rate)
        return Batch(audio, {name: Tokens.of(texts[name], one) for name, one in self.tokenisers.items()}, texts)


class BatchMaker:
    def __init__(
        self,
        reader: Reader,
        inputs: Inputs,
        labels: Labels,
        augment: AugmentConfig,
        pairs: PairsConfig,
        columns: dict[str, list[str]],
    ) -> None:
        self.reader, self.catalog, self.inputs = reader, reader.catalog, inputs
        self.labels, self.augment, self.has_pairs = labels, augment, pairs.share > 0
        self.classes = {
            name: self.catalog.shared(narrowed(self.catalog.column(name).positions_in(values)))
            for name, values in columns.items()
        }

    def for_scoring(self, rows: np.ndarray) -> Batch:
        """`rows` are cycles: (examples,), or (examples, 2) for pairs. There are no placeholders."""
        examples = rows.reshape(len(rows), -1).tolist()
        sounds = [[self.reader.decode(row) for row in rows] for rows in examples]
        batch = self.inputs(sounds, self._metadata(examples))
        return batch._replace(target=self._targets(examples), faults=[fault(cycles[0]) for cycles in sounds])

    def for_windows(self, windows: Windows) -> Batch:
        sounds = self.reader.windows(windows)
        batch = self.inputs([[sound] for sound in sounds], [self.catalog.metadata(row) for row in windows.rows])
        return batch._replace(faults=[fault(sound) for sound in sounds])

    def for_training(self, draws: Draws, own: slice, micro_batches: int) -> list[Batch]:
        """A rank's `own` part of the global batch `draws`, as micro-batches."""
        first, last = draws.first, np.where(draws.second == ALONE, draws.first, draws.second)
        one, other = self.catalog.patient[first], self.catalog.patient[last]
        patient, metadata = torch.from_numpy(np.where(one == other, one, UNKNOWN)).long(), {}
        if self.has_pairs:
            is_known = (first != last) & (one != UNKNOWN) & (other != UNKNOWN)
            metadata[SAME_PATIENT] = PartialTarget.of(one == other, is_known)
        for name, classes in self.classes.items():
            is_known = (classes[first] != UNKNOWN) & (classes[first] == classes[last])
            metadata[name] = PartialTarget.of(classes[first], is_known)

        batches = []
        micro_batch_size = (own.stop - own.start) // micro_batches
        for start in range(own.start, own.stop, micro_batch_size):
            part = slice(start, start + micro_batch_size)
            rngs = [np.random.default_rng(seed) for seed in draws.seed[part]]
            batch = self.augmented(draws.take(part), rngs)
            batches.append(
                batch._replace(
                    metadata={name: PartialTarget(*(of[part] for of in whole)) for name, whole in metadata.items()},
                    draws=draws.take(part),
                    masks=augment.masks(self.augment, rngs),
                    patient=patient[part],
                    seed=int(draws.seed[0]),
                )
            )
        return batches

    def augmented(self, draws: Draws, rngs: list[np.random.Generator]) -> Batch:
        """The inputs and targets of some training examples, with a generator for each."""
        examples = [draws.cycles(example) for example in range(len(rngs))]
        sounds = [
            [augment.vary(self.reader.read(row), self.augment, rng) for row in rows]
            for rows, rng in zip(examples, rngs, strict=True)
        ]
        return self.inputs(sounds, self._metadata(examples), draws.replaced)._replace(target=self._targets(examples))

    def _metadata(self, examples: list[list[int]]) -> list[Metadata]:
        return [prompts.shared([self.catalog.metadata(row) for row in rows]) for rows in examples]

    def _targets(self, examples: list[list[int]]) -> Tensor:
        return torch.tensor([target(self.catalog.label[rows], self.catalog.task, self.labels) for rows in examples])


def scoring_maker(catalog: Catalog, inputs: Inputs, labels: Labels, stream: StreamConfig) -> BatchMaker:
    return BatchMaker(Reader(catalog, stream, inputs.rate), inputs, labels, AugmentConfig(), PairsConfig(), {})

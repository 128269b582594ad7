"""Training batches of whole recordings: a random stretch of each, with the cycles that it holds."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from rsc_dist.settings.stream import AugmentConfig, PairsConfig
from rsc_dist.stream import augment
from rsc_dist.stream.batches import Annotations, Batch, BatchMaker, Inputs
from rsc_dist.stream.catalog import POOR, UNKNOWN
from rsc_dist.stream.clips import resample
from rsc_dist.stream.plan import Draws
from rsc_dist.stream.quality import quality_example
from rsc_dist.stream.reader import Reader
from rsc_dist.stream.windows import Windows
from shards.audio import Sound

LEAST_OVERLAP = 0.6
"""A cycle counts if this much of it lies in the stretch, or if it fills this much of the stretch."""
EVENT_WEIGHT = 0.2
"""Of a normal cycle. A stretch has about five."""
MOST_CLASS_WEIGHT = 5
POOR_QUALITY_WEIGHT = 0.3


class Stretch(NamedTuple):
    sound: Sound
    spans: np.ndarray
    """(events, 2), as fractions of the clip."""
    classes: np.ndarray
    label: int
    """Of the stretch as a whole, or below 0 if that is not known."""


class RecordingBatchMaker(BatchMaker):
    def __init__(
        self, reader: Reader, inputs: Inputs, augment: AugmentConfig, columns: dict[str, list[str]], train: np.ndarray
    ) -> None:
        super().__init__(reader, inputs, "classes", augment, PairsConfig(), columns)
        catalog = self.catalog
        # Rare classes count more, by the square root of their rarity among the training cycles.
        counts = np.bincount(catalog.label[catalog.cycles(train)], minlength=len(catalog.task.classes)) + 1
        self.class_weights = EVENT_WEIGHT * np.sqrt(counts.max() / counts).clip(max=MOST_CLASS_WEIGHT)

    def augmented(self, draws: Draws, rngs: list[np.random.Generator]) -> Batch:
        stretches = [self._stretch(row, rng) for row, rng in zip(draws.first, rngs, strict=True)]
        batch = self.inputs([[one.sound] for one in stretches], [self.catalog.metadata(row) for row in draws.first])
        labels = torch.tensor([one.label for one in stretches])

        examples = [
            quality_example(clip, self.inputs.rate, one.label == POOR, rng)
            for clip, one, rng in zip(batch.audio.numpy(), stretches, rngs, strict=True)
        ]
        quality_audio, is_distractor = default_collate(examples)
        is_poor = labels == POOR
        annotations = Annotations(
            weight=(labels >= 0).float(),
            spans=_padded([one.spans for one in stretches]).float(),
            classes=_padded([one.classes for one in stretches]).long(),
            event_weight=_padded([self.class_weights[one.classes] for one in stretches]).float(),
            quality_audio=quality_audio,
            unusable=(is_distractor | is_poor).float(),
            unusable_weight=torch.where(is_poor & ~is_distractor, POOR_QUALITY_WEIGHT, 1.0),
        )
        return batch._replace(target=labels.clamp(min=0), annotations=annotations)

    def _stretch(self, row: int, rng: np.random.Generator) -> Stretch:
        """Part of the recording, entered at a random moment, wrapped around, and tiled if it is short."""
        catalog, speed = self.catalog, augment.random_speed(self.augment, rng)
        duration, length = catalog.seconds[row], self.inputs.clip.seconds * speed  # both at the recording's speed
        start, heard = rng.uniform(0, max(duration - length, 0)), min(duration, length)
        (sound,) = self.reader.windows(Windows(np.array([row]), np.array([start]), np.array([start + heard])))
        events = catalog.events_of(row)
        spans = np.stack([catalog.start[events], catalog.end[events]], axis=1) - start
        spans, classes = _mostly_within(spans, catalog.label[events].astype(np.int64), heard)
        label = self._label(int(catalog.label[row]), classes) if len(events) else int(catalog.label[row])

        entry = rng.random()
        samples = augment.at_speed(np.roll(sound.samples, -round(entry * len(sound.samples))), speed)
        copies = (np.arange(np.ceil(length / heard) + 1) - entry) * heard
        spans, classes = (spans + copies[:, None, None]).reshape(-1, 2), np.tile(classes, len(copies))
        spans, classes = _mostly_within(spans, classes, length)
        # At the model's rate there is less to augment. Changing the speed there would add false tones.
        sound = resample(Sound(samples, sound.rate), min(sound.rate, self.inputs.rate))
        return Stretch(augment.as_elsewhere(sound, self.augment, rng), spans / length, classes, label)

    def _label(self, of_recording: int, classes: np.ndarray) -> int:
        """An abnormal recording's sounds may lie outside the stretch, so the stretch's own cycles label it."""
        if of_recording in (0, POOR):
            return of_recording
        sounds = self.catalog.task.sound_matrix[:, 1:]
        matches = (sounds == sounds[classes].any(axis=0)).all(axis=1)
        return int(matches.argmax()) or UNKNOWN


def _mostly_within(spans: np.ndarray, classes: np.ndarray, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """The cycles that count in a stretch from 0 to `seconds`, cut to it."""
    cut = spans.clip(0, seconds)
    kept = np.diff(cut)[:, 0] > LEAST_OVERLAP * np.minimum(np.diff(spans)[:, 0], seconds)
    return cut[kept], classes[kept]


def _padded(rows: list[np.ndarray]) -> torch.Tensor:
    """With at least one column, since a batch may have no cycles at all."""
    blank = np.zeros((1, *rows[0].shape[1:]), rows[0].dtype)
    return pad_sequence([*map(torch.from_numpy, rows), torch.from_numpy(blank)], batch_first=True)[:-1]

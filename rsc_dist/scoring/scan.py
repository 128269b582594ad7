"""From a model's outputs on the windows of one recording to its verdict, its cycles and its timeline.

`rsc evaluate` and `rsc predict` share all of this. Free of torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rsc_dist.stream.windows import covers
from shards.audio import SHORTEST_SECONDS
from shards.cycles import POOR_QUALITY

SHORTEST_RECORDING_SECONDS = 0.5
"""Less cannot be taken to hold a breath."""
UNUSABLE = 0.5
"""From this chance on, a window is refused. So is a recording whose windows have it on average."""


class Judgement(NamedTuple):
    probabilities: np.ndarray
    """(classes,)"""
    refusal: str | None
    """Why it is given no class: poor quality, silent or too short."""


class Timeline(NamedTuple):
    edges: np.ndarray
    """(frames + 1,) seconds."""
    probabilities: np.ndarray
    """(frames, classes), and NaN where the audio cannot be judged."""

    @property
    def centres(self) -> np.ndarray:
        return (self.edges[:-1] + self.edges[1:]) / 2


def pool_windows(probabilities: Any, usable: Any) -> Any:
    """(windows, classes) -> (classes,): their mean, each weighted by its chance of being abnormal. Arrays or tensors.

    A sound in a part of a recording then counts, but a longer recording is not more abnormal, as under a maximum.
    """
    weights = (1 - probabilities[:, :1]).clip(min=1e-6) * (usable[:, None] + 1e-12)
    return (weights * probabilities).sum(0) / weights.sum()


def mean_judgement(judgements: Sequence[Judgement]) -> Judgement:
    """Of an ensemble. It refuses where half of its models do."""
    refusals = [one.refusal for one in judgements if one.refusal]
    probabilities = np.mean([one.probabilities for one in judgements], axis=0)
    return Judgement(probabilities, refusals[0] if 2 * len(refusals) >= len(judgements) else None)


def mean_timeline(timelines: Sequence[Timeline]) -> Timeline:
    """Of an ensemble, on the finest of its models' frames."""
    finest = max(timelines, key=lambda one: len(one.edges))
    each = [one.probabilities[np.searchsorted(one.edges[1:-1], finest.centres)] for one in timelines]
    return Timeline(finest.edges, np.mean(each, axis=0))


@dataclass(frozen=True)
class Scan:
    start: np.ndarray
    """(windows,) seconds."""
    end: np.ndarray
    clip_seconds: float
    """What the frames of a window span. A shorter window was tiled."""
    outputs: dict[str, np.ndarray]
    """What the method predicts, with a row a window, and their `faults`: silent, too short or empty text."""

    @cached_property
    def refusals(self) -> np.ndarray:
        """For each window, why it cannot be judged, or empty text."""
        faults = self.outputs["faults"]
        return np.where((faults == "") & (self._unusable >= UNUSABLE), POOR_QUALITY, faults)

    def window(self, number: int) -> Judgement:
        return Judgement(self.outputs["probabilities"][number], str(self.refusals[number]) or None)

    def recording(self) -> Judgement:
        probabilities = pool_windows(self.outputs["probabilities"].astype(float), self.refusals == "")
        return Judgement(probabilities, self._refusal)

    def cycle(self, start: float, end: float) -> Judgement:
        """For a model of whole recordings. A cycle is known to be a breath, so noise near it does not refuse it."""
        windows, frames, centres = self._frames
        inside = covers(centres, np.float64(start), np.float64(end), self.clip_seconds / self.outputs["peak"].shape[1])
        nearest = np.abs(centres - (start + end) / 2).argmin()
        inside[nearest] = True
        chosen = windows[inside], frames[inside]
        logits = self.outputs["steady"][chosen].mean(axis=0) + self.outputs["peak"][chosen].max(axis=0)
        odds = np.exp(logits - logits.max())
        fault = "too short" if end - start < SHORTEST_SECONDS else str(self.outputs["faults"][windows[nearest]])
        return Judgement(odds / odds.sum(), fault or (POOR_QUALITY if self._refusal == POOR_QUALITY else None))

    def timeline(self) -> Timeline:
        """A cycle model has one frame a window."""
        if "frames" in self.outputs:
            windows, frames, centres = self._frames
            probabilities = self.outputs["frames"][windows, frames]
        else:
            windows, centres = np.arange(len(self.start)), (self.start + self.end) / 2
            probabilities = self.outputs["probabilities"]
        edges = np.concatenate([[0], (centres[:-1] + centres[1:]) / 2, self.end[-1:]])
        return Timeline(edges, np.where(self.refusals[windows, None] == "", probabilities, np.nan))

    @cached_property
    def _refusal(self) -> str | None:
        """Of the whole recording."""
        is_audible = self.outputs["faults"] == ""
        if self.end[-1] < SHORTEST_RECORDING_SECONDS:
            return "too short"
        if not is_audible.any():
            return "silent"
        return POOR_QUALITY if self._unusable[is_audible].mean() >= UNUSABLE else None

    @property
    def _unusable(self) -> np.ndarray:
        return self.outputs.get("unusable", np.zeros(len(self.start)))

    @cached_property
    def _frames(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The window, the number in it and the centre of each frame. Where windows overlap, each gives half."""
        count = self.outputs["frames"].shape[1]
        centres = self.start[:, None] + (np.arange(count) + 0.5) * self.clip_seconds / count
        borders = np.concatenate([[0], (self.end[:-1] + self.start[1:]) / 2, self.end[-1:]])
        is_own = (borders[:-1, None] <= centres) & (centres < borders[1:, None])
        is_own[0, 0] = True
        windows, frames = is_own.nonzero()
        return windows, frames, centres[is_own]

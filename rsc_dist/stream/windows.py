"""Covering a whole recording with windows of a model's clip length."""

from typing import Any, NamedTuple

import numpy as np


def window_starts(duration: float, length: float, hop: float) -> np.ndarray:
    """In seconds. The last window ends where the recording does, and a shorter recording is one window."""
    last = max(duration - length, 0)
    return np.append(np.arange(0, last - 0.01, hop), last)


def window_hop(length: float, hears_recordings: bool) -> float:
    """A cycle model's windows overlap by half, so that no breath is only ever heard in pieces."""
    return length if hears_recordings else length / 2


def covers(centres: Any, start: Any, end: Any, frame: float) -> Any:
    """Which frames a cycle has: those that it overlaps by a quarter, and at least the nearest. Arrays or tensors."""
    reach = ((end - start) / 2 + frame / 4).clip(min=0.501 * frame)
    return abs(centres - (start + end) / 2) <= reach


class Windows(NamedTuple):
    """Stretches of a catalog's recordings."""

    rows: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @staticmethod
    def covering(rows: np.ndarray, durations: np.ndarray, length: float, hop: float) -> "Windows":
        starts = [window_starts(duration, length, hop) for duration in durations]
        counts, start = [len(one) for one in starts], np.concatenate([[], *starts])
        return Windows(np.repeat(rows, counts), start, np.minimum(start + length, np.repeat(durations, counts)))

    def take(self, chosen: slice | np.ndarray) -> "Windows":
        return Windows(*(column[chosen] for column in self))

"""Events: the stretches of a timeline that have a sound, and how well they match the annotated ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rsc_dist.scoring.metrics import percent
from rsc_dist.scoring.scan import Timeline
from rsc_dist.tasks import Task

PRESENT = 0.5
LONGEST_GAP_SECONDS = 0.3
"""Stretches of one sound that are no further apart become one event."""
LEAST_OVERLAP = 0.3
"""Intersection over union, from which an event has found an annotated one."""
SEGMENT_SECONDS = 1.0


class Event(NamedTuple):
    start: float
    end: float
    label: str
    """One sound, such as crackle or wheeze. Events of different sounds may overlap."""
    probabilities: dict[str, float] | None = None
    """Of each class, as the mean over the event."""


def sound_chances(timeline: Timeline, task: Task) -> dict[str, np.ndarray]:
    """For each abnormal sound, its chance in each frame."""
    return dict(zip(task.sounds[1:], (timeline.probabilities @ task.sound_matrix[:, 1:]).T, strict=True))


def find_events(timeline: Timeline, task: Task) -> list[Event]:
    events = []
    for sound, chance in sound_chances(timeline, task).items():
        present = np.flatnonzero(chance >= PRESENT)
        gaps = timeline.edges[present[1:]] - timeline.edges[present[:-1] + 1]
        for frames in np.split(present, np.flatnonzero(gaps > LONGEST_GAP_SECONDS) + 1) if len(present) else ():
            mean = dict(zip(task.classes, timeline.probabilities[frames].mean(axis=0).tolist(), strict=True))
            events.append(Event(float(timeline.edges[frames[0]]), float(timeline.edges[frames[-1] + 1]), sound, mean))
    return sorted(events, key=lambda event: event[:3])


def detection_scores(recordings: Sequence[tuple[list[Event], list[Event]]]) -> dict[str, float | None]:
    """F1 over all sounds, given the annotated and the found events of each recording."""
    events, segments = np.zeros(2), np.zeros(2)  # the matches, and the sum of both sides' counts
    for annotated, found in recordings:
        events += _matches(annotated, found), len(annotated) + len(found)
        true, said = _segments(annotated), _segments(found)
        segments += len(true & said), len(true) + len(said)
    return {"event_f1": percent(2 * events[0], events[1]), "segment_f1": percent(2 * segments[0], segments[1])}


def _matches(annotated: list[Event], found: list[Event]) -> int:
    """Each found event can match one annotated event."""
    free = list(found)
    for true in annotated:
        best = max(free, key=lambda event: _overlap(true, event), default=None)
        if best and _overlap(true, best) >= LEAST_OVERLAP:
            free.remove(best)
    return len(found) - len(free)


def _overlap(one: Event, other: Event) -> float:
    shared = min(one.end, other.end) - max(one.start, other.start)
    return shared / (max(one.end, other.end) - min(one.start, other.start)) if one.label == other.label else 0.0


def _segments(events: list[Event]) -> set[tuple[str, int]]:
    return {
        (event.label, number)
        for event in events
        for number in range(int(event.start // SEGMENT_SECONDS), int(np.ceil(event.end / SEGMENT_SECONDS)))
    }

"""From windows and frames to a verdict, events and their F1, on examples that are worked out by hand."""

import numpy as np
import pytest

from rsc_dist.scoring.events import Event, detection_scores, find_events
from rsc_dist.scoring.scan import Scan, Timeline
from rsc_dist.stream.windows import window_starts
from rsc_dist.tasks import ICBHI

NORMAL, CRACKLE, WHEEZE, BOTH = np.eye(4) * 0.8 + 0.05


def scan(probabilities, unusable=None, faults=None):
    count = len(probabilities)
    outputs = {"probabilities": np.array(probabilities), "faults": np.array(faults or [""] * count)}
    if unusable:
        outputs["unusable"] = np.array(unusable)
    return Scan(np.arange(count) * 2.0, np.arange(1, count + 1) * 2.0, 2.0, outputs)


def test_windows_cover_all_of_a_recording():
    assert window_starts(10, 4, 4).tolist() == [0, 4, 6]
    assert window_starts(8, 4, 2).tolist() == [0, 2, 4]
    assert window_starts(3, 4, 4).tolist() == [0]


def test_a_window_counts_by_its_chance_of_being_abnormal_and_length_adds_nothing():
    expected = (0.15 * NORMAL + 0.95 * WHEEZE) / 1.1
    assert scan([NORMAL, WHEEZE]).recording().probabilities == pytest.approx(expected)
    assert scan([NORMAL, WHEEZE] * 50).recording().probabilities == pytest.approx(expected)


def test_windows_that_cannot_be_judged_have_no_say():
    mostly_good = scan([NORMAL, NORMAL, WHEEZE, CRACKLE], [0.1, 0.1, 0.9, 0.0], ["", "", "", "silent"])
    assert mostly_good.recording().refusal is None
    assert mostly_good.recording().probabilities == pytest.approx(NORMAL)
    assert np.isnan(mostly_good.timeline().probabilities[:, 0]).tolist() == [False, False, True, True]
    assert scan([NORMAL] * 3, [0.1, 0.9, 0.9]).recording().refusal == "poor quality"
    assert scan([NORMAL] * 2, [0.9, 0.9], ["silent"] * 2).recording().refusal == "silent"


def test_near_frames_merge_and_both_is_two_events():
    frames = [CRACKLE, NORMAL, CRACKLE, NORMAL, NORMAL, BOTH, WHEEZE, np.full(4, np.nan)]
    events = find_events(Timeline(np.arange(9) * 0.25, np.array(frames)), ICBHI)
    assert [event[:3] for event in events] == [(0, 0.75, "crackle"), (1.25, 1.5, "crackle"), (1.25, 1.75, "wheeze")]


def test_f1_by_events_and_by_seconds():
    annotated = [Event(0, 1, "wheeze"), Event(1, 2, "wheeze"), Event(4, 5.5, "crackle")]
    found = [Event(0, 2, "wheeze"), Event(4, 5, "wheeze")]
    # One long event finds only one of two. By seconds, two of the four true ones and of the three found ones match.
    expected = {"event_f1": 100 * 2 * 1 / (3 + 2), "segment_f1": 100 * 2 * 2 / (4 + 3)}
    assert detection_scores([(annotated, found)]) == pytest.approx(expected)

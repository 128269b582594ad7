"""Drawing PC-MCL's partners."""

import numpy as np

from rsc_dist.stream.catalog import UNKNOWN
from rsc_dist.tasks import Task


def profiles(patient: np.ndarray, label: np.ndarray, task: Task) -> np.ndarray:
    """For each row, a number for the set of sounds that its patient ever shows. An unknown patient has 0."""
    patients, member = np.unique(patient, return_inverse=True)
    shown = np.zeros((len(patients) + 1, len(task.sounds)), bool)  # the last row stays empty
    has_class = (label >= 0) & (patient != UNKNOWN)
    np.logical_or.at(shown, member[has_class], task.sound_matrix[label[has_class]])
    return np.unique(shown[:, ::-1], axis=0, return_inverse=True)[1].astype(np.int32)[member]


def draw_partners(
    rng: np.random.Generator, anchors: np.ndarray, patient: np.ndarray, profile: np.ndarray, hard: bool
) -> np.ndarray:
    """A partner for each anchor. Both are positions in a pool of cycles with these patients and profiles.

    Half are another cycle of the anchor's patient. The rest are of another patient: one with the same profile
    if `hard`. Where the pool has none of the wanted kind, the next kind is taken.
    """
    # Sorted by profile and patient, each kind of partner is a range of the pool less a smaller range in it.
    owner = np.where(patient == UNKNOWN, -1 - np.arange(len(patient)), patient)
    order = np.lexsort((owner, profile))
    place = np.argsort(order)[anchors]
    itself = np.stack([place, place + 1])
    own, alike = _runs(owner[order])[:, place], _runs(profile[order])[:, place]
    everyone = np.broadcast_to([[0], [len(order)]], own.shape)
    same, hard_negative, any_negative = (own, itself), (alike, own), (everyone, own)

    known = patient[anchors] != UNKNOWN
    wants_same = rng.random(len(anchors)) < 0.5
    choices = [(same, wants_same), (hard_negative, known & hard), (any_negative, True), (same, True)]
    chosen, waiting = place.copy(), np.ones(len(anchors), bool)  # a pool of one cycle pairs it with itself
    for ((start, stop), (gap_start, gap_stop)), allowed in choices:
        gap = gap_stop - gap_start
        count = stop - start - gap
        taken = waiting & allowed & (count > 0)
        drawn = start + rng.integers(np.maximum(count, 1))
        chosen[taken] = (drawn + gap * (drawn >= gap_start))[taken]
        waiting &= ~taken
    return order[chosen]


def _runs(values: np.ndarray) -> np.ndarray:
    """(2, n): the start and stop of the run of equal values that each position lies in."""
    edges = np.concatenate([[0], np.flatnonzero(np.diff(values)) + 1, [len(values)]])
    return np.repeat([edges[:-1], edges[1:]], np.diff(edges), axis=1)

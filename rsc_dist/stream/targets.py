"""The target of an example, from the labels of its one or two cycles."""

import numpy as np

from rsc_dist.settings.methods import Labels
from rsc_dist.tasks import Task


def target(labels: np.ndarray, task: Task, encoding: Labels) -> int | list[int]:
    """The OR of the cycles' sounds: with the normal label, without it, or as the class that has those sounds."""
    sounds = task.sound_matrix[labels].any(axis=0)
    if encoding == "classes":
        return int((task.sound_matrix[:, 1:] == sounds[1:]).all(axis=1).argmax())
    return sounds[0 if encoding == "three" else 1 :].astype(int).tolist()

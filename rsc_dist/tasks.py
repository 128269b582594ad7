"""Tasks: which column is the label, its classes, which of them is normal, and how it is scored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from shards.cycles import ABNORMAL, LABELS
from shards.errors import require

MOST_CLASSES = 100
USUAL_NORMAL_CLASSES = ("normal", "healthy")


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    column: str
    classes: tuple[str, ...]
    """The normal one is first."""
    aliases: dict[str, str] = field(default_factory=dict)
    """The class of each value of the column that is not itself a class."""
    mixtures: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The classes that are several others at once."""
    sprsound_score: bool = False
    """Whether the score of SPRSound's challenge is given beside ours."""
    of_cycles_only: bool = False
    """Whether whole recordings have no label of this kind."""
    of_recordings: bool = False
    """Whether only whole recordings are scored, with poor quality as one more class."""

    @property
    def sounds(self) -> tuple[str, ...]:
        """The labels of the multi-label form: the classes that are not mixtures."""
        return tuple(name for name in self.classes if name not in self.mixtures)

    @cached_property
    def sound_matrix(self) -> np.ndarray:
        """(classes, sounds): whether each class has each sound."""
        rows = [self.mixtures.get(name, (name,)) for name in self.classes]
        return np.array([[sound in row for sound in self.sounds] for row in rows])

    @property
    def has_class_for_any_mixture(self) -> bool:
        return len(self.classes) == 2 ** (len(self.sounds) - 1)

    def class_of(self, value: str) -> int | None:
        name = self.aliases.get(value.lower(), value.lower())
        return self.classes.index(name) if name in self.classes else None


ICBHI = Task(name="icbhi", column="label", classes=LABELS, mixtures={"both": ("crackle", "wheeze")})
_BINARY = Task(
    name="binary",
    column="label",
    classes=("normal", ABNORMAL),
    aliases=dict.fromkeys(LABELS[1:], ABNORMAL),
    sprsound_score=True,
)
_SPRSOUND_EVENTS = Task(
    name="sprsound-events",
    column="type",
    classes=("normal", "rhonchi", "wheeze", "stridor", "coarse crackle", "fine crackle", "wheeze+crackle"),
    of_cycles_only=True,
    sprsound_score=True,
)
_SPRSOUND_RECORDINGS = Task(
    name="sprsound-recordings",
    column="label",
    classes=("normal", "das", "cas", "cas & das"),
    aliases={"crackle": "das", "wheeze": "cas", "both": "cas & das"},
    mixtures={"cas & das": ("das", "cas")},
    sprsound_score=True,
    of_recordings=True,
)
SHIPPED = {task.name: task for task in (ICBHI, _BINARY, _SPRSOUND_EVENTS, _SPRSOUND_RECORDINGS)}


def column_task(column: str, values: Iterable[str], normal_class: str | None) -> Task:
    """The task of predicting a column that has these values in training. Letter case makes no difference."""
    classes = sorted({value.lower() for value in values})
    require(
        2 <= len(classes) <= MOST_CLASSES,
        f"--task {column} must be one of {', '.join(SHIPPED)}, or a column with 2 to {MOST_CLASSES} values in "
        f"the train split. It has {len(classes)}.",
    )
    wanted = (normal_class.lower(),) if normal_class else USUAL_NORMAL_CLASSES
    normal = next((name for name in wanted if name in classes), "")
    require(normal, f"say which {column} is normal with --normal_class. The values are: {', '.join(classes)}.")
    classes.remove(normal)
    return Task(name=column, column=column, classes=(normal, *classes))


def shared_task(tasks: Sequence[Task]) -> Task:
    """That of an ensemble, given its models'."""
    require(tasks, "give at least one run.")
    require(len({task.classes for task in tasks}) == 1, "the models of an ensemble must have the same classes.")
    return tasks[0]


def stored_task(name: str, classes: list[str]) -> Task:
    """The task of a saved model."""
    return SHIPPED.get(name) or Task(name=name, column=name, classes=tuple(classes))

"""The indexes of a run's data sets as one set of arrays, with a row for each cycle and each whole recording."""

import copy
import hashlib
import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Self, get_args

import numpy as np
import pyarrow as pa

from rsc_dist.settings.stream import Attribute
from rsc_dist.stream.indexes import UNKNOWN, Indexes, Part
from rsc_dist.stream.metadata import Metadata
from rsc_dist.tasks import ICBHI, Task
from shards.cache import ShardCache
from shards.cycles import ABNORMAL, POOR_QUALITY
from shards.dataset import Dataset, sha256
from shards.errors import UserError
from shards.mapped import Arrays

POOR = -2
"""In place of a class, for a recording that is labelled poor quality."""
_OUTSIDE_TASK = -3
LARGE_INDEX_BYTES = 2_000_000
"""Of Parquet, which is about 80,000 rows. A smaller catalog is not worth a file in the cache."""
ARRAYS_FORMAT = 2
"""Of those files. Raise it with any change to what `Indexes` returns."""


class Coded(NamedTuple):
    """A column of text as numbers, which forked workers share without copying."""

    codes: np.ndarray
    """Positions in `values`, or UNKNOWN."""
    values: list[str]

    def at(self, row: int) -> str | None:
        return None if self.codes[row] == UNKNOWN else self.values[self.codes[row]]

    def among(self, rows: np.ndarray) -> list[str]:
        return sorted(self.values[code] for code in np.unique(self.codes[rows]) if code != UNKNOWN)

    def equals(self, value: str) -> np.ndarray:
        """For each row, whether it has this value in any letter case."""
        return np.array([*(own.lower() == value.lower() for own in self.values), False])[self.codes]

    def positions_in(self, values: Sequence[str]) -> np.ndarray:
        """For each row, where its value stands in another list, or UNKNOWN."""
        position = {value: at for at, value in enumerate(values)}
        return np.array([*(position.get(value, UNKNOWN) for value in self.values), UNKNOWN], np.int32)[self.codes]


class Catalog:
    """Rows are in the order of the shards: the cycles of every data set, and then the recordings.

    Given a cache, a large catalog keeps its arrays there, so that the ranks of a node hold them only once.
    """

    def __init__(self, datasets: Sequence[Dataset], cache: ShardCache | None = None) -> None:
        self.datasets, self._parts = list(datasets), Part.all_of(datasets)
        self.shards = [shard for part in self._parts for shard in part.shards.values()]
        sizes = (part.files[part.index_name].size for part in self._parts)
        self._cache = cache if cache and sum(sizes) > LARGE_INDEX_BYTES else None
        self._held = None if self._cache else Indexes(self._parts)
        self._arrays = arrays = self._once_a_node("arrays", lambda: self._indexes().arrays())
        self._columns: dict[str, Coded] = {}

        self.source: np.ndarray = arrays["source"]
        """The number of each row's data set."""
        self.is_recording: np.ndarray = arrays["is_recording"]
        self.shard, self.offset, self.size, self.crc32 = (arrays[name] for name in ("shard", "offset", "size", "crc32"))
        self.start, self.end, self.seconds = (arrays[name] for name in ("start", "end", "seconds"))
        self.parent: np.ndarray = arrays["parent"]
        """The row of the recording that a cycle was cut from, or UNKNOWN. A recording is its own."""
        self.is_timed: np.ndarray = arrays["is_timed"]
        """False for a recording with no cycle times, and for the cycle that stands for the whole of it."""
        self.patient: np.ndarray = arrays["patient"]
        """The number of each row's patient, or UNKNOWN."""
        self.qualified_id_patient: np.ndarray = arrays["qualified_id_patient"]
        """The patient number of each of `qualified_ids`."""
        self._set_task(ICBHI)

    @cached_property
    def key(self) -> pa.Array:
        return self._once_a_node("keys", lambda: self._indexes().keys())["key"]

    @cached_property
    def qualified_ids(self) -> list[str]:
        """The ids that identify patients across catalogs. A patient has one for each of their sites."""
        return self._arrays["qualified_ids"].to_pylist()

    @property
    def audio_id(self) -> np.ndarray:
        """A number that equal audio shares, in whichever data set it lies. It is computed anew each time."""
        numbers = self.crc32.astype(np.uint64) << np.uint64(32) | self.size.astype(np.uint64)
        numbers[self.is_recording] = self._arrays["recording_digests"]
        return numbers

    def shared(self, array: np.ndarray) -> np.ndarray:
        """An array that grows with the rows and that every rank computes, held once a node as the catalog's are."""
        if not self._cache:
            return array
        digest = hashlib.sha256(np.ascontiguousarray(array).data)
        digest.update(f"{ARRAYS_FORMAT}/{array.dtype}".encode())
        return self._cache.arrays(digest.hexdigest(), lambda: {"array": array})["array"]

    def with_task(self, task: Task) -> Self:
        labelled = copy.copy(self)
        labelled._set_task(task)
        return labelled

    def column(self, name: str) -> Coded:
        """Any column of the index or of its `extra`. Age is adult or pediatric."""
        if name not in self._columns:
            arrays = self._arrays
            if f"{name}/codes" not in arrays:
                arrays = self._once_a_node(f"column {name}", lambda: self._indexes().coded([name]))
            self._columns[name] = Coded(arrays[f"{name}/codes"], arrays[f"{name}/values"].to_pylist())
        return self._columns[name]

    def rows(self, split: str, sources: Sequence[int]) -> np.ndarray:
        """The cycles and the recordings of a split in some of the data sets."""
        return np.flatnonzero(self.column("split").equals(split) & np.isin(self.source, sources))

    def cycles(self, rows: np.ndarray) -> np.ndarray:
        return rows[~self.is_recording[rows]]

    def recordings(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.is_recording[rows]]

    def events_of(self, recording: int) -> np.ndarray:
        """The rows of a recording's timed cycles."""
        rows, parents = self._events["rows"], self._events["parents"]
        start, stop = np.searchsorted(parents, np.array([recording, recording + 1], parents.dtype))
        return rows[start:stop]

    def patient_name(self, row: int) -> str | None:
        """The patient's id. If they first appear in a later data set, it follows that one's number and a slash."""
        return None if self.patient[row] == UNKNOWN else self._arrays["patient_names"][self.patient[row]].as_py()

    def metadata(self, row: int) -> Metadata:
        return {name: self.column(name).at(row) for name in get_args(Attribute)}

    def check_labels(self, rows: np.ndarray) -> None:
        """Every cycle must have one of the task's classes. A recording may also have no label at all."""
        label, task = self.label[rows], self.task
        faulty = rows[(label == _OUTSIDE_TASK) | ((label == UNKNOWN) & ~self.is_recording[rows])]
        if len(faulty):
            value = self.column(task.column).at(faulty[0])
            remedies = {
                ABNORMAL: " Train with --task binary.",
                None: " To train on another column, give --task COLUMN.",
            }
            remedy = remedies.get(value, "") if task.column == "label" else ""
            raise UserError(
                f"{len(faulty)} rows have a label outside the task {task.name}, such as {self.key[faulty[0]]}, which "
                f"has {f'the {task.column} {value!r}' if value else f'no {task.column}'}. "
                f"The task's classes are: {', '.join(task.classes)}.{remedy}"
            )

    @cached_property
    def _events(self) -> Arrays:
        def by_recording() -> Arrays:
            rows = np.flatnonzero(~self.is_recording & self.is_timed).astype(np.int32)
            rows = rows[np.argsort(self.parent[rows], kind="stable")]
            return {"rows": rows, "parents": self.parent[rows]}

        return self._once_a_node("events", by_recording)

    def _set_task(self, task: Task) -> None:
        column = self.column(task.column)
        classes = [_OUTSIDE_TASK if (found := task.class_of(value)) is None else found for value in column.values]
        label = np.array([*classes, UNKNOWN], np.int8)[column.codes]
        if task.of_cycles_only:
            label[self.is_recording] = UNKNOWN
        label[self.is_recording & self.column("label").equals(POOR_QUALITY)] = POOR
        self.task, self.label = task, self.shared(label)

    def _indexes(self) -> Indexes:
        return self._held or Indexes(self._parts)

    def _once_a_node(self, what: str, build: Callable[[], Arrays]) -> Arrays:
        if not self._cache:
            return build()
        parts = [
            [one.dataset.manifest["corpus"], one.files[one.index_name].sha256, [*one.shards]] for one in self._parts
        ]
        return self._cache.arrays(sha256(json.dumps([ARRAYS_FORMAT, what, parts]).encode()), build)

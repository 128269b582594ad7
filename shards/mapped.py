"""Arrays that the processes of a machine hold once between them: one writes a file, and all map it into memory."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock

KEPT_SECONDS = 24 * 3600
"""A file is removed this long after it was last opened. Whoever has it mapped is not affected."""

Arrays = dict[str, Any]
"""One-dimensional NumPy arrays, and Arrow arrays of text."""


def mapped(folder: Path, digest: str, build: Callable[[], Arrays]) -> Arrays:
    """What `build` returns, read-only. It is called only if `folder` has no whole file of that `digest`."""
    path = folder / f"{digest}.arrow"
    with FileLock(folder / "arrays.lock"):
        for other in folder.glob("?" * 64 + ".arrow"):
            if other != path and other.stat().st_mtime < time.time() - KEPT_SECONDS:
                other.unlink()
        try:
            os.utime(path)
            return _read(path)
        except (FileNotFoundError, pa.ArrowInvalid):
            _write(path, build())
            pa.default_memory_pool().release_unused()
            return _read(path)


def _write(path: Path, arrays: Arrays) -> None:
    """As one row of lists, since the arrays differ in length. Booleans become bytes, which Arrow would pack."""
    lists = {}
    for name, array in arrays.items():
        values = pa.array(array.view(np.uint8) if getattr(array, "dtype", None) == np.bool_ else array)
        lists[name] = pa.LargeListArray.from_arrays([0, len(values)], values)
    row, draft = pa.record_batch(lists), path.with_name(".arrays.draft")
    types = {name: array.dtype.str for name, array in arrays.items() if isinstance(array, np.ndarray)}
    with draft.open("wb") as file:
        with pa.ipc.new_file(file, row.schema.with_metadata(types)) as writer:
            writer.write(row)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _read(path: Path) -> Arrays:
    row = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
    arrays = {name: row[name].values for name in row.schema.names}
    for name, dtype in (row.schema.metadata or {}).items():
        arrays[name.decode()] = arrays[name.decode()].to_numpy().view(dtype.decode())
    return arrays

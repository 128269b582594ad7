"""Checking a data set: every file against the manifest, and every sample, read by `webdataset`, against the index."""

import io
import itertools
import json
import tarfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import soundfile

from shards.console import progress
from shards.dataset import INDEX, RECORDING_INDEX, Dataset, StoredFile, from_parquet
from shards.errors import UserError
from shards.pipeline import Sample, audio_bytes, samples_of

_PLACE = ("shard", "offset", "size", "crc32")
"""The columns of an index that a sample's own metadata lacks."""


class Shard(NamedTuple):
    file: StoredFile
    rows: pa.Table | None
    """None if the index is damaged, and only the digest can be checked."""


def verify(dataset: Dataset) -> int:
    """Returns the number of samples, or raises an error that names every faulty file."""
    faults: list[str] = []
    shards = list(_shards(dataset, INDEX, dataset.files, faults))
    if dataset.has_recordings:
        shards += _shards(dataset, RECORDING_INDEX, dataset.recording_files, faults)
    with ThreadPoolExecutor(4) as pool, progress("Verifying", len(shards)) as advance:
        for fault in pool.map(_fault, shards):
            faults += [fault] if fault else []
            advance()
    if faults:
        raise UserError("\n".join(faults))
    return sum(len(shard.rows or ()) for shard in shards)


def _shards(dataset: Dataset, index_name: str, files: dict[str, StoredFile], faults: list[str]) -> Iterator[Shard]:
    tars = {name: file for name, file in files.items() if name != index_name}
    try:
        index = from_parquet(dataset.read_index(index_name))
    except UserError as error:
        faults.append(str(error))
        yield from (Shard(file, None) for file in tars.values())
        return
    runs = [(name, len(list(rows))) for name, rows in itertools.groupby(index["shard"].to_pylist())]
    if [name for name, _ in runs] != list(tars):
        faults.append(str(files[index_name].fault("at odds with the manifest about the shards or their order")))
        yield from (Shard(file, None) for file in tars.values())
        return
    first = 0
    for name, count in runs:
        yield Shard(tars[name], index.slice(first, count))
        first += count


def _fault(shard: Shard) -> str | None:
    try:
        with shard.file.on_disk() as path:
            if shard.rows is not None and (difference := _difference(path, shard.rows)):
                raise shard.file.fault(f"at odds with the index: {difference}")
    except UserError as error:
        return str(error)
    return None


def _difference(path: Path, rows: pa.Table) -> str | None:
    try:
        for sample, row in itertools.zip_longest(samples_of(path), rows.to_pylist()):
            if sample is None:
                return f"it lacks {row['key']}"
            if row is None or sample["__key__"] != row["key"]:
                return f"it has {sample['__key__']} out of place"
            if what := _mismatch(sample, row, path):
                return f"{row['key']} differs in its {what}"
    except (tarfile.TarError, soundfile.LibsndfileError, KeyError, ValueError) as error:
        return f"a sample cannot be read ({error})"
    return None


def _mismatch(sample: Sample, row: dict[str, Any], path: Path) -> str | None:
    metadata, data = json.loads(sample["json"]), audio_bytes(sample)
    for column, value in (row | {"extra": dict(row["extra"])}).items():
        if column not in _PLACE and metadata.get(column) != value:
            return column
    if (len(data), zlib.crc32(data)) != (row["size"], row["crc32"]):
        return "audio"
    with path.open("rb") as file:
        file.seek(row["offset"])
        if file.read(row["size"]) != data:
            return "offset"
    header = soundfile.info(io.BytesIO(data))
    return None if (header.samplerate, header.frames) == (row["rate"], row["frames"]) else "rate or length"

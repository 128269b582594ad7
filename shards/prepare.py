"""From a corpus's recordings to a finished data set, in parallel and resumably."""

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import soundfile

from shards import scan, store, writer
from shards.additions import new_recordings
from shards.attempt import UNFINISHED, Attempt
from shards.console import note, progress
from shards.cycles import Recording
from shards.dataset import (
    FORMAT,
    MANIFEST,
    RECORDING_FORMAT,
    Dataset,
    StoredFile,
    file_sha256,
    from_parquet,
    index_copy,
    sha256,
    to_parquet,
)
from shards.errors import Problems, UserError, require
from shards.scan import Scanned
from shards.writer import CYCLES, RECORDINGS, Unit

SHARD_MB = 32
MOST_THREADS = 8
"""Each thread has one shard in the temporary folder."""

Entry = dict[str, Any]
"""What the manifest says of one file."""


class Packed(NamedTuple):
    entry: Entry
    rows: pa.Table


def prepare(
    corpus: str,
    recordings: list[Recording],
    problems: Problems,
    url: str,
    shard_mb: float = SHARD_MB,
    *,
    add: bool = False,
    options: dict[str, Any] | None = None,
) -> Dataset:
    """Write `recordings` to `url`, or `add` those that the data set there lacks.

    `options` say how the source was read, and are stored in the manifest.
    Raises the reader's `problems` together with those of the audio, before anything is written.
    """
    require(shard_mb > 0, "--shard-mb must be above 0.")
    old = Dataset.open(url) if add else None
    scanned = _read(corpus, recordings, problems)
    if old:
        scanned = new_recordings(old, corpus, scanned, problems)
    problems.raise_any()
    require(recordings, "the source has no recordings.")
    scan.note_faults(scanned)

    metadata = {"options": options} if options else {}
    if old and scanned:
        _add(old, scanned, shard_mb * 1e6, metadata)
    elif old:
        _found_finished(old)
    elif store.exists(store.join(url, MANIFEST)):
        _complete(Dataset.open(url), scanned, shard_mb * 1e6)
    else:
        _create(url, scanned, shard_mb * 1e6, {"corpus": corpus} | metadata)
    dataset = Dataset.open(url)
    dataset.check_sizes()
    return dataset


def _read(corpus: str, recordings: list[Recording], problems: Problems) -> list[Scanned]:
    scan.check_keys(recordings, problems)
    scanned = [one for one in _each("Reading", recordings, lambda one: scan.scan(one, problems)) if one]
    if corpus == "table":
        scan.check_own_audio(scanned, problems)
    return scanned


def _create(url: str, scanned: list[Scanned], shard_bytes: float, metadata: dict[str, Any]) -> None:
    attempt = Attempt.start(url, None)
    files = _write(attempt, CYCLES, _with_cycles(scanned), shard_bytes)
    manifest = {"format": FORMAT, **metadata, "source": _cycles_source(scanned), "files": files}
    attempt.finish(manifest | {"recordings": _write_recordings(attempt, scanned, shard_bytes)})


def _complete(old: Dataset, scanned: list[Scanned], shard_bytes: float) -> None:
    """The data set must be of this source. It gains the whole recordings if it has only cycles."""
    same = old.manifest["source"] == _cycles_source(scanned)
    if old.has_recordings:
        same = same and old.manifest["recordings"]["source"] == _source(RECORDINGS, scanned)
    require(
        same,
        f"{old.url} holds a data set made from another source. Choose another folder, or delete that one. "
        "To add a table's new recordings to it, give --add.",
    )
    if old.has_recordings:
        return _found_finished(old)
    old.check_sizes()
    note(f"Adding the whole recordings to the data set at {old.url}")
    attempt = Attempt.start(old.url, old.manifest)
    attempt.finish(old.manifest | {"recordings": _write_recordings(attempt, scanned, shard_bytes)})


def _found_finished(dataset: Dataset) -> None:
    dataset.check_sizes()
    if store.sizes(store.join(dataset.url, UNFINISHED)):
        _reopen(dataset).finish(dataset.manifest)
    note(f"Found a finished data set at {dataset.url}")


def _reopen(dataset: Dataset) -> Attempt:
    """Start an attempt, and put back any index that an `add` replaced before it was killed."""
    attempt = Attempt.start(dataset.url, dataset.manifest)
    for name in (CYCLES.index, RECORDINGS.index):
        index, url = dataset.read_index(name), store.join(dataset.url, name)
        if not store.exists(url) or store.read(url) != index:
            attempt.check()
            store.write(url, index)
    return attempt


def _add(old: Dataset, scanned: list[Scanned], shard_bytes: float, metadata: dict[str, Any]) -> None:
    old.check_sizes()
    attempt = _reopen(old)

    def extended(unit: Unit, section: dict[str, Any], new: list[Scanned]) -> dict[str, Any]:
        if not new:
            return section
        shards = _write_shards(attempt, unit, writer.lay_out(unit, new, shard_bytes, taken=section["files"]))
        before = old.read_index(unit.index)
        index = pa.concat_tables([from_parquet(before).cast(unit.schema), *(one.rows for one in shards.values())])
        data = to_parquet(index)
        for version in (before, data):
            store.write(index_copy(old.url, sha256(version)), version)
        attempt.check()
        store.write(store.join(old.url, unit.index), data)
        files = section["files"] | {name: shard.entry for name, shard in shards.items()}
        files[unit.index] = {unit.name: len(index), "bytes": len(data), "sha256": sha256(data)}
        return section | {"source": _combined([section["source"], _source(unit, new)]), "files": files}

    recordings = extended(RECORDINGS, old.manifest["recordings"], scanned)
    manifest = extended(CYCLES, old.manifest, _with_cycles(scanned)) | {"recordings": recordings}
    if not manifest["files"][CYCLES.index]["cycles"]:
        manifest["source"] = recordings["source"]
    attempt.finish(manifest | metadata | {"history": [*old.manifest.get("history", ()), old.build_history_entry()]})


def _write_recordings(attempt: Attempt, scanned: list[Scanned], shard_bytes: float) -> dict[str, Any]:
    files = _write(attempt, RECORDINGS, scanned, shard_bytes)
    return {"format": RECORDING_FORMAT, "source": _source(RECORDINGS, scanned), "files": files}


def _write(attempt: Attempt, unit: Unit, scanned: list[Scanned], shard_bytes: float) -> dict[str, Entry]:
    """Write the shards and their index. Returns what the manifest says of each."""
    shards = _write_shards(attempt, unit, writer.lay_out(unit, scanned, shard_bytes, taken=()))
    index = pa.concat_tables([shard.rows for shard in shards.values()] or [unit.schema.empty_table()])
    with _scratch(unit.index) as path:
        path.write_bytes(to_parquet(index))
        attempt.put(unit.index, path)
        return {unit.index: _entry(unit, path, index)} | {name: shard.entry for name, shard in shards.items()}


def _write_shards(attempt: Attempt, unit: Unit, layout: dict[str, list[Scanned]]) -> dict[str, Packed]:
    packed = _each(f"Packing {unit.name}", list(layout), lambda name: _shard(attempt, unit, name, layout[name]))
    return dict(zip(layout, packed, strict=True))


def _shard(attempt: Attempt, unit: Unit, name: str, scanned: list[Scanned]) -> Packed:
    """Write one shard, unless an earlier attempt left it with a receipt."""
    described = (json.dumps(one.recording.describe(source_labels=True)) + unit.fingerprint(one) for one in scanned)
    inputs = _combined(described)
    with suppress(FileNotFoundError):
        rows = from_parquet(store.read(attempt.receipt(name)))
        entry = json.loads(rows.schema.metadata[b"entry"])
        if rows.schema.metadata[b"inputs"].decode() == inputs and _is_stored(store.join(attempt.url, name), entry):
            return Packed(entry, rows.cast(unit.schema))
    with _scratch(name) as path:
        rows = writer.pack(unit, scanned, path)
        entry = _entry(unit, path, rows)
        attempt.put(name, path)
    signed = rows.replace_schema_metadata({"inputs": inputs, "entry": json.dumps(entry)})
    store.write(attempt.receipt(name), to_parquet(signed))
    return Packed(entry, rows)


def _is_stored(url: str, entry: Entry) -> bool:
    """A receipt alone is no proof, as an attempt with another source may have replaced the shard."""
    with suppress(UserError), StoredFile(url, entry["bytes"], entry["sha256"]).on_disk():
        return True
    return False


def _entry(unit: Unit, path: Path, rows: pa.Table) -> Entry:
    return {unit.name: len(rows), "bytes": path.stat().st_size, "sha256": file_sha256(path)}


def _with_cycles(scanned: list[Scanned]) -> list[Scanned]:
    return [one for one in scanned if one.has_cycles]


def _cycles_source(scanned: list[Scanned]) -> str:
    """With no cycles it is the recordings' digest, so that two such data sets still differ."""
    with_cycles = _with_cycles(scanned)
    return _source(CYCLES, with_cycles) if with_cycles else _source(RECORDINGS, scanned)


def _source(unit: Unit, scanned: list[Scanned]) -> str:
    return _combined(sorted(map(unit.fingerprint, scanned)))


def _combined(parts: Iterable[str]) -> str:
    return sha256("".join(parts).encode())


@contextmanager
def _scratch(name: str) -> Iterator[Path]:
    """A path in a temporary folder of its own."""
    try:
        with tempfile.TemporaryDirectory(prefix="rsc-shard-") as folder:
            yield Path(folder, name)
    except (OSError, soundfile.LibsndfileError) as error:
        raise UserError(
            f"cannot pack {name} in {tempfile.gettempdir()}: {error}. If that disk is full, set TMPDIR to another."
        ) from None


def _each[T, R](title: str, items: Sequence[T], work: Callable[[T], R]) -> list[R]:
    """Threads suffice, as hashing, FLAC and uploads release the interpreter."""
    results = []
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS))
    try:
        with progress(title, len(items)) as advance:
            for result in pool.map(work, items):
                results.append(result)
                advance()
    finally:
        pool.shutdown(cancel_futures=True)
    return results

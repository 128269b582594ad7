"""Laying recordings out in shards, and packing one shard of cycles or of whole recordings."""

import io
import itertools
import json
import tarfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from shards import audio
from shards.cycles import patient_order
from shards.dataset import INDEX, RECORDING_INDEX, RECORDING_PREFIX, RECORDING_SCHEMA, SCHEMA
from shards.errors import UserError
from shards.scan import Scanned


class Sample(NamedTuple):
    metadata: dict[str, Any]
    extension: str
    audio: BinaryIO


@dataclass(frozen=True, kw_only=True)
class Unit:
    """What differs between the shards of cycles and those of whole recordings."""

    name: str
    prefix: str
    index: str
    schema: pa.Schema
    size: Callable[[Scanned], int]
    fingerprint: Callable[[Scanned], str]
    samples: Callable[[Scanned, Path], Iterator[Sample]]
    """Takes a recording and a scratch folder."""


def lay_out(unit: Unit, scanned: list[Scanned], shard_bytes: float, taken: Iterable[str]) -> dict[str, list[Scanned]]:
    """Give each recording a shard, numbered after the `taken` ones, so that shards can be packed independently.

    Splits never share a shard. Patients come in a shuffled order, and one is divided only if too large.
    """
    shards: dict[str, list[Scanned]] = {}
    counts = Counter(name.rpartition("-")[0] for name in taken)
    ordered = sorted(scanned, key=lambda one: (one.recording.split, patient_order(_owner(one)), one.recording.name))
    for split, of_split in itertools.groupby(ordered, lambda one: one.recording.split):
        number, filled = counts[unit.prefix + split], 0
        for group in _groups(unit, of_split, shard_bytes):
            size = sum(map(unit.size, group))
            if filled and filled + size > shard_bytes:
                number, filled = number + 1, 0
            shards.setdefault(f"{unit.prefix}{split}-{number:06d}.tar", []).extend(group)
            filled += size
    return shards


def pack(unit: Unit, scanned: list[Scanned], path: Path) -> pa.Table:
    """Write a WebDataset tar to `path`, which is in a scratch folder. Returns its rows of the index."""
    rows = []
    with tarfile.open(path, "w") as tar:
        for one in scanned:
            try:
                rows += [_add_sample(tar, sample) | {"shard": path.name} for sample in unit.samples(one, path.parent)]
            except ValueError as error:
                raise UserError(f"{one.recording.where} changed while it was being prepared: {error}.") from None
    return pa.Table.from_pylist(rows, unit.schema)


def _owner(scanned: Scanned) -> str:
    return scanned.recording.patient or scanned.recording.name


def _groups(unit: Unit, scanned: Iterable[Scanned], shard_bytes: float) -> Iterator[list[Scanned]]:
    """The recordings that should stay together: a patient's, if they fit in a shard."""
    for _, found in itertools.groupby(scanned, _owner):
        group = list(found)
        if sum(map(unit.size, group)) <= shard_bytes:
            yield group
        else:
            yield from ([one] for one in group)


def _cycles(scanned: Scanned, scratch: Path) -> Iterator[Sample]:
    recording = scanned.recording
    with audio.open_audio(recording.audio) as file:
        for cycle, metadata in zip(recording.cycles, recording.describe(source_labels=True), strict=True):
            cut = audio.cut(file, cycle.start, cycle.end)
            yield Sample(metadata | {"rate": cut.rate, "frames": cut.frames}, cut.extension, io.BytesIO(cut.data))


def _whole(scanned: Scanned, scratch: Path) -> Iterator[Sample]:
    with audio.open_audio(scanned.recording.audio) as file:
        audio.copy_whole(file, scratch / "recording")
        metadata = scanned.describe() | {"rate": file.samplerate, "frames": file.frames}
        with (scratch / "recording").open("rb") as copy:
            yield Sample(metadata, audio.storage(file).extension, copy)


def _add_sample(tar: tarfile.TarFile, sample: Sample) -> dict[str, Any]:
    """Returns the metadata, with the place and the checksum of the audio."""
    key, crc32 = sample.metadata["key"], 0
    while block := sample.audio.read(1 << 20):
        crc32 = zlib.crc32(block, crc32)
    _add(tar, f"{key}.json", io.BytesIO(json.dumps(sample.metadata).encode()))
    offset, size = _add(tar, f"{key}.{sample.extension}", sample.audio)
    return sample.metadata | {"offset": offset, "size": size, "crc32": crc32}


def _add(tar: tarfile.TarFile, name: str, content: BinaryIO) -> tuple[int, int]:
    """Append a member, with no date or owner. Returns the offset and the size of its content."""
    member = tarfile.TarInfo(name)
    member.size = content.seek(0, io.SEEK_END)
    content.seek(0)
    tar.addfile(member, content)
    padding = -member.size % tarfile.BLOCKSIZE
    return tar.offset - member.size - padding, member.size


CYCLES = Unit(
    name="cycles",
    prefix="",
    index=INDEX,
    schema=SCHEMA,
    size=lambda one: one.file_bytes,
    fingerprint=lambda one: one.cycles_fingerprint,
    samples=_cycles,
)
RECORDINGS = Unit(
    name="recordings",
    prefix=RECORDING_PREFIX,
    index=RECORDING_INDEX,
    schema=RECORDING_SCHEMA,
    size=lambda one: one.stored_bytes,
    fingerprint=lambda one: one.fingerprint,
    samples=_whole,
)

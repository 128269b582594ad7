"""The stored form of a data set: tar shards of cycles and of recordings, an index of each, and a manifest."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from shards import store
from shards.errors import UserError, require

FORMAT = 1
RECORDING_FORMAT = 1
MANIFEST = "manifest.json"
INDEX = "index.parquet"
RECORDING_INDEX = "recordings.parquet"
INDEX_COPIES = "indexes"
RECORDING_PREFIX = "recordings-"
"""Starts the name of each shard of whole recordings."""

SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "split": pa.string(),
        "label": pa.string(),
        "patient": pa.string(),
        "recording": pa.string(),
        "start": pa.float64(),
        "end": pa.float64(),
        "age": pa.float64(),
        "sex": pa.string(),
        "location": pa.string(),
        "device": pa.string(),
        "extra": pa.map_(pa.string(), pa.string()),
        "rate": pa.int32(),
        "frames": pa.int64(),
        # Where the cycle's audio file lies in its tar, and the checksum of those bytes.
        "shard": pa.string(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "crc32": pa.uint32(),
    }
)
_EVENT = pa.struct({"start": pa.float64(), "end": pa.float64(), "label": pa.string()})
RECORDING_SCHEMA = pa.schema([*SCHEMA, ("events", pa.list_(_EVENT)), ("audio_digest", pa.string())])


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def index_copy(url: str, digest: str) -> str:
    """Where an index is kept when recordings are added, so that every manifest still finds its own."""
    return store.join(url, INDEX_COPIES, f"{digest}.parquet")


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def from_parquet(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


@dataclass(frozen=True)
class StoredFile:
    """A file of a data set, and what the manifest says it must be."""

    url: str
    size: int
    sha256: str

    def fault(self, what: str) -> UserError:
        return UserError(f"{self.url} is {what}. Restore it, or prepare the data set again in an empty folder.")

    def check_size(self, size: int | None) -> None:
        if size is None:
            raise self.fault("missing")
        if size < self.size:
            raise self.fault(f"truncated: it has {size} of {self.size} bytes")

    def read(self) -> bytes:
        try:
            data = store.read(self.url)
        except FileNotFoundError:
            raise self.fault("missing") from None
        self._check(len(data), sha256(data))
        return data

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """The checked file on this machine, without holding it in memory."""
        with tempfile.TemporaryDirectory(prefix="rsc-shard-") as scratch:
            local = store.local_path(self.url)
            path = local or Path(scratch, "shard.tar")
            try:
                if not local:
                    store.download(self.url, path)
                self._check(path.stat().st_size, file_sha256(path))
            except FileNotFoundError:
                raise self.fault("missing") from None
            except OSError as error:
                raise self.fault(f"unreadable: {error.strerror}") from None
            yield path

    def _check(self, size: int, digest: str) -> None:
        self.check_size(size)
        if digest != self.sha256:
            raise self.fault("corrupt: its digest is not the manifest's")


class Version(NamedTuple):
    """The state of a data set between two additions, as digests or their prefixes."""

    digest: str
    recordings_digest: str | None = None
    """None matches any recordings."""


@dataclass(frozen=True)
class Dataset:
    url: str
    manifest: dict[str, Any]
    is_latest: bool = field(default=True, kw_only=True)
    """False for a version from before an `rsc prepare --add`."""

    @classmethod
    def open(cls, url: str) -> Self:
        path = store.local_path(url)
        require(not (path and path.is_file()), f"{url} is a file, not a data set. Make one from it with `rsc prepare`.")
        manifest = store.read_json(store.join(url, MANIFEST))
        require(manifest, f"no data set at {url}: it has no {MANIFEST}. Make one with `rsc prepare`.")
        if not (isinstance(manifest, dict) and {"format", "source", "files"} <= manifest.keys()):
            raise UserError(f"{store.join(url, MANIFEST)} was not written by `rsc prepare`.")
        require(
            manifest["format"] == FORMAT,
            f"{url} has shard format {manifest['format']} and this rsc-dist reads {FORMAT}. Upgrade it.",
        )
        return cls(url, manifest)

    @property
    def digest(self) -> str:
        """Names the cycles and their layout in shards. Copies, and repeats of `rsc prepare`, share it."""
        return _layout_digest(self.manifest, "cycles")

    @property
    def version(self) -> Version:
        return Version(self.digest, self.recordings_digest)

    def find_version(self, version: Version) -> Self | None:
        """Return the data set as it was at `version`, or None if it never had that version."""
        candidates = (self._restore_version(entry) for entry in self.manifest.get("history", ()))
        for candidate in chain(candidates, [self]):
            has_recordings = (candidate.recordings_digest or "").startswith(version.recordings_digest or "")
            if candidate.digest.startswith(version.digest) and has_recordings:
                return candidate
        return None

    def has_additions(self) -> bool:
        """Return whether `rsc prepare --add` has extended the data set, in this release or an earlier one."""
        return bool(store.sizes(store.join(self.url, INDEX_COPIES)))

    def build_history_entry(self) -> dict[str, Any]:
        """Return what a later manifest needs to restore this one. Shards are only appended, so counts suffice."""
        sections = {INDEX: self.manifest, RECORDING_INDEX: self._recordings()}
        return {
            index_name: {
                "source": section["source"],
                "index": section["files"][index_name],
                "shard_count": len(section["files"]) - 1,
            }
            for index_name, section in sections.items()
        }

    def _restore_version(self, history_entry: dict[str, Any]) -> Self:
        def restore_section(section: dict[str, Any], index_name: str) -> dict[str, Any]:
            stored = history_entry[index_name]
            shards = [item for item in section["files"].items() if item[0] != index_name]
            files = {index_name: stored["index"]} | dict(shards[: stored["shard_count"]])
            return section | {"source": stored["source"], "files": files}

        recordings = restore_section(self._recordings(), RECORDING_INDEX)
        manifest = restore_section(self.manifest, INDEX) | {"recordings": recordings, "history": []}
        return replace(self, manifest=manifest, is_latest=False)

    @property
    def files(self) -> dict[str, StoredFile]:
        """The index and the shards of the cycles."""
        return self._files(self.manifest)

    def index(self) -> pa.Table:
        return from_parquet(self.read_index(INDEX))

    @property
    def has_recordings(self) -> bool:
        """False for a data set of a release that stored only cycles."""
        return "recordings" in self.manifest

    @property
    def recordings_digest(self) -> str | None:
        """Names the whole recordings and their layout in shards."""
        return _layout_digest(self._recordings(), "recordings") if self.has_recordings else None

    @property
    def recording_files(self) -> dict[str, StoredFile]:
        """The index and the shards of the whole recordings, if there are any."""
        return self._files(self._recordings()) if self.has_recordings else {}

    def recording_index(self) -> pa.Table:
        require(
            self.has_recordings,
            f"{self.url} has cycles but no whole recordings. Run the same `rsc prepare` again to add them.",
        )
        return from_parquet(self.read_index(RECORDING_INDEX))

    def read_index(self, name: str) -> bytes:
        """The index that this manifest describes, even if `rsc prepare --add` has since replaced the file."""
        file = (self.files if name == INDEX else self.recording_files)[name]
        try:
            return file.read()
        except UserError:
            if not store.exists(copy := index_copy(self.url, file.sha256)):
                raise
            return replace(file, url=copy).read()

    def check_sizes(self) -> None:
        """Find missing and truncated files from one listing, where the store gives listings."""
        if found := store.sizes(self.url):
            for name, file in (self.files | self.recording_files).items():
                if name not in (INDEX, RECORDING_INDEX):
                    file.check_size(found.get(name))
                elif found.get(name) != file.size:
                    self.read_index(name)

    def _recordings(self) -> dict[str, Any]:
        section = self.manifest["recordings"]
        require(
            section["format"] == RECORDING_FORMAT,
            f"{self.url} has recordings of format {section['format']} and this rsc-dist reads {RECORDING_FORMAT}. "
            "Upgrade it.",
        )
        return section

    def _files(self, section: dict[str, Any]) -> dict[str, StoredFile]:
        return {
            name: StoredFile(store.join(self.url, name), entry["bytes"], entry["sha256"])
            for name, entry in section["files"].items()
        }


def _layout_digest(section: dict[str, Any], unit: str) -> str:
    layout = {name: entry[unit] for name, entry in section["files"].items()}
    return sha256(json.dumps([section["source"], layout], sort_keys=True).encode())

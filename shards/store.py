"""Whole files at a path or an fsspec URL: atomic writes, fresh listings, and retries with a time limit."""

import io
import json
import os
import shutil
import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from shards.errors import UserError
from shards.filesystems import create_bucket
from shards.retries import retrying


def join(url: str, *names: str) -> str:
    return "/".join([url.rstrip("/"), *names])


def local_path(url: str) -> Path | None:
    """The path of `url` if it is on this machine."""
    if fsspec.utils.get_protocol(url) not in LocalFileSystem.protocol:
        return None
    return Path(LocalFileSystem._strip_protocol(url))


def read(url: str) -> bytes:
    """Raises FileNotFoundError if there is no such file."""
    return retrying(url, lambda fs, path: fs.cat_file(path))


def read_json(url: str) -> Any:
    """The parsed file, or None if there is none."""
    try:
        return json.loads(read(url))
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise UserError(f"{url} is damaged: {error}") from None


def download(url: str, target: Path) -> None:
    """Copy a file to this machine without holding it in memory."""
    target.parent.mkdir(parents=True, exist_ok=True)
    retrying(url, lambda fs, path: fs.get_file(path, str(target)))


def exists(url: str) -> bool:
    try:
        return retrying(url, lambda fs, path: bool(fs.info(path)))
    except FileNotFoundError:
        return False


def sizes(url: str, *, recursive: bool = False) -> dict[str, int]:
    """The files in a folder, by relative name, with their sizes. A missing folder has none."""
    if url.startswith(("http://", "https://")):  # which has no listings
        return {}

    def walk(fs: AbstractFileSystem, path: str) -> dict[str, int]:
        found = {}
        for entry in fs.ls(path, detail=True):
            name = entry["name"].rstrip("/").rpartition("/")[2]
            if entry["name"].rstrip("/") == path.rstrip("/") or name.startswith("."):
                continue
            if entry["type"] != "directory":
                found[name] = entry["size"]
            elif recursive:
                found |= {f"{name}/{below}": size for below, size in walk(fs, entry["name"]).items()}
        return found

    try:
        return retrying(url, walk)
    except FileNotFoundError:
        return {}


def write(url: str, data: bytes | Path) -> None:
    """Replace a file with bytes or a local file. Readers see the old content or the new, never a part."""
    retrying(url, lambda fs, path: _put(fs, path, data, "overwrite"))


def write_json(url: str, value: object) -> None:
    write(url, json_bytes(value))


def json_bytes(value: object) -> bytes:
    return json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"


def create(url: str, data: bytes | Path) -> bool:
    """Write a file unless it exists. Of several writers, one wins. Returns whether it now holds `data`."""

    def holds_data() -> bool:
        return read(url) == (data.read_bytes() if isinstance(data, Path) else data)

    with suppress(FileNotFoundError):  # look first, since some stores ignore the condition and overwrite
        return holds_data()
    try:
        retrying(url, lambda fs, path: _put(fs, path, data, "create"))
    except FileExistsError:
        return holds_data()  # our own earlier try may have arrived and lost its reply
    return True


def remove(url: str) -> None:
    with suppress(FileNotFoundError):
        retrying(url, lambda fs, path: fs.rm_file(path))


def remove_drafts(url: str) -> None:
    """Clear a local folder of what writers that were killed over an hour ago left half written."""
    folder = local_path(url)
    for draft in folder.glob(".*.draft") if folder else ():
        with suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > 3600:
                draft.unlink()


def _put(fs: AbstractFileSystem, path: str, data: bytes | Path, mode: str) -> None:
    if isinstance(fs, LocalFileSystem):
        return _put_local(Path(path), data, mode)
    send = partial(fs.put_file, str(data), path) if isinstance(data, Path) else partial(fs.pipe_file, path, data)
    try:
        send(mode=mode)
    except FileNotFoundError:
        create_bucket(fs, path.partition("/")[0])
        send(mode=mode)


def _put_local(path: Path, data: bytes | Path, mode: str) -> None:
    if path.parent.is_file():
        raise NotADirectoryError
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file, data.open("rb") if isinstance(data, Path) else io.BytesIO(data) as source:
            shutil.copyfileobj(source, file, 1 << 22)
            file.flush()
            os.fsync(file.fileno())
        if mode == "create":
            path.hardlink_to(draft)
        else:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

"""Weights files that lie elsewhere."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from shards import store
from shards.cache import default_folder
from shards.console import note
from shards.stamps import stamp


@contextmanager
def local_file(url: str) -> Iterator[Path]:
    """The file itself if it is on this machine, or else a copy that one process downloads once for each version.

    The copy is dropped if the block fails, since a link may have given a page that asks to sign in.
    """
    if path := store.local_path(url):
        yield path
        return
    copy = default_folder() / "weights" / hashlib.sha256(f"{url} {stamp(url)}".encode()).hexdigest()
    copy.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(copy.with_suffix(".lock")):
        try:
            if not copy.exists():
                note(f"Downloading {url}")
                store.download(url, copy.with_suffix(".part"))
                copy.with_suffix(".part").replace(copy)
            yield copy
        except Exception:
            copy.unlink(missing_ok=True)
            raise

"""Telling that a file or a folder has changed, without reading it."""

import hashlib

from fsspec import AbstractFileSystem

from shards.retries import retrying


def stamp(url: str) -> str | None:
    """A digest of the names, sizes, times and ETags at `url`. None if nothing is there, or for a web address."""
    if url.startswith(("http://", "https://")):  # which has no listings
        return None
    try:
        return hashlib.sha256(retrying(url, _details).encode()).hexdigest()[:16]
    except FileNotFoundError:
        return None


def _details(fs: AbstractFileSystem, path: str) -> str:
    info = fs.info(path)
    return repr(fs.find(path, detail=True) if info["type"] == "directory" else info)

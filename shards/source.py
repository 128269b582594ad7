"""A SOURCE (a folder, a zip or a URL) as a folder on this machine."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from shards import store
from shards.console import note
from shards.errors import UserError, require


@contextmanager
def on_disk(source: str) -> Iterator[Path]:
    """A local folder as it is; anything else is downloaded or unpacked into a temporary one."""
    with tempfile.TemporaryDirectory(prefix="rsc-source-") as scratch:
        path = fetch(source, Path(scratch, "download"))
        yield path if path.is_dir() else _unzip(source, path, Path(scratch, "unpacked"))


def fetch(source: str, target: Path) -> Path:
    """The local path of a file or folder, which is `target` if it had to be downloaded."""
    if local := store.local_path(source):
        require(local.exists(), f"{source} does not exist.")
        return local
    note(f"Downloading {source}")
    names = store.sizes(source, recursive=True)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: store.download(store.join(source, name), target / name), names))
        if not names:
            store.download(source, target)
    except FileNotFoundError:
        raise UserError(f"{source} does not exist.") from None
    return target


def _unzip(source: str, path: Path, target: Path) -> Path:
    target.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            size, free = (
                sum(member.file_size for member in archive.infolist()),
                shutil.disk_usage(target).free,
            )
            require(
                size < free,
                f"{source} unpacks to {size / 1e9:.1f} GB and {tempfile.gettempdir()} has {free / 1e9:.1f} GB "
                "free. Set TMPDIR to a larger disk.",
            )
            note(f"Unpacking {source}")
            archive.extractall(target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{source} is neither a folder nor a zip that can be read ({error}).") from None
    return target

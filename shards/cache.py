"""Reading cycles by offset, through a bounded cache of shards that the processes of a machine share."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from shards import store
from shards.dataset import StoredFile
from shards.errors import UserError
from shards.mapped import Arrays, mapped


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "rsc-dist").expanduser()


@dataclass(frozen=True)
class ShardCache:
    """Copies are named by digest and evicted by last use. Shards on this machine are read in place.

    The locks are the kernel's, so a killed process leaves none behind.
    """

    folder: Path
    limit: int
    """Bytes."""

    def read(self, shard: StoredFile, offset: int, size: int, crc32: int) -> bytes:
        """The checked bytes of one cycle."""
        local = store.local_path(shard.url)
        with suppress(FileNotFoundError), (local or self._copy(shard)).open("rb", buffering=0) as file:
            data = os.pread(file.fileno(), size, offset)
            if zlib.crc32(data) == crc32:
                self.keep([shard])
                return data
            if not local:
                self._copy(shard).unlink()
        # Reading the whole shard either mends the copy or says what is wrong with the original.
        if local:
            return shard.read()[offset : offset + size]
        whole = self.fetch(shard)
        return whole[offset : offset + size] if whole else self.read(shard, offset, size, crc32)

    def keep(self, shards: Iterable[StoredFile]) -> None:
        """Mark the copies as just used."""
        for shard in shards:
            with suppress(FileNotFoundError):
                os.utime(self._copy(shard))

    def fetch(self, shard: StoredFile) -> bytes | None:
        """Copy a shard here unless another process has. Returns its content if this call fetched it."""
        copy = self._copy(shard)
        with self._writing(), FileLock(self.folder / f"{shard.sha256[:2]}.lock"):
            if copy.exists():
                return None
            data = shard.read()
            with FileLock(self.folder / "space.lock"):
                draft = self.folder / ".shard.draft"
                draft.unlink(missing_ok=True)
                self._evict(down_to=self.limit - shard.size)
                draft.write_bytes(data)
                draft.replace(copy)
            return data

    def arrays(self, digest: str, build: Callable[[], Arrays]) -> Arrays:
        """Arrays that are built once on this machine and mapped into memory. They do not count towards the limit."""
        with self._writing():
            return mapped(self.folder, digest, build)

    def _copy(self, shard: StoredFile) -> Path:
        return self.folder / f"{shard.sha256}.tar"

    def _evict(self, down_to: int) -> None:
        copies = []
        for path in self.folder.glob("?" * 64 + ".tar"):
            with suppress(FileNotFoundError):
                status = path.stat()
                copies.append((status.st_mtime_ns, status.st_size, path))
        held = sum(size for _, size, _ in copies)
        for _, size, path in sorted(copies):
            if held <= down_to:
                break
            path.unlink(missing_ok=True)
            held -= size

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            yield
        except OSError as error:
            raise UserError(
                f"cannot write to the shard cache in {self.folder}: {error.strerror}. Free some space, "
                "lower --stream.cache_gb, or move the cache with --stream.cache."
            ) from None

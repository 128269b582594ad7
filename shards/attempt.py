"""One `prepare`'s right to write into a data set's folder.

Each takes the next attempt number, and the newest wins, so a kill leaves no lock behind. Files are only ever
created, so an upload that an older attempt still has under way cannot replace the newest one's file.
"""

import re
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shards import store
from shards.dataset import INDEX, MANIFEST, RECORDING_INDEX
from shards.errors import UserError, require

UNFINISHED = "unfinished"
"""A folder with the attempts and a receipt for each shard written, from which a killed `prepare` resumes."""

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Attempt:
    url: str
    number: int
    token: bytes
    before: Manifest | None
    """The manifest that the folder had when this attempt was planned."""

    @classmethod
    def start(cls, url: str, before: Manifest | None) -> Self:
        """Take over the folder, unless it has files of the kinds that we write and we did not write them."""
        if before:
            foreign = _unlisted_shards(url, before)
        else:
            foreign = [name for name in store.sizes(url) if name in (INDEX, RECORDING_INDEX) or name.endswith(".tar")]
        started = store.sizes(store.join(url, UNFINISHED))
        if store.read_json(store.join(url, MANIFEST)) != before:
            raise _taken_over(url)
        if foreign and not started:
            fix = f"which its {MANIFEST} does not list. Move it away"
            fix = fix if before else f"but no {MANIFEST}. Choose an empty folder"
            raise UserError(f"{url} already has {foreign[0]}, {fix}.")
        numbers = [int(name.removeprefix("attempt-")) for name in started if re.fullmatch(r"attempt-\d+", name)]
        number, token = max(numbers, default=0) + 1, uuid.uuid4().hex.encode()
        if not store.create(_claim(url, number), token):
            raise _taken_over(url)
        return cls(url, number, token, before)

    def check(self) -> None:
        """Stop if another `prepare` has started or finished here since."""
        with suppress(FileNotFoundError):
            newest = not store.exists(_claim(self.url, self.number + 1))
            ours = store.read(_claim(self.url, self.number)) == self.token
            if newest and ours and self._manifest() == self.before:
                return
        raise _taken_over(self.url)

    def put(self, name: str, path: Path) -> None:
        """Store a file that the manifest does not list yet, in place of any that an older attempt left."""
        target, created = store.join(self.url, name), False
        while not created:
            left_over = store.exists(target)
            self.check()
            if left_over:
                store.remove(target)
            created = store.create(target, path)
        try:
            self.check()
        except UserError:
            winner = self._manifest()
            if winner and winner != self.before and name not in _listed(winner):
                store.remove(target)
            raise

    def receipt(self, name: str) -> str:
        return store.join(self.url, UNFINISHED, f"{name}.parquet")

    def finish(self, manifest: Manifest) -> None:
        """Publish the manifest, and clear away what it does not need."""
        for name in _unlisted_shards(self.url, manifest):
            self.check()
            store.remove(store.join(self.url, name))
        self.check()
        if self.before is None:
            store.create(store.join(self.url, MANIFEST), store.json_bytes(manifest))
        elif manifest != self.before:
            store.write_json(store.join(self.url, MANIFEST), manifest)
        require(self._manifest() == manifest, str(_taken_over(self.url)))
        for name in store.sizes(store.join(self.url, UNFINISHED)):
            store.remove(store.join(self.url, UNFINISHED, name))
        if folder := store.local_path(store.join(self.url, UNFINISHED)):
            with suppress(OSError):
                folder.rmdir()

    def _manifest(self) -> Manifest | None:
        return store.read_json(store.join(self.url, MANIFEST))


def _claim(url: str, number: int) -> str:
    return store.join(url, UNFINISHED, f"attempt-{number}")


def _listed(manifest: Manifest) -> set[str]:
    return {*manifest["files"], *manifest.get("recordings", {}).get("files", ())}


def _unlisted_shards(url: str, manifest: Manifest) -> list[str]:
    listed = _listed(manifest)
    return [name for name in store.sizes(url) if re.fullmatch(r".+-\d{6}\.tar", name) and name not in listed]


def _taken_over(url: str) -> UserError:
    return UserError(f"another `rsc prepare` has taken over {url}. Let it finish, and give each source its own folder.")

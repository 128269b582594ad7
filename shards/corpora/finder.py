"""Finding the files that a table names."""

import os
import unicodedata
from collections import defaultdict
from functools import cache
from pathlib import Path, PureWindowsPath

from shards.corpora.files import is_audio


class FileFinder:
    """Also finds a path that was written on Windows or in other letter case, and a name with no extension or folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.audio, self._listing = cache(self._audio), cache(_listing)
        self._subfolders = cache(lambda: list(filter(os.path.isdir, _children(folder))))

    def find(self, text: str, kind: str) -> Path:
        """Raises ValueError unless there is exactly one such file."""
        if os.path.isfile(path := self.folder / os.path.expanduser(text)):  # noqa: PTH111, PTH113
            return path
        typed = PureWindowsPath(os.path.expanduser(text))  # noqa: PTH111
        # Of a path on another machine's drive, the longest ending that exists beside the table.
        endings = [typed.parts[start:] for start in range(1, len(typed.parts))] if typed.drive else [typed.parts]
        found = next((files for parts in endings if (files := self._below(self.folder, parts))), [])
        if not found and len(typed.parts) == 1:
            found = [file for folder in self._subfolders() for file in self._below(folder, typed.parts)]
        if not found:
            raise ValueError(f"there is no {kind} file {text!r}; paths start from the table's folder")
        if len(found) > 1:
            one, other = (os.path.relpath(file, self.folder) for file in found[:2])
            raise ValueError(f"{text!r} may be {one!r} or {other!r}; give its whole path")
        return found[0]

    def _audio(self, text: str) -> Path:
        if not text:
            raise ValueError("has no audio file. If its cell is merged with the one above, fill in both")
        return self.find(text, "audio")

    def _below(self, folder: Path, parts: tuple[str, ...]) -> list[Path]:
        for part in parts[:-1]:
            alike = [path for path in self._listing(folder).get(_key(part), []) if _key(path.name) == _key(part)]
            folder = alike[0] if len(alike) == 1 else folder / part.replace("\\", "/")
        found = self._listing(folder).get(_key(parts[-1]), []) if parts else []
        exact = [path for path in found if path.name == parts[-1]]
        return list(filter(os.path.isfile, exact)) or list(filter(os.path.isfile, found))


def _key(name: str) -> str:
    """macOS stores the accents of a name apart from their letters."""
    return unicodedata.normalize("NFC", name).lower()


def _children(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []  # noqa: PTH112


def _listing(folder: Path) -> dict[str, list[Path]]:
    """A folder's content by name, and its audio files also by their name without the extension."""
    found = defaultdict(list)
    for path in _children(folder):
        found[_key(path.name)].append(path)
        if is_audio(path):
            found[_key(path.stem)].append(path)
    return found

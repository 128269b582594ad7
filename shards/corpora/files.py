"""Finding a corpus's files, and pairing audio with annotations."""

import filecmp
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from shards.audio import SUFFIXES
from shards.console import note
from shards.errors import Problems

_NOT_AUDIO = re.compile(
    r"\.(txt|json|[ct]sv|xls[xm]?|ods|table|textgrid|srt|vtt|ya?ml|xml|html?|md|pdf|docx?|png|jpe?g|gif|svg|"
    r"py|ipynb|sh|ini|db|log)"
)


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def walk(root: Path) -> list[Path]:
    """Every file below `root`, but for hidden ones and those that macOS adds to a zip."""
    found, hidden = [], []
    for folder, folders, names in os.walk(root, followlinks=True, onerror=_note_unreadable):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
        hidden += [Path(folder, name) for name in names if name.startswith(".") and not name.startswith("._")]
    note_left_out(sorted(filter(is_audio, hidden)), "Hidden audio files")
    return sorted(found)


def audio_among(files: list[Path]) -> list[Path]:
    """The audio files. A note names any others that may be audio."""
    doubtful = [file for file in files if not is_audio(file) and not _NOT_AUDIO.fullmatch(file.suffix.lower())]
    note_left_out(doubtful, "Files with no known audio extension")
    return list(filter(is_audio, files))


def note_left_out(files: list[Path], which: str) -> None:
    if files:
        more = ", ..." if len(files) > 3 else ""
        note(f"{which}, left out: {len(files)} ({', '.join(file.name for file in files[:3])}{more})")


def _note_unreadable(error: OSError) -> None:
    note(f"The folder {error.filename} is left out: {error.strerror}")


def pair_up(root: Path, files: list[Path], annotation_suffix: str, problems: Problems) -> Iterator[tuple[Path, Path]]:
    """The (audio, annotation) files that share a name, in whichever folders they lie."""
    audio = _by_name(root, filter(is_audio, files), problems)
    annotations = _by_name(root, (f for f in files if f.suffix.lower() == annotation_suffix), problems)
    for name, path in annotations.items():
        if name not in audio:
            problems.add(path.relative_to(root), "has no audio file of the same name")
    for name, path in audio.items():
        if name in annotations:
            yield path, annotations[name]
        else:
            problems.add(path.relative_to(root), f"has no annotation file {path.stem}{annotation_suffix}")


def _by_name(root: Path, files: Iterable[Path], problems: Problems) -> dict[str, Path]:
    """Identical copies count once: Kaggle's download of ICBHI has every file twice."""
    found: dict[str, Path] = {}
    for path in files:
        first = found.setdefault(path.stem.lower(), path)
        with problems.at(path.relative_to(root)):
            if first is not path and not filecmp.cmp(first, path, shallow=False):
                raise ValueError(f"differs from its namesake {first.relative_to(root)}")
    return found

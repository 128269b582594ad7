"""The split that a source gives a recording, in a column or by the name of a directory."""

import os
import re
from dataclasses import replace
from pathlib import Path

from shards.console import note
from shards.cycles import Recording
from shards.errors import Problems

VALIDATION = "validation"
"""It is stored as train, from which each run draws its own validation set."""

_DIRECTORY_NAME = re.compile(
    r"(train|test|val|valid|validation)(?:ing)?(?:[ _-]?(?:set|data|audio|wavs?))?|(test(?:-[a-z0-9]+)+)"
)


def parse_split(text: str) -> str:
    """Return train, VALIDATION, test or test-NAME."""
    split = text.lower().removesuffix("ing")
    if split in ("val", "valid", "validation", "dev"):
        return VALIDATION
    if not re.fullmatch(r"train|test(-[a-z0-9]+)*", split):
        raise ValueError(f"the split is {text!r}; use train, val or test")
    return split


def assign_from_directories(
    recordings: list[Recording], paths: list[Path], root: Path, problems: Problems
) -> list[Recording]:
    """Give each recording the split of its directory, if any is named train or test.

    `paths` are those of the recordings before symbolic links are resolved. Directories above `root` do not count,
    and for audio outside `root`, neither do those that all the files have in common.
    """
    if not recordings:
        return recordings
    directories = [os.path.normpath(path.absolute().parent) for path in paths]
    base = os.path.normpath(root.absolute())
    if not all(Path(directory).is_relative_to(base) for directory in directories):
        base = os.path.commonpath(directories)
    splits = [_parse_directory(Path(directory).relative_to(base)) for directory in directories]
    if not {"train", "test"} & set(splits):
        return recordings
    names = ", ".join(sorted(set(splits) - {""}))
    note(f"The split is taken from the directories: {names}. To draw it by patient instead, give --test-share.")
    for recording, split in zip(recordings, splits, strict=True):
        if not split:
            problems.add(
                recording.where,
                "is in no train or test directory, unlike other files; move it, add a split column, "
                "or give --test-share",
            )
    return [replace(recording, split=split or "train") for recording, split in zip(recordings, splits, strict=True)]


def merge_validation(recordings: list[Recording], row_count: int) -> list[Recording]:
    """Move the VALIDATION recordings to train. `row_count` is 0 if a directory, not a column, gave that split."""
    if recording_count := sum(recording.split == VALIDATION for recording in recordings):
        count = f"{row_count} val rows" if row_count else f"{recording_count} val recordings"
        note(f"The {count} joined train, from which validation is drawn")
    return [
        replace(recording, split="train") if recording.split == VALIDATION else recording for recording in recordings
    ]


def _parse_directory(directory: Path) -> str:
    """Return the split of the innermost component that names one, or an empty string."""
    matches = (_DIRECTORY_NAME.fullmatch(part.lower()) for part in reversed(directory.parts))
    return next((parse_split(match[1] or match[2]) for match in matches if match), "")

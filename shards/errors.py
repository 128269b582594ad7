"""Errors that are shown as a message, with no traceback."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

MOST_PROBLEMS_SHOWN = 200
MOST_ALIKE_SHOWN = 5
"""More problems of one kind than this are folded into one line."""


def without_secrets(text: str) -> str:
    """Remove passwords, tokens and signed queries from the URLs in `text`."""
    text = re.sub(r"(?<=://)[^\s/:@]+:[^\s@]*@", "", text)
    text = re.sub(r"(https?://)[^\s/@]+@", r"\1", text)
    return re.sub(r"(https?://[^\s?]+)\?[^\s'\"]*", r"\1", text)


class Failure(Exception):
    """An expected reason to stop."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class UserError(Failure):
    """A mistake in a command, a setting or the data. The message names the cause and the fix."""

    exit_status = 2


class StoreDown(Failure):
    """The store did not answer in time. The same command may succeed later."""

    exit_status = 75


class Crashed(Failure):
    """Another process has failed, for a reason that its own output gives."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the known word nearest to a mistyped one."""
    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=0)
    return f"Did you mean {nearest[0]}?" if nearest else ""


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(64).startswith(b"version https://git-lfs"):
            raise ValueError("is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository")


class Problems(list[str]):
    """The faults found in a source, gathered so that one message reports them all."""

    advice = ""
    """Shown once, below the list."""

    def add(self, where: object, what: str) -> None:
        self.append(f"{where}: {what}")

    @contextmanager
    def at(self, where: object) -> Iterator[None]:
        """Record a failure to read or parse something at `where`, and carry on after the block."""
        try:
            yield
        except UnicodeDecodeError:
            self.add(where, "is not UTF-8 text; save it as UTF-8")
        except (ValueError, OSError) as error:
            self.add(where, str(error))

    def raise_any(self) -> None:
        if not self:
            return
        found = sorted(set(self), key=_in_line_order)
        lines = sorted(_folded(found), key=_in_line_order)
        if len(lines) > MOST_PROBLEMS_SHOWN:
            lines[MOST_PROBLEMS_SHOWN:] = [f"and {len(lines) - MOST_PROBLEMS_SHOWN} more"]
        count = "1 problem" if len(found) == 1 else f"{len(found)} problems"
        raise UserError(f"the input has {count}:\n  " + "\n  ".join(lines) + f"\n{self.advice}".rstrip())


def _in_line_order(problem: str) -> tuple[str, str]:
    """A sort key that puts line 9 before line 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), problem.partition(": ")[0]), problem


def _folded(problems: list[str]) -> Iterator[str]:
    """Problems are of one kind if they differ only in their places, numbers, file names and quoted values."""
    kinds: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for problem in problems:
        what = problem.partition(": ")[2]
        words = re.sub(r"(?<!\w)('[^']*'|\"[^\"]*\")", "0", what).split()
        kind = " ".join(word for word in words if not re.search(r"\d|\.\w", word))
        kinds[kind][what].append(problem)
    for wordings in kinds.values():
        groups = list(wordings.values())
        if len(groups) > MOST_ALIKE_SHOWN:
            groups = [sorted((problem for group in groups for problem in group), key=_in_line_order)]
        for first, *rest in groups:
            if len(rest) < MOST_ALIKE_SHOWN:
                yield from (first, *rest)
            else:
                places = ", ".join(problem.partition(": ")[0] for problem in rest[:3])
                yield f"{first} (and {len(rest)} more like it: {places}, ...)"

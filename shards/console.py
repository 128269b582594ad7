"""Progress and notes, which go to standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from shards.errors import without_secrets

LOG_SECONDS = 30
"""Time between progress lines where standard error is a log and not a terminal."""


def note(message: str) -> None:
    print(f"{without_secrets(message)}\n", end="", file=sys.stderr, flush=True)  # one write, as threads share it


@contextmanager
def progress(title: str, total: int | None, *, start: int = 0, show: bool = True) -> Iterator[Callable[..., None]]:
    """Show a progress bar, or in a log a line now and then. Yields `advance(count=1, detail="")`."""
    if show and sys.stderr.isatty():
        yield from _bar(title, total, start)
        return
    done = start
    started = logged = time.monotonic()

    def advance(count: int = 1, detail: str = "") -> None:
        nonlocal done, logged
        done += count
        if show and time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            remaining = ""
            if total and done > start:
                seconds = (logged - started) * max(total - done, 0) / (done - start)
                remaining = f" ({timedelta(seconds=round(seconds))} remaining)"
            note(f"{title} {done}/{total or '?'}{remaining} {detail}".rstrip())

    yield advance


def _bar(title: str, total: int | None, start: int) -> Iterator[Callable[..., None]]:
    from rich.console import Console  # which is slow to import
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    name, details = TextColumn(title, markup=False), TextColumn("{task.description}", markup=False)
    columns = name, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), details
    with Progress(*columns, console=Console(stderr=True, soft_wrap=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("", total=total, completed=start)
        yield lambda count=1, detail="": bar.update(task, advance=count, description=detail)

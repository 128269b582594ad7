"""Turning SIGTERM and Ctrl-C into a stop at the next safe point."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shards.errors import Failure


class Stopped(Failure):
    exit_status = 128 + signal.SIGTERM


class Interrupted(Stopped):
    exit_status = 128 + signal.SIGINT


@contextmanager
def on_sigterm() -> Iterator[Callable[[], None]]:
    """Yields a function that raises Stopped once SIGTERM or Ctrl-C has come. A second Ctrl-C does not wait for it."""
    received: list[int] = []

    def receive(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    def check() -> None:
        if received:
            kind, cause = (Interrupted, "Ctrl-C") if received[0] == signal.SIGINT else (Stopped, "SIGTERM")
            raise kind(f"stopped by {cause}. Run the same command to resume.")

    before = {}
    if threading.current_thread() is threading.main_thread():  # only that one can take signals
        before[signal.SIGTERM] = signal.signal(signal.SIGTERM, receive)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as a script sets it for a job in the background
            before[signal.SIGINT] = signal.signal(signal.SIGINT, receive)
    try:
        yield check
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

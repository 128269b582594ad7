"""Writing to the store while training goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


class Uploader:
    """Runs one job at a time in the background. A job that is still waiting gives way to a newer one."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._jobs: list[Future[None]] = []

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs = [waiting for waiting in self._jobs if not waiting.cancel()]
        self._jobs.append(self._thread.submit(job))

    def check(self) -> None:
        """Raise the error of any job that has failed."""
        while self._jobs and self._jobs[0].done():
            self._jobs.pop(0).result()

    def finish(self) -> None:
        while self._jobs:
            self._jobs.pop(0).result()

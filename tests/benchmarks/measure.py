"""What the benchmarks share."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from tests.support.servers import ROOT, Minio, free_port


class Row(NamedTuple):
    """A line of the table. Each side has the figure of every repeat, and less is better."""

    work: str
    baseline: str
    theirs: list[float]
    ours: list[float]
    note: str = ""

    HEADER = ("Work", "Against", "Baseline", "rsc-dist", "Ratio", "Note")

    def cells(self):
        ratio = f"{np.median(self.theirs) / np.median(self.ours):.2f}" if len(self.theirs) and len(self.ours) else ""
        return [self.work, self.baseline, spread(self.theirs), spread(self.ours), ratio, self.note]


def spread(figures):
    if not len(figures):
        return ""
    low, middle, high = (
        np.format_float_positional(x, 3, fractional=False, trim="-") for x in np.percentile(figures, [0, 50, 100])
    )
    return f"{middle} ({low} to {high})" if len(figures) > 1 else middle


def now():
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_available():
        sys.modules["torch"].cuda.synchronize()
    return time.perf_counter()


def timed(work):
    started = now()
    work()
    return now() - started


def start_rsc(*words, checkout=ROOT, one_core=False, env=None):
    """`rsc ...` of a checkout, in a new process. Its `stderr` is a pipe."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "rsc_dist", *map(str, words)],
        env=os.environ | {"PYTHONPATH": str(checkout)} | (env or {}),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=(lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])) if one_core else None,
    )


def run_rsc(*words, **how):
    """Returns its standard error."""
    process = start_rsc(*words, **how)
    said = process.communicate()[1]
    assert process.returncode == 0, said
    return said


def time_rsc(*words, **how):
    return timed(lambda: run_rsc(*words, **how))


def flags(settings):
    return [f"--{key}={value}" for key, value in settings.items()]


def own_minio(folder):
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="benchmark",
        AWS_SECRET_ACCESS_KEY="benchmark-secret",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}",
    )
    return Minio(folder / "minio", os.environ["AWS_ENDPOINT_URL"])


@contextmanager
def peak_of(read, pause=0.05):
    """Yields a list whose one item is the largest value that `read` has given."""
    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(pause):
            with suppress(psutil.Error):
                peak[0] = max(peak[0], read())

    (thread := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


def disk_used(folder):
    total = 0
    for path in Path(folder).glob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def in_own_process(work, *arguments, env=None):
    """The result, and the peak memory in bytes of that process with its children, shared pages counted once."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(_settle, env or {}).result())
        with peak_of(lambda: sum(p.memory_full_info().pss for p in (process, *process.children())), 1) as peak:
            return pool.submit(work, *arguments).result(), peak[0]


def _settle(env):
    multiprocessing.set_start_method("fork", force=True)  # the baselines' fastest start method
    os.environ.update(env)
    return os.getpid()

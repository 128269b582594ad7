"""The CPU time of a sweep on a busy machine, against that of its runs one by one on a quiet one."""

import os
import resource
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import yaml

from tests.benchmarks.measure import Row, flags, run_rsc


def rows(options):
    seeds, settings = [0] if options.toy else [0, 1, 2], {"train.max_steps": 2 if options.toy else 40}
    data, file = options.folder / "sweep-data", options.folder / "sweep.yaml"
    run_rsc("prepare", "synthetic", data)
    file.write_text(yaml.dump({"recipe": "pcmcl-tiny", "seeds": seeds, "overrides": settings}))
    alone, together = [], []
    for number in range(options.repeats):
        out = options.folder / f"sweep-{number}"
        train = "train", "--recipe", "pcmcl-tiny", "--data", data, *flags(settings)
        alone.append(sum(cpu_seconds(*train, "--seed", seed, "--out", f"{out}-{seed}") for seed in seeds))
        with busy_cores():
            together.append(cpu_seconds("sweep", "run", file, "--data", data, "--out", out))
    work = f"A sweep of {len(seeds)} runs of {settings['train.max_steps']} steps on a busy machine, s of CPU"
    yield Row(work, "its runs alone", alone, together)


def cpu_seconds(*words):
    """Of the command and all the processes that it waits for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run_rsc(*words)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@contextmanager
def busy_cores():
    """A process that spins, for each core."""
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(spinner.kill)
        yield

"""Running the product as its users do."""

import io
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from rsc_dist.cli import main
from tests.support.servers import ROOT, free_port

BIN = Path(sys.executable).parent


class Said(NamedTuple):
    out: str
    err: str


def rsc(*words, status=0):
    """`rsc ...` in this process, which saves importing torch again."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        found = main([str(word) for word in words])
    assert found == status, err.getvalue()
    return Said(out.getvalue(), err.getvalue())


def refused(*words):
    """The message with which `rsc ...` reports a user's mistake."""
    return rsc(*words, status=2).err


class Process:
    """A command in a process group of its own. Leaving the block ends it and all that it started."""

    def __init__(self, *words, env=None):
        """A None in `env` unsets a variable."""
        env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (env or {})
        self.log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.child = subprocess.Popen(
            [str(word) for word in words],
            cwd=ROOT,
            env={name: value for name, value in env.items() if value is not None},
            stdout=self.log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self.log.close()

    @property
    def output(self):
        return os.pread(self.log.fileno(), 10**7, 0).decode()

    def running(self):
        assert self.child.poll() is None, self.output
        return True

    def descendants(self, recursive=True):
        return psutil.Process(self.child.pid).children(recursive)

    def terminate(self):
        os.killpg(self.child.pid, signal.SIGTERM)

    def kill(self):
        if self.child.poll() is None:
            for process in [psutil.Process(self.child.pid), *self.descendants()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.child.wait()

    def finish(self, status=0, seconds=300):
        """Its output, once it has ended with `status`."""
        try:
            assert self.child.wait(seconds) == status, self.output
        finally:
            self.kill()
        return self.output


def rsc_process(*words, env=None):
    return Process(BIN / "rsc", *words, env=env)


def launch(config, *words, ranks=2, launcher=(), within=(), env=None):
    """`accelerate launch` with a config of launch/, on the CPU. `within` is a command that runs it."""
    options = ["--config_file", f"launch/{config}.yaml", "--num_processes", ranks, *launcher]
    if config.startswith("zero"):
        options += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    env = {"DS_ACCELERATOR": "cpu"} | (env or {})
    return Process(*within, BIN / "accelerate", "launch", *options, "rsc_dist/train.py", *words, env=env)

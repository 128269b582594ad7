"""Real servers for the tests, on loopback."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def program(name):
    """A program that `make test` installed, or one on the PATH."""
    found = shutil.which(name, path=f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}")
    return found or pytest.skip(f"{name} is not installed; `make test` gets it with micromamba, mamba or conda")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(pause)
    return found


class Minio:
    """Its user is the one that the AWS_* variables name."""

    def __init__(self, folder, endpoint):
        self.folder, self.endpoint = Path(folder), endpoint

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        environment = os.environ | {
            "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        address = self.endpoint.removeprefix("http://")
        command = [program("minio"), "server", self.folder / "objects", "--address", address]
        self.process = subprocess.Popen(
            [*command, "--certs-dir", self.folder / "certs"],
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(self._ready, 60, 0.1)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _ready(self):
        try:
            with urllib.request.urlopen(f"{self.endpoint}/minio/health/cluster", timeout=2):
                return True
        except OSError:
            return False

"""Running the checks, and a report of them that says nothing of the user, the host or their files."""

import getpass
import platform
import re
import socket
import subprocess
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil
import torch

from rsc_dist.checks import cuda_graph
from rsc_dist.checks.bench import Bench, Skipped
from rsc_dist.checks.resume import check_ranks, check_resume
from rsc_dist.checks.steps import check_recipe
from rsc_dist.engine import hardware
from rsc_dist.engine.stop import Interrupted
from rsc_dist.settings import recipe
from rsc_dist.stream.machine import usable_cores
from shards.errors import Failure, without_secrets

FORMAT = 1
Check = Callable[[Bench], dict[str, Any]]


def all_checks() -> dict[str, Check]:
    """By name. Those that may hang come early, where their time limit still fits in the whole one."""
    checks: dict[str, Check] = {"resume": check_resume, "ddp": partial(check_ranks, zero_stage=None)}
    checks |= {f"zero{stage}": partial(check_ranks, zero_stage=stage) for stage in (1, 2)}
    checks |= {name: partial(check_recipe, name=name) for name in recipe.shipped()}
    # These come last, since a failed capture can leave CUDA unusable in this process.
    return checks | {f"{name}-graph": partial(cuda_graph.check_cuda_graph, name=name) for name in cuda_graph.RECIPES}


def outcome(check: Check, bench: Bench) -> dict[str, Any]:
    """Its `state` is passed, skipped or failed."""
    started = time.monotonic()
    try:
        found = {"state": "passed", "measured": check(bench)}
    except Interrupted:
        raise
    except Skipped as reason:
        found = {"state": "skipped", "reason": str(reason)}
    except Exception as error:
        found = failure(error)
    return found | {"seconds": round(time.monotonic() - started, 1)}


def failure(error: Exception) -> dict[str, Any]:
    if isinstance(error, Failure):
        return {"state": "failed", "reason": anonymous(str(error))}
    frames = [f"{Path(one.filename).name}:{one.lineno} {one.name}" for one in traceback.extract_tb(error.__traceback__)]
    return {"state": "failed", "reason": anonymous(f"{type(error).__name__}: {error}"), "traceback": frames}


def anonymous(text: str) -> str:
    """Without URLs, paths, addresses, or the names of the host and the user."""
    text = re.sub(r"\w+://\S+", "URL", without_secrets(text))
    text = re.sub(r"""(['"])[~.]*/[^'"\n]*\1|(?<![\w/])[~.]*/[^\s'",:)]+""", "PATH", text)
    text = re.sub(r"\b\d{1,3}(\.\d{1,3}){3}\b|\[[\da-f]*:[\da-f]*:[\da-f:.]*\]", "ADDRESS", text)
    text = re.sub(rf"\b{re.escape(socket.gethostname().partition('.')[0])}(\.[\w-]+)*\b", "HOST", text)
    with suppress(KeyError, OSError):  # a container's user may have no name
        text = re.sub(rf"\b{re.escape(getpass.getuser())}\b", "USER", text)
    return text[:2000]


def machine() -> dict[str, Any]:
    """Asks nothing of CUDA, which may be what is broken."""
    versions = hardware.versions() | {"cuda": str(torch.version.cuda)}
    with suppress(PackageNotFoundError):
        versions["deepspeed"] = version("deepspeed")
    gpus = []
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=name,memory.total,compute_cap,driver_version", "--format=csv,noheader"]
        gpus = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout.splitlines()
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "gpus": gpus,
        "visible_gpus": torch.cuda.device_count(),
        "versions": versions,
    }

"""A whole run that is stopped and then resumed, in one process or on several ranks, against an unbroken one."""

import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from accelerate.utils.other import get_free_port

from rsc_dist.checks.bench import Bench, CheckFailed, Skipped, expect
from rsc_dist.engine.run import train
from rsc_dist.engine.stop import Interrupted, Stopped
from rsc_dist.methods.objective import Objective, Setup, Step
from rsc_dist.runs.folder import RESULT, RunFolder
from rsc_dist.settings import recipe
from rsc_dist.settings.config import Config
from shards import store

STEPS, STOP_AFTER = 7, 4
ALONE_TOLERANCE, RANKS_TOLERANCE = 0.02, 0.15
"""Of a step's loss, as a fraction. Each rank draws its own dropout."""
LAUNCH_SECONDS = 120


class Stop(Objective):
    """While it is armed, it sends this process SIGTERM during the step STOP_AFTER."""

    is_armed = False

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.steps = 0

    def forward(self, step: Step) -> dict[str, torch.Tensor]:
        self.steps += 1
        if self.is_armed and self.steps == STOP_AFTER:
            signal.raise_signal(signal.SIGTERM)
        return {}


def check_resume(bench: Bench) -> dict[str, Any]:
    config = _copy_of_stopped(bench, "resumed")
    train(config, bench.world)
    return _compare(bench, config, ALONE_TOLERANCE)


def check_ranks(bench: Bench, zero_stage: int | None) -> dict[str, Any]:
    """Under DDP, or under that stage of ZeRO. As many GPUs take part as divide the batch."""
    ranks = max(count for count in (1, 2, 4, 8) if count <= torch.cuda.device_count()) if bench.on_gpu else 2
    if zero_stage and not importlib.util.find_spec("deepspeed"):
        raise Skipped("DeepSpeed is not installed.")
    if not zero_stage and ranks == 1:
        raise Skipped("there is one GPU.")
    backend = f"zero{zero_stage}" if zero_stage else "ddp"
    config = _copy_of_stopped(bench, backend)
    _launch(bench, config, ranks, zero_stage)
    result = RunFolder(str(config.out)).read(RESULT)
    found = result["world_size"], result["backend"]
    expect(found == (ranks, backend), f"it ran with a world size of {found[0]} and the back end {found[1]}.")
    return {"ranks": ranks} | _compare(bench, config, RANKS_TOLERANCE)


def _config(bench: Bench, out: str) -> Config:
    settings = {
        "out": str(bench.folder / out),
        "objectives.stop.class": f"{__name__}.Stop",
        "train.max_steps": STEPS,
        "train.batch_size": 8,
        "train.log_every": 1,
        "stream.workers": 1,
    }
    return bench.config("best-small" if bench.on_gpu else "best-tiny", settings)


@cache
def _stopped_run(bench: Bench) -> Config:
    config, Stop.is_armed = _config(bench, "stopped"), True
    try:
        train(config, bench.world)
    except Interrupted:
        raise
    except Stopped:
        return config
    finally:
        Stop.is_armed = False
    raise CheckFailed("SIGTERM did not stop the run.")


def _copy_of_stopped(bench: Bench, name: str) -> Config:
    stopped = _stopped_run(bench)
    return replace(stopped, out=str(shutil.copytree(str(stopped.out), bench.folder / name)))


def _launch(bench: Bench, config: Config, ranks: int, zero_stage: int | None) -> None:
    """With a config of its own, since the user's default one might say anything."""
    launcher: dict[str, Any] = {
        "compute_environment": "LOCAL_MACHINE",
        "distributed_type": "DEEPSPEED" if zero_stage else "MULTI_GPU",
        "num_processes": ranks,
        "main_process_ip": "127.0.0.1",
        "main_process_port": get_free_port(),
    }
    if zero_stage:
        launcher["deepspeed_config"] = {"zero_stage": zero_stage, "deepspeed_multinode_launcher": "standard"}
    launcher_file, recipe_file, log = (bench.folder / name for name in ("launcher.json", "recipe.yaml", "launch.log"))
    store.write_json(str(launcher_file), launcher)
    recipe_file.write_text(recipe.dump(config))
    command = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", str(launcher_file)]
    command += ["-m", "rsc_dist.train", "--recipe", str(recipe_file)]
    environment = os.environ | {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "5"}
    environment |= {} if bench.on_gpu else {"DS_ACCELERATOR": "cpu"}
    with log.open("wb") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as process:
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(LAUNCH_SECONDS if bench.on_gpu else None)
            status = process.poll()
        finally:
            process.terminate()  # the launcher then ends its ranks
    outcome = f"hung for {LAUNCH_SECONDS} s" if status is None else f"ended with status {status}"
    expect(status == 0, "\n".join([f"the launch {outcome}.", *_errors(log.read_text(errors="replace"))]))


def _errors(log: str) -> list[str]:
    """The first messages, and the end of rank 0's traceback."""
    messages = dict.fromkeys(re.findall(r"(?:\w+Error|rsc): .+", log))
    frames = re.findall(r'\[rank0\]: +File ".*/(.+)", line (\d+), in (\w+)', log)
    return [*list(messages)[:5], *(f"{file}:{line} {function}" for file, line, function in frames[-8:])]


def _compare(bench: Bench, resumed: Config, tolerance: float) -> dict[str, Any]:
    unbroken = _config(bench, "unbroken")
    train(unbroken, bench.world)  # which finds it done after the first time
    before, after = _log(_stopped_run(bench)), _log(resumed)
    expect(len(before) == STOP_AFTER and after[:STOP_AFTER] == before, "the run did not resume from its checkpoint.")
    found, expected = (np.array([line["loss"] for line in log]) for log in (after, _log(unbroken)))
    difference = float(np.abs(found / expected - 1).max())
    expect(difference < tolerance, f"its losses differ from an unbroken run's by {difference:.1%}.")
    return {"difference from an unbroken run": float(f"{difference:.2g}")}


def _log(config: Config) -> list[dict[str, Any]]:
    """A line a step. It has timings, so a step that was taken again does not give an equal line."""
    return [line for line in RunFolder(str(config.out)).history() if "loss" in line]

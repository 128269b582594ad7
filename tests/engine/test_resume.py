"""Stopping and resuming within one process, at steps that an objective chooses."""

import gc
import signal
import threading
import tracemalloc
import weakref
from pathlib import Path

import pytest
import torch

from rsc_dist.engine import checkpoints, hardware, run
from rsc_dist.engine.checkpoints import Checkpoint, Progress
from rsc_dist.engine.optimiser import AdamState
from rsc_dist.engine.world import World
from shards import store
from tests.support import runs
from tests.support.commands import rsc
from tests.support.servers import wait_for


def job(data, out, *more, signals=(), step=4):
    short = "--train.max_steps", 6, "--train.log_every", 1, "--score.test", "false", "--stream.workers", 0
    stop = {"class": "tests.support.objectives.Signals", "step": step, "names": list(signals)}
    stop = [f"--objectives.stop.{key}={value}" for key, value in stop.items()] if signals else []
    return "train", "--recipe", "bts-card-tiny", "--data", data, "--out", out, *short, *stop, *more


def status(out):
    found = store.read_json(f"{out}/status.json")
    return found["state"], found.get("exit_status")


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_writes_a_checkpoint_and_the_run_goes_on_unharmed(data, tmp_path):
    words = job(data, tmp_path / "run", signals=["SIGINT"])
    assert "stopped by Ctrl-C" in rsc(*words, status=130).err
    assert runs.checkpoint_step(tmp_path / "run") == 4 and status(tmp_path / "run") == ("stopped", 130)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert "Resuming after step 4 " in rsc(*words).err
    rsc(*job(data, tmp_path / "unbroken"))
    assert runs.final_state(tmp_path / "run") == runs.final_state(tmp_path / "unbroken")


def test_a_second_ctrl_c_does_not_wait_for_a_checkpoint(data, tmp_path):
    rsc(*job(data, tmp_path, signals=["SIGINT", "SIGINT"], step=1), status=130)
    assert runs.checkpoint_step(tmp_path) == 0 and status(tmp_path) == ("stopped", 130)


def test_a_sigterm_for_the_workers_too_still_gives_a_checkpoint(data, tmp_path):
    """`accelerate launch` sends one to every descendant of a single process, on Ctrl-C as well."""
    rsc(*job(data, tmp_path, "--stream.workers", 1, "--objectives.stop.workers=true", signals=["SIGTERM"]), status=143)
    assert runs.checkpoint_step(tmp_path) == 4


def test_the_result_names_the_machines_that_trained_and_auto_keeps_its_precision(data, tmp_path, monkeypatch):
    def on(machine, has_bf16):
        monkeypatch.setattr(hardware, "describe", lambda device: machine)
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)

    words = job(data, tmp_path, signals=["SIGTERM"], step=5)
    on("first", has_bf16=False)
    rsc(*words, status=143)
    on("second", has_bf16=True)
    said = rsc(*words, "--train.accumulation", 2).err
    assert "Keeping fp32" in said and "single, fp32" in said and "The accumulation was 1 and is now 2" in said
    on("third", has_bf16=True)
    store.remove(checkpoints.latest(f"{tmp_path}/checkpoints"))
    rsc(*words, "--score.test", "true")

    result, keys = runs.result(tmp_path), ("hardware", "first_step", "last_step", "precision", "accumulation")
    assert "test" in result["scores"]
    assert (result["hardware"], result["precision"], result["accumulation"]) == ("second", "fp32", 2)
    assert [[one[key] for key in keys] for one in result["trained_on"]] == [
        ["first", 1, 5, "fp32", 1],
        ["second", 6, 6, "fp32", 2],
    ]


def test_a_checkpoint_is_mapped_and_not_read_into_memory(tmp_path, bucket):
    weights = {"w": torch.arange(8_000_000.0)}
    for folder in (str(tmp_path), bucket):
        checkpoints.save(folder, Checkpoint(Progress(step=1), weights, {}, AdamState(1, {}), None))
        world = World()
        tracemalloc.start()
        found = checkpoints.load_latest(folder, world, audio_width=0).weights["w"]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        files = [line.split()[0] for line in Path("/proc/self/maps").read_text().splitlines() if "/" in line]
        assert any(int(span.split("-")[0], 16) <= found.data_ptr() < int(span.split("-")[1], 16) for span in files)
        assert peak < found.nbytes / 2 and torch.equal(found, weights["w"])


def test_no_thread_frees_the_loader_after_a_run(data, tmp_path, monkeypatch):
    """A daemon thread that frees tensors while Python shuts down aborts the process with status 134."""
    freed_by, make = [], run.Loader

    def watched(*arguments, **options):
        loader = make(*arguments, **options)
        weakref.finalize(loader, lambda: freed_by.append(threading.current_thread()))
        release = threading.Event()
        get = loader._wanted.get

        class Late:
            """Threads that get no time until the command has ended, as on a busy machine."""

            put, get_nowait = loader._wanted.put, loader._wanted.get_nowait

            def get(self):
                return release.wait() and get()

        loader._wanted = Late()
        releases.append(release)
        return loader

    releases = []
    monkeypatch.setattr(run, "Loader", watched)
    rsc(*job(data, tmp_path, "--train.max_steps", 1))
    gc.collect()
    releases[0].set()
    assert wait_for(lambda: freed_by, 20) == [threading.main_thread()]

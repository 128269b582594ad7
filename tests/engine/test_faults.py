"""A run that is cut off ends with the very bits of one that was not, with dropout on.

RSC_FAULTS=full gives the long form: 20 kills, and an outage of 30 s. Both are run on cycles and on whole recordings.
"""

import os
import random
import signal
import time
from functools import cache

import pytest

from rsc_dist.engine import checkpoints
from shards import store
from tests.support import runs
from tests.support.commands import launch, refused, rsc, rsc_process
from tests.support.proxy import Relay
from tests.support.servers import wait_for

FULL = os.environ.get("RSC_FAULTS") == "full"
OUTAGE_SECONDS, STEPS = (30, 400) if FULL else (3, 70)
KILLS = {"cycles": 20, "recordings": 20} if FULL else {"cycles": 3, "recordings": 2}
RECIPES = {
    "cycles": ["--recipe=bts-card-tiny", "--pairs.share=1", "--matching.weight=0.1"],
    "recordings": [
        *("--recipe=best-tiny", "--debias.by=device", "--train.clip_norm=2", "--train.batch_size=4"),
        *("--augment.background=0.4", "--augment.response_db=9", "--augment.mask=0.15", "--augment.speed=0.1"),
    ],
}
"""Both papers' methods at once, and best-small's method with its augmentation."""
STEPS_PER_EPOCH = 17


@pytest.fixture(scope="module")
def remote(minio):
    url = f"s3://faults-{os.getpid()}/data"
    rsc("prepare", "synthetic", url, "--cycles", 345, "--shard-mb", 0.2)
    return url


def job(data, out, every=3, unit="cycles"):
    """From a cache that holds only part of the data."""
    settings = {
        "train.epochs": 100,
        "train.max_steps": STEPS,
        "train.precision": "fp32",
        "train.log_every": 1,
        "train.checkpoint_every": every,
        "stream.window_gb": 0.0004,
        "stream.cache_gb": 0.0013,
    }
    return *RECIPES[unit], "--data", data, "--out", out, *(f"--{k}={v}" for k, v in settings.items())


@pytest.fixture(scope="module")
def unbroken_on(remote, tmp_path_factory):
    @cache
    def run(unit):
        out = tmp_path_factory.mktemp("unbroken")
        rsc("train", *job(remote, out, every=1000, unit=unit), "--stream.cache", out / "cache")
        return out

    return run


@pytest.fixture
def unbroken(unbroken_on):
    return unbroken_on("cycles")


def assert_unharmed(run, unbroken):
    assert runs.final_state(run) == runs.final_state(unbroken)
    assert runs.losses(run) == runs.losses(unbroken)
    assert runs.result(run)["scores"] == runs.result(unbroken)["scores"]
    assert len(store.sizes(f"{run}/checkpoints")) == 1


def past(process, run, step):
    wait_for(lambda: process.running() and runs.checkpoint_step(run) > step)


def is_checkpoint(request):
    return request.startswith("PUT") and "/checkpoints/" in request


@pytest.mark.parametrize("unit", RECIPES)
def test_sigkill_at_random_moments_and_inside_uploads(minio, remote, unbroken_on, bucket, unit):
    rng, reached, words = random.Random(0), [0], job(remote, bucket, unit=unit)
    for kill in range(KILLS[unit]):
        with Relay(minio.endpoint) as relay, rsc_process("train", *words, env=relay.env) as process:
            past(process, bucket, reached[-1])
            time.sleep(rng.uniform(0, 0.4))
            if kill % 3 == 1:
                relay.stall = is_checkpoint
                assert relay.stalled.wait(60)
            assert process.running()
            process.kill()
        reached.append(runs.checkpoint_step(bucket))
    assert f"Resuming after step {reached[-1]} " in rsc("train", *words).err
    assert_unharmed(bucket, unbroken_on(unit))


def test_resuming_at_an_epochs_edge(remote, unbroken, tmp_path):
    with rsc_process("train", *job(remote, tmp_path, every=STEPS_PER_EPOCH)) as process:
        past(process, tmp_path, 0)
    assert f"Resuming after step {STEPS_PER_EPOCH} " in rsc("train", *job(remote, tmp_path)).err
    assert_unharmed(tmp_path, unbroken)


@pytest.mark.parametrize("unit", RECIPES)
def test_the_store_stops_mid_epoch_and_refuses_requests(minio, remote, unbroken_on, bucket, unit):
    with (
        Relay(minio.endpoint) as relay,
        rsc_process("train", *job(remote, bucket, unit=unit), env=relay.env) as process,
    ):
        past(process, bucket, 0)
        minio.stop()
        time.sleep(OUTAGE_SECONDS)
        minio.start()
        relay.refuse = lambda request: len(relay.requests) % 15 == 0
        assert "trying again" in process.finish()
    assert_unharmed(bucket, unbroken_on(unit))


def test_training_goes_on_during_an_upload_and_sigterm_checkpoints(minio, remote, unbroken, bucket):
    with Relay(minio.endpoint) as relay:
        relay.stall = is_checkpoint
        with rsc_process("train", *job(remote, bucket), env=relay.env) as process:
            wait_for(lambda: process.running() and "Epoch 1" in process.output)
            assert relay.stalled.is_set() and runs.checkpoint_step(bucket) == 0
            process.terminate()
            relay.resume.set()
            assert "Traceback" not in process.finish(128 + signal.SIGTERM)
    assert STEPS_PER_EPOCH <= runs.checkpoint_step(bucket) == len(runs.losses(bucket)) < STEPS
    assert store.read_json(f"{bucket}/status.json")["state"] == "stopped"
    rsc("train", *job(remote, bucket))
    assert_unharmed(bucket, unbroken)


def test_a_killed_rank_and_then_sigterm_for_one_rank(remote, bucket, tmp_path):
    launch("multi-gpu", *job(remote, tmp_path)).finish()
    for ending in (signal.SIGKILL, signal.SIGTERM):
        reached = runs.checkpoint_step(bucket)
        with launch("multi-gpu", *job(remote, bucket, every=7)) as process:
            past(process, bucket, reached)
            ranks = [p for p in process.descendants(recursive=False) if p.environ().get("RANK")]
            next(rank for rank in ranks if rank.environ()["RANK"] == "1").send_signal(ending)
            output = process.finish(1, seconds=90)
    assert "stopped by SIGTERM" in output and runs.checkpoint_step(bucket) == len(runs.losses(bucket)) < STEPS
    launch("multi-gpu", *job(remote, bucket)).finish()
    assert_unharmed(bucket, tmp_path)


def test_a_second_launch_takes_over(remote, unbroken, bucket):
    with rsc_process("train", *job(remote, bucket), "--stream.workers", 0, "--stream.cache_gb", 1) as first:
        past(first, bucket, 0)
        first.child.send_signal(signal.SIGSTOP)
        with rsc_process(
            "train", *job(remote, bucket), "--stream.cache", f"{os.environ['XDG_CACHE_HOME']}/b"
        ) as second:
            wait_for(lambda: second.running() and "Resuming" in second.output)
            first.child.send_signal(signal.SIGCONT)
            assert "a later launch has taken over" in first.finish(75)
            second.finish()
    assert_unharmed(bucket, unbroken)


def test_checkpoints_come_by_time_too_and_a_corrupt_one_is_named(data, tmp_path, monkeypatch):
    steps, save = [], checkpoints.save
    monkeypatch.setattr(checkpoints, "save", lambda url, one: steps.append(one.progress.step) or save(url, one))
    words = "train", *job(data, tmp_path, 1000), "--train.max_steps", 6, "--train.checkpoint_minutes", 1e-9
    rsc(*words)
    assert min(steps) < 6 == max(steps)
    (path,) = (tmp_path / "checkpoints").iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    (tmp_path / "result.json").unlink()
    (tmp_path / "model" / "config.json").unlink()
    assert f"{path.name} is corrupt" in refused(*words)

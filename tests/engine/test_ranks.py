"""Real processes, through the configs in launch/."""

import shutil
from pathlib import Path

import pytest
import torch

from shards.dataset import Dataset
from tests.support import runs
from tests.support.commands import launch, rsc
from tests.support.hosts import two_hosts
from tests.support.servers import free_port, wait_for

PLAIN = {
    "pcmcl-tiny": ["--train.lr", 1e-3],
    "bts-card-tiny": ["--train.lr", 1e-3, "--card.dropout", 0],
}


def job(name, data, out, *more):
    """Float32 without dropout, with a clipping that takes effect."""
    short = "--train.max_steps", 20, "--train.log_every", 1, "--train.clip_norm", 0.2, "--train.precision", "fp32"
    return "--recipe", name, "--data", data, "--out", out, "--stream.workers", 0, *short, *PLAIN[name], *more


@pytest.fixture(scope="module")
def alone(data, tmp_path_factory):
    """The run of one rank, by recipe."""
    found = {name: tmp_path_factory.mktemp(name) for name in PLAIN}
    for name, out in found.items():
        rsc("train", *job(name, data, out))
    return found


def assert_like(run, reference, world, backend, tolerance=1e-4):
    result = runs.result(run)
    assert (result["world_size"], result["backend"]) == (world, backend)
    assert runs.losses(run) == pytest.approx(runs.losses(reference), abs=tolerance)
    assert len(runs.losses(run)) == 20
    # Adam hides a gradient that is wrong by a factor, but its moments do not.
    moments = [
        torch.cat([t.flatten() for _, t in sorted(runs.last_checkpoint(r).adam.moments.items())])
        for r in (run, reference)
    ]
    assert (moments[0] - moments[1]).norm() < min(100 * tolerance, 0.3) * moments[1].norm()
    for name in ("validation", "test"):
        keys = [[row["key"] for row in runs.predictions(one, name)] for one in (run, reference)]
        assert keys[0] == keys[1] and len(set(keys[0])) == len(keys[0]) == result["scores"][name]["cycles"]


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize(("config", "backend"), [("multi-gpu", "ddp"), ("zero2", "zero2")])
def test_two_ranks_train_like_one(data, alone, tmp_path, name, config, backend):
    accumulation = 2 if name == "pcmcl-tiny" else 1
    launch(config, *job(name, data, tmp_path, "--train.accumulation", accumulation)).finish()
    assert_like(tmp_path, alone[name], 2, backend)


def test_two_machines_train_like_one(data, alone, tmp_path):
    address = "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()
    words = job("pcmcl-tiny", data, tmp_path)
    first, second = (launch("multi-node", *words, launcher=[*address, "--machine_rank", rank]) for rank in (0, 1))
    with first, second:
        assert "sensitivity" in first.finish() and "sensitivity" not in second.finish()
    assert_like(tmp_path, alone["pcmcl-tiny"], 2, "ddp")


def test_two_machines_find_each_other_though_their_names_mean_loopback(data, alone, tmp_path):
    """The first machine is given a name for itself, which means loopback there, as its host name does on Debian."""
    with two_hosts() as hosts:
        first, second = (
            launch(
                "multi-node",
                *job("bts-card-tiny", data, tmp_path),
                launcher=["--main_process_ip", address, "--machine_rank", rank],
                within=hosts[rank].enter,
                env={"GLOO_SOCKET_IFNAME": None},
            )
            for rank, address in enumerate(["localhost", hosts[0].address])
        )
        with first, second:
            assert "sensitivity" in first.finish() and "sensitivity" not in second.finish()
    assert_like(tmp_path, alone["bts-card-tiny"], 2, "ddp")


def test_three_ranks_score_each_cycle_once(data, alone, tmp_path):
    launch("multi-gpu", *job("pcmcl-tiny", data, tmp_path), ranks=3).finish()
    assert_like(tmp_path, alone["pcmcl-tiny"], 3, "ddp")
    test = [row["key"] for row in Dataset.open(data).index().to_pylist() if row["split"] == "test"]
    found, expected = (runs.predictions(run, "test") for run in (tmp_path, alone["pcmcl-tiny"]))
    assert [row["key"] for row in found] == test
    assert [float(r["wheeze"]) for r in found] == pytest.approx([float(r["wheeze"]) for r in expected], abs=1e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_and_accumulation_on_one_rank(data, alone, tmp_path, precision):
    rsc("train", *job("bts-card-tiny", data, tmp_path, "--train.precision", precision, "--train.accumulation", 3))
    assert_like(tmp_path, alone["bts-card-tiny"], 1, "single", tolerance=0.02)
    assert runs.losses(tmp_path) != pytest.approx(runs.losses(alone["bts-card-tiny"]), abs=1e-6)


@pytest.mark.parametrize(
    ("config", "backend", "precision"),
    [("multi-gpu", "ddp", "fp16"), ("zero1", "zero1", "fp16"), ("zero2", "zero2", "bf16")],
)
def test_half_precision_and_accumulation_on_two_ranks(data, alone, tmp_path, config, backend, precision):
    options = "--train.precision", precision, "--train.accumulation", 2
    launch(config, *job("bts-card-tiny", data, tmp_path, *options)).finish()
    assert_like(tmp_path, alone["bts-card-tiny"], 2, backend, tolerance=0.02)
    assert runs.result(tmp_path)["precision"] == precision


def test_zero_skips_an_overflow_as_one_rank_does_and_has_small_buckets(data, tmp_path):
    faults = "--objectives.overflow.class", "tests.support.objectives.Overflow", "--objectives.overflow.steps", "[2, 3]"
    more = *faults, "--train.precision", "fp16", "--train.max_steps", 6
    rsc("train", *job("bts-card-tiny", data, tmp_path / "alone", *more))
    report = "--objectives.buckets.class", "tests.support.objectives.PrintBuckets"
    output = launch("zero2", *job("bts-card-tiny", data, tmp_path / "zero", *more, *report)).finish()
    found, expected = (runs.last_checkpoint(tmp_path / name) for name in ("zero", "alone"))
    assert (found.adam.updates, found.loss_scale) == (expected.adam.updates, expected.loss_scale)
    assert found.adam.updates == 4 and all(tensor.isfinite().all() for tensor in found.adam.moments.values())
    assert runs.losses(tmp_path / "zero") == pytest.approx(runs.losses(tmp_path / "alone"), abs=0.02)
    assert "buckets of 25000000 and 25000000" in output


def test_a_run_goes_from_one_rank_to_two_of_zero_and_back(data, tmp_path):
    def long(out):
        return job("pcmcl-tiny", data, out, "--train.max_steps", 60, "--train.checkpoint_every", 1)

    rsc("train", *long(tmp_path / "unbroken"))
    run, reached = tmp_path / "moved", 0
    for config, ranks in (("cpu", 1), ("zero2", 2)):
        with launch(config, *long(run), ranks=ranks) as process:
            wait_for(lambda: process.running() and runs.checkpoint_step(run) > reached + 5)  # noqa: B023
            output = process.output
        assert f"{ranks} x cpu" in output and (not reached or f"Resuming after step {reached} " in output)
        reached = runs.checkpoint_step(run)
    assert f"Resuming after step {reached} " in rsc("train", *long(run)).err and reached < 60
    assert runs.losses(run) == pytest.approx(runs.losses(tmp_path / "unbroken"), abs=1e-4)
    used = runs.result(run)["trained_on"]
    assert [(one["world_size"], one["backend"]) for one in used] == [(1, "single"), (2, "zero2"), (1, "single")]
    assert (used[1]["last_step"], used[2]["last_step"]) == (reached, 60)


def test_a_corrupt_shard_stops_all_ranks_with_its_name(data, tmp_path):
    copy = Path(shutil.copytree(data, tmp_path / "data"))
    shard = sorted(copy.glob("test-*.tar"))[-1]  # which only the last rank reads
    shard.write_bytes(bytes(shard.stat().st_size))
    output = launch("multi-gpu", *job("pcmcl-tiny", copy, tmp_path / "run", "--train.max_steps", 2)).finish(1)
    assert f"rsc: {shard} is corrupt" in output and "rsc_dist/engine" not in output
    assert runs.result(tmp_path / "run") is None

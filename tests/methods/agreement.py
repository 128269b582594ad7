"""Whether a run on two ranks is the run on one."""

import pytest

from rsc_dist.runs.folder import RunFolder
from tests.support import runs
from tests.support.commands import launch, rsc

STEPS = 4


def assert_two_ranks_train_like_one(folder, *words):
    """Every term of every step, and every parameter's gradients as Adam has summed them. Returns the terms."""
    words += ("--train.max_steps", STEPS, "--train.log_every", 1, "--train.batch_size", 12, "--train.lr", 1e-4)
    words += ("--train.precision", "fp32", "--stream.workers", 0, "--score.test", "false", "--validation.share", 0)
    one, two = folder / "one", folder / "two"
    rsc("train", *words, "--out", one)
    launch("multi-gpu", *words, "--out", two).finish()
    assert runs.result(two)["world_size"] == 2

    alone, together = ([line["terms"] for line in RunFolder(str(run)).history()] for run in (one, two))
    assert len(alone) == STEPS and together == [pytest.approx(terms, rel=1e-3) for terms in alone]
    expected, found = (runs.last_checkpoint(run).adam.moments for run in (one, two))
    largest = max(moment.norm() for name, moment in expected.items() if name.endswith("/exp_avg"))
    for name in [name for name in expected if name.endswith("/exp_avg")]:
        assert (found[name] - expected[name]).norm() < 1e-2 * expected[name].norm() + 1e-6 * largest, name
    return alone

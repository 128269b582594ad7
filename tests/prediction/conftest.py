import pytest

from shards.corpora import synthetic
from tests.support.commands import rsc


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """The recordings behind the `data` fixture."""
    return synthetic.make(tmp_path_factory.mktemp("recordings"), 345)


@pytest.fixture(scope="session")
def models(trained, data, tmp_path_factory):
    """`trained`, and a run of the whole-recording recipe. Do not change them."""
    run = tmp_path_factory.mktemp("best-tiny")
    rsc("train", "--recipe", "best-tiny", "--data", data, "--out", run, "--train.epochs", 70)  # enough to refuse
    return trained | {"best-tiny": run}

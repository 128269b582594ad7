"""What a release has written still opens. Never remake format-1/.

It is synthetic, from commit 74f8682, and its padded/ and resnet18/ are from commit 37399fc.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from rsc_dist import api
from shards.cycles import LABELS
from tests.stored.made_up import made_up_weights
from tests.support import runs
from tests.support.commands import rsc

RUN = "sweep/runs/tiny-e240ca0f67-seed0"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "stored"))


@pytest.mark.parametrize("run", [RUN, "card", "resnet18"])
def test_a_model_predicts_on_its_shards_as_it_did(run):
    if (shapes := Path(run, "shapes.json")).exists():  # the model's own digest says that these are what it had
        save_file(made_up_weights(json.loads(shapes.read_text())), f"{run}/model/model.safetensors")
    rsc("verify", "data")
    _, scored = api.load_model(run).evaluate("data")
    stored = [[float(row[label]) for label in LABELS] for row in runs.predictions(run, "test")]
    assert np.abs(scored.probabilities - stored).max() < 1e-4


def test_a_sweep_is_found_done_and_is_reported():
    assert "1 of 1 runs are done already" in rsc("sweep", "run", "sweep.yaml", "--data", "data", "--out", "sweep").err
    assert "1 of 1,100.00,0.00,50.00" in Path("sweep/tables/sweep-test-in-distribution.csv").read_text()
    assert "Confusion on test" in Path(rsc("report", RUN).out.strip()).read_text()


def test_a_stopped_run_goes_on_as_the_release_would_have():
    assert "Resuming after step 1 of 5" in rsc("train", "--recipe", "stopped/config.yaml").err
    assert runs.losses("stopped") == pytest.approx([0.764537, 0.709623, 0.549134, 0.470733, 0.506695], abs=1e-4)


def test_a_matching_head_that_was_padded_for_the_prompt_goes_on_as_the_release_would_have():
    """The release gave that head zeros in place of the prompt's 32 features. It now has no columns for them."""
    (checkpoint,) = Path("padded/checkpoints").iterdir()
    assert load_file(checkpoint)["weights/matching.head.weight"].shape == (2, 32 + 64)
    assert "Resuming after step 2 of 5" in rsc("train", "--recipe", "padded/config.yaml").err
    assert runs.losses("padded") == pytest.approx([1.291520, 1.388289, 1.150665, 1.566402, 1.406007], abs=1e-5)

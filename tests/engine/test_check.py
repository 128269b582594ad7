"""`rsc check`, rehearsed on the CPU."""

import getpass
import json
import socket
from pathlib import Path

import pytest

from rsc_dist.checks import cuda_graph, report, steps, weights
from rsc_dist.checks.bench import Bench, CheckFailed
from rsc_dist.engine.optimiser import Optimiser
from rsc_dist.engine.world import World
from rsc_dist.settings import recipe
from tests.support.commands import refused, rsc
from tests.support.weights import BEATS_RELEASED, speechbrain_beats


def check(tmp_path, *more, status=0):
    said = rsc("check", "--rehearse", "--out", tmp_path / "report.json", *more, status=status)
    return said, json.loads((tmp_path / "report.json").read_text())


def test_each_kind_of_weights_trains_and_a_run_resumes(tmp_path):
    names = ["resume", "bts-card", "pafa-beats", "ce-ast", "best-small"]
    said, content = check(tmp_path, "--only", *names)
    assert {name: one["state"] for name, one in content["checks"].items()} == dict.fromkeys(names, "passed")
    assert content["rehearsal"] and content["checks"]["resume"]["measured"]["difference from an unbroken run"] == 0
    assert "ms a step" in said.out and "/" not in json.dumps(content)


def test_every_recipe_has_random_weights():
    for name in recipe.shipped():
        for section in recipe.load(name).encoders.values():
            assert not section.weights or section.backbone in weights._WRITERS, name
            assert section.backbone not in ("bert", "sentence") or section.weights in weights.BERTS, name


def test_the_random_beats_has_the_released_settings():
    assert weights.BEATS.items() <= vars(speechbrain_beats().BEATsConfig(BEATS_RELEASED)).items()


def test_a_failure_is_reported_without_private_details_and_the_rest_goes_on(tmp_path, monkeypatch):
    private = [str(Path.home() / "Jane Doe.wav"), "/srv/ward-7/a.wav", "s3://key:secret@lungs/x", "10.1.2.3"]
    private += [f"{socket.gethostname()}.clinic.example", getpass.getuser()]
    differences = iter([RuntimeError(f"CUDA error at {private[0]!r} and {' and '.join(private[1:])}"), 0.2, 0.0])

    def difference(model):
        if isinstance(found := next(differences), Exception):
            raise found
        return found

    monkeypatch.setattr(steps, "_difference_from_cpu", difference)
    said, content = check(tmp_path, "--only", "pcmcl-tiny", "bts-card-tiny", "best-tiny", status=1)
    crashed, wrong, right = content["checks"].values()
    assert crashed["reason"] == "RuntimeError: CUDA error at PATH and PATH and URL and ADDRESS and HOST and USER"
    assert crashed["traceback"][-1].startswith("test_check.py:") and "/" not in json.dumps(content)
    assert "differ from the CPU's by 0.2" in wrong["reason"] and right["state"] == "passed"
    assert "these checks failed: pcmcl-tiny, bts-card-tiny." in said.err


def test_no_gpu_and_no_time_are_not_taken_for_a_pass(tmp_path):
    assert "sees no GPU" in refused("check", "--out", tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["checks"]["gpu"]["state"] == "failed"
    said, content = check(tmp_path, "--minutes", 0, "--only", "ddp", status=1)
    assert content["checks"] == {"ddp": {"state": "not run"}} and "--only ddp" in said.err


def test_the_graph_check_fails_if_steps_after_the_warm_up_have_no_gradients(tmp_path, monkeypatch):
    bench = Bench(tmp_path, World())
    eager = cuda_graph._run_steps(bench, "bts-card-tiny", cuda_graph=False)
    repeated = cuda_graph._run_steps(bench, "bts-card-tiny", cuda_graph=False)
    assert cuda_graph.compare_steps(eager, repeated)["gradient difference"] == 0

    update = Optimiser._update

    def update_once(self):
        monkeypatch.setattr(Optimiser, "_update", lambda self: self.adam.zero_grad())
        return update(self)

    monkeypatch.setattr(Optimiser, "_update", update_once)
    stale = cuda_graph._run_steps(bench, "bts-card-tiny", cuda_graph=False)
    with pytest.raises(CheckFailed, match="its gradients differ"):
        cuda_graph.compare_steps(eager, stale._replace(losses=eager.losses))


@pytest.mark.slow
def test_the_whole_rehearsal(tmp_path):
    _, content = check(tmp_path, "--minutes", 60)
    expected = {name: "skipped" if name.endswith("-graph") else "passed" for name in report.all_checks()}
    assert {name: result["state"] for name, result in content["checks"].items()} == expected

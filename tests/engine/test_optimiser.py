"""Learning rates, fp16's loss scale and compiling."""

import math

import pytest
import torch

from rsc_dist.engine.optimiser import Optimiser
from rsc_dist.engine.precision import LossScale
from rsc_dist.engine.start import initial_model
from rsc_dist.engine.world import World
from rsc_dist.runs.folder import RunFolder
from rsc_dist.settings import recipe
from rsc_dist.stream.data import batch_maker, open_data
from rsc_dist.stream.loader import Loader
from tests.support import runs
from tests.support.commands import refused, rsc


def start(data, name, precision, overrides):
    """A model, its optimiser and a batch."""
    config = recipe.load(name, {"data": [data], "stream.workers": 0, "train.weight_decay": 0, **overrides})
    world, opened = World(), open_data(config)
    model, _ = initial_model(config, opened, world)
    with Loader(batch_maker(config, opened, model.inputs, model.values), config.stream, opened.plan) as loader:
        (batch,) = loader.training(range(1))
    return model.net, Optimiser(model.net, config.train, world, precision), batch


def largest_changes(net, optimiser, batch, lr):
    before = {name: parameter.detach().clone() for name, parameter in net.named_parameters()}
    optimiser.step(batch, lr)
    return {name: float((parameter.detach() - before[name]).abs().max()) for name, parameter in net.named_parameters()}


def job(data, out, *more):
    short = "--train.log_every", 1, "--score.test", "false", "--stream.workers", 0, "--train.precision", "fp32"
    return "train", "--recipe", "pcmcl-tiny", "--data", data, "--out", out, *short, *more


def test_each_part_learns_at_its_own_rate(data):
    """Adam's first step moves a weight by its learning rate, whatever the size of its gradient."""
    scales = {"train.text_lr_scale": 0.25, "train.head_lr_scale": 7, "pairs.share": 1, "matching.weight": 0.1}
    net, optimiser, batch = start(data, "bts-card-tiny", "fp32", scales)
    changes = largest_changes(net, optimiser, batch, lr=1e-3)
    expected = {
        "encoders.audio.": 1,
        "encoders.text.": 0.25,
        "encoders.direct.": 0.25,
        "method.head.": 7 * net.method.head_lr_scale,
        "method.direct_head.": 1,
        "objectives.matching.": 1,
    }
    found = {part: max(change for name, change in changes.items() if name.startswith(part)) for part in expected}
    assert found == pytest.approx({part: scale * 1e-3 for part, scale in expected.items()}, rel=0.01)


def test_the_quality_networks_backbone_learns_at_the_backbones_rate(data):
    changes = largest_changes(*start(data, "best-tiny", "fp32", {"train.head_lr_scale": 7}), lr=1e-3)
    expected = {"method.quality.encoder.": 1, "method.quality.head.": 7, "method.gru.": 7, "method.head.": 7}
    found = {part: max(change for name, change in changes.items() if name.startswith(part)) for part in expected}
    assert found == pytest.approx({part: scale * 1e-3 for part, scale in expected.items()}, rel=0.01)


def test_the_rate_rises_through_the_warm_up_and_adam_gets_it(data, tmp_path, monkeypatch):
    used, step = [], torch.optim.AdamW.step
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda adam: used.append(adam.param_groups[0]["lr"]) or step(adam))
    rsc(*job(data, tmp_path, "--train.lr", 0.01, "--train.warmup_steps", 3, "--train.max_steps", 6))
    cosine = [1e-5 + (0.01 - 1e-5) * math.cos(math.pi * at / 12) ** 2 for at in range(6)]
    expected = [rate * part for rate, part in zip(cosine, [0.25, 0.5, 0.75, 1, 1, 1], strict=True)]
    assert used == pytest.approx(expected)
    assert [line["lr"] for line in RunFolder(str(tmp_path)).history() if "lr" in line] == pytest.approx(expected)


def test_an_overflow_changes_nothing_and_a_lower_scale_recovers(data):
    """A gradient of 100 fits in fp16 once the scale is down to 512."""
    overflow = {"objectives.big.class": "tests.support.objectives.Overflow", "objectives.big.steps": [1, 2, 3, 4]}
    net, optimiser, batch = start(data, "bts-card-tiny", "fp16", overflow | {"train.batch_size": 4})
    for scale in (2048, 1024, 512):
        assert not any(largest_changes(net, optimiser, batch, lr=1e-3).values())
        assert optimiser.scale == LossScale(scale, good_steps=0)
    state = optimiser.state()
    assert state.updates == 0 and not any(moment.any() for moment in state.moments.values())
    changes = largest_changes(net, optimiser, batch, lr=1e-3).values()
    assert max(changes) > 0 and all(map(math.isfinite, changes))
    assert optimiser.scale == LossScale(512, good_steps=1) and optimiser.state().updates == 1


def test_the_scale_grows_after_many_good_steps():
    scale = LossScale(512)
    for _ in range(1999):
        scale.update(overflow=False)
    assert scale.value == 512
    scale.update(overflow=False)
    assert scale.value == 1024


def test_a_resumed_run_keeps_its_loss_scale(data, tmp_path):
    objectives = {
        "big": {"class": "tests.support.objectives.Overflow", "steps": [2]},
        "stop": {"class": "tests.support.objectives.Signals", "step": 2, "names": ["SIGTERM"]},
    }
    words = [f"--objectives.{name}.{key}={value}" for name, one in objectives.items() for key, value in one.items()]
    words = job(data, tmp_path, *words, "--train.precision", "fp16", "--train.max_steps", 3, "--train.batch_size", 2)
    rsc(*words, status=143)
    rsc(*words)
    last = runs.last_checkpoint(tmp_path)
    assert (last.adam.updates, last.loss_scale) == (2, {"value": 2048, "good_steps": 1})


def test_only_train_compile_compiles_and_the_run_is_the_same(data, tmp_path, monkeypatch):
    """The graphs are run as they were traced. The slow test below generates code for them."""
    graphs, short = [], ("--train.max_steps", 2)
    with torch.compiler.set_stance(force_backend=lambda graph, inputs: graphs.append(graph) or graph.forward):
        rsc(*job(data, tmp_path / "eager", *short))
        assert not graphs
        rsc(*job(data, tmp_path / "compiled", *short, "--train.compile", "true"))
    assert graphs and runs.result(tmp_path / "compiled")["compile"]
    assert runs.losses(tmp_path / "compiled") == pytest.approx(runs.losses(tmp_path / "eager"), abs=1e-5)
    assert (
        runs.last_checkpoint(tmp_path / "compiled").weights.keys()
        == runs.last_checkpoint(tmp_path / "eager").weights.keys()
    )
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "needs no-such-compiler" in refused(*job(data, tmp_path / "none", *short, "--train.compile", "true"))


@pytest.mark.slow
def test_generated_code_trains_like_eager_code(data, tmp_path):
    torch.compiler.reset()
    for compiled in ("false", "true"):
        rsc(*job(data, tmp_path / compiled, "--train.max_steps", 4, "--train.compile", compiled))
    assert runs.losses(tmp_path / "true") == pytest.approx(runs.losses(tmp_path / "false"), abs=1e-3)

"""Users' own objectives and backbones: those of examples/, copied to a folder outside the repository."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from rsc_dist import api
from tests.methods.agreement import assert_two_ranks_train_like_one
from tests.support import corpora, runs
from tests.support.commands import refused, rsc
from tests.support.servers import ROOT

BACKBONE = "mine.dilated.Dilated"
SHORT = "--train.max_steps", 2, "--train.batch_size", 4, "--stream.workers", 0, "--validation.share", 0
ODD = """
from torch import nn
from rsc_dist.api import Objective
from mine.dilated import Dilated

class Doubled(Objective):
    def __init__(self, setup, name: str = "main"):
        super().__init__()
        self.name = name

    def forward(self, step):
        return {self.name: 2 * nn.functional.cross_entropy(step.logits, step.target)}

class Unweighted(Doubled):
    def forward(self, step):
        return {"each": step.logits[:, 0]}

class Spare(Dilated):
    def __init__(self, config, architecture):
        super().__init__(config, architecture)
        self.spare = nn.Linear(1, 1)

class Open(Dilated):
    def __init__(self, config, architecture, kind: type[nn.Module] = nn.GELU, sizes: list[int] | None = None, more=0):
        super().__init__(config, architecture, *sizes)

class Bare(Dilated):
    def encode(self, spectrograms):
        return super().encode(spectrograms).pooled
"""


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] == "mine"]:
        del sys.modules[name]


@pytest.fixture
def train(data, tmp_path, monkeypatch):
    """The words of a short run, in a working directory with the package `mine`."""
    shutil.copytree(ROOT / "examples", tmp_path / "mine")
    (tmp_path / "mine/__init__.py").touch()
    (tmp_path / "mine/odd.py").write_text(ODD)
    (tmp_path / "mine.yaml").write_text((ROOT / "examples/recipe.yaml").read_text().replace("examples.", "mine."))
    corpora.write_noise(tmp_path / "new.wav")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield "train", "--recipe", "mine.yaml", "--data", data, "--out", "run", *SHORT
    forget()


def test_the_manual_shows_the_examples_as_they_are():
    manual = (ROOT / "docs/extending.md").read_text()
    assert all((ROOT / "examples" / name).read_text() in manual for name in ("supcon.py", "dilated.py", "recipe.yaml"))


def test_the_examples_train_on_two_ranks_as_on_one(data, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    found = assert_two_ranks_train_like_one(tmp_path, "--recipe", "examples/recipe.yaml", "--data", data)
    assert all(terms.keys() == {"main", "supcon"} and terms["supcon"] > 0 for terms in found)


def test_arguments_reach_the_classes_and_the_saved_model(train):
    rsc(*train, "--audio.args.layers", 1, "--objectives.supcon.weight", 0)
    encoder = api.load_model("run", backbone=BACKBONE).models[0].net.audio_encoder
    assert (encoder.width, len(encoder.net)) == (32, 4)
    assert runs.last_checkpoint("run").progress.history[0]["terms"]["supcon"] == 0


@pytest.mark.parametrize("path", ["mine.supcon.SupCon", BACKBONE])
def test_the_source_is_part_of_a_runs_identity(train, path):
    rsc(*train)
    assert "Found the run finished" in rsc(*train).err
    file = Path(*path.split(".")[:2]).with_suffix(".py")
    file.write_text(file.read_text().replace("64", "48"))
    assert f"holds another run: the source of {path} was" in refused(*train)


def test_nothing_that_reads_a_run_imports_the_classes_that_it_names(train, data):
    rsc(*train)
    rsc(*train, "--out", "plain", "--audio.backbone", "tiny", "--audio.args.width", "null")
    forget()
    uses = {"predict": ("--audio", "new.wav"), "evaluate": ("--data", data, "--stream.workers", 0)}
    for command, words in uses.items():
        assert f"give --audio.backbone {BACKBONE}" in refused(command, "run", *words)
        assert "never decides" in refused(command, "run", *words, "--audio.backbone", "mine.odd.Spare")
        rsc(command, "plain", *words)
    with pytest.raises(api.UserError, match="never decides"):
        api.load_model("run")
    again = "train", "--recipe", "pcmcl-tiny", "--data", data, "--out", "again", *SHORT
    assert "never decides" in refused(*again, "--init", "run")
    assert (
        "mine.supcon.SupCon" in Path("run/config.yaml").read_text() and Path(rsc("report", "run").out.strip()).exists()
    )
    assert "mine" not in sys.modules

    assert "new.wav" in rsc("predict", "run", "--audio", "new.wav", "--audio.backbone", BACKBONE).out
    assert "mine.dilated" in sys.modules and "mine.supcon" not in sys.modules


def test_a_stored_argument_cannot_name_a_class_to_import(train):
    rsc(*train, "--audio.backbone", "mine.odd.Open", "--audio.args.width", "null", "--audio.args.sizes", "[8, 1]")
    forget()
    file = Path("run/model/config.json")
    description = json.loads(file.read_text())
    for arguments in ({"kind": "mine.supcon.SupCon"}, {"more": {"class_path": "mine.supcon.SupCon"}}):
        description["settings"]["audio.args"] = arguments
        file.write_text(json.dumps(description))
        with pytest.raises(api.UserError, match="annotated as a number"):
            api.load_model("run", backbone="mine.odd.Open")
    assert "mine.supcon" not in sys.modules


def test_a_term_named_main_replaces_the_methods(train):
    train += ("--objectives.supcon", "null", "--train.max_steps", 1, "--train.precision", "fp32")
    rsc(*train)
    rsc(*train, "--out", "doubled", "--objectives.doubled.class", "mine.odd.Doubled")
    assert runs.losses("doubled") == pytest.approx(2 * np.array(runs.losses("run")))


def test_a_backbones_unused_parameters_are_not_trained(train):
    rsc(*train, "--audio.backbone", "mine.odd.Spare", "--audio.args.width", "null")
    last = runs.last_checkpoint("run")
    assert "encoders.audio.spare.bias" in last.weights and not any("spare" in name for name in last.adam.moments)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--objectives.supcon.class", "yours.SupCon"], "there is no module yours"),
        (["--objectives.supcon.class", "mine.supcon.Absent"], "cannot import mine.supcon.Absent"),
        (["--objectives.supcon.class", BACKBONE], "must be a subclass of api.Objective"),
        (["--objectives.other.weight", 1], "objectives.other needs a class"),
        (["--objectives.supcon.weight", "heavy"], "weight"),
        (["--objectives.supcon.wieght", 1], "wieght"),
        (["--audio.args.width", 1.5], "width"),
        (["--train.accumulation", 2], "accumulation must be 1"),
        (["--audio.backbone", "mine.odd.Bare"], "must return an Encoded"),
        (["--objectives.b.class", "mine.odd.Doubled", "--objectives.b.name", "supcon"], "two objectives have a term"),
        (["--objectives.b.class", "mine.odd.Unweighted"], "scalar"),
        (["--objectives.b.class", "mine.odd.Doubled", "--objectives.c.class", "mine.odd.Doubled"], "two objectives"),
        (["--objectives.b.class", "mine.odd.Doubled", "--direct.backbone", "tiny"], "no term `main`"),
    ],
)
def test_a_mistake_gets_one_line(train, words, expected):
    assert expected in refused(*train, *words).splitlines()[-1]

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsc_dist.settings import recipe
from rsc_dist.settings.config import Config
from shards.errors import UserError
from tests.support.commands import refused, rsc, rsc_process


@pytest.mark.parametrize("name", recipe.shipped())
def test_a_resolved_recipe_gives_itself_again(name, tmp_path):
    config = recipe.load(name, {"data": ["007", "a: b"], "out": "1e3"})
    (tmp_path / "config.yaml").write_text(recipe.dump(config))
    assert recipe.load(str(tmp_path / "config.yaml")) == config


def test_overrides_win_over_a_file_and_a_file_over_what_it_extends(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: pcmcl-tiny\ntrain: {lr: 1e-4, epochs: 3}\n")
    (tmp_path / "mine.yaml").write_text("\ufeffextends: base.yaml\r\ntrain.epochs: 4\r\nseed: 1\r\n")
    config = recipe.load(str(tmp_path / "mine.yaml"), recipe.overrides(["--seed=2", "--data", "a", "--data", "b"]))
    assert (config.labels, config.train.lr, config.train.epochs, config.seed) == ("three", 1e-4, 4, 2)
    assert config.data == ["a", "b"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--train.epoch", "3"], "Did you mean train.epochs?"),
        (["--trian.batch_size", "3"], "Did you mean train.batch_size?"),
        (["--lr", "3"], "Did you mean train.lr?"),
        (["--recipe", "pcmcl-tinny"], "Did you mean pcmcl-tiny?"),
        (["--audio.backbone", "resnet"], "Did you mean resnet18?"),
        (["--train.epochs", "many"], "train.epochs"),
        (["--train.epochs", "0"], "train.epochs must be above 0"),
        (["--train.lr", "null"], "train.lr"),
        (["--train.lr"], "--train.lr needs a value"),
        (["--train.precision", "fp8"], "bf16"),
        (["--pairs.share", "0"], "patient matching needs pairs"),
        (["--stream.lanes", "5"], "does not divide"),
        ([], "--data"),
    ],
)
def test_a_mistake_gets_one_line(words, expected):
    message = refused("train", "--recipe", "pcmcl-tiny", *words)
    assert expected in message and message.count("\n") == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("train:\n  epocs: 3", "Did you mean train.epochs?"),
        ("train: {lr: 1}\ntrain: {epochs: 2}", "train is given twice, again on line 2"),
        ("train: [", "not valid YAML"),
        ("- 1", "keys and values"),
        ("extends: mine.yaml", "extends itself"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("train: &a {lr: *a}", "aliases"),
    ],
)
def test_a_faulty_file(tmp_path, text, expected):
    (tmp_path / "mine.yaml").write_text(text)
    assert expected in refused("train", "--recipe", tmp_path / "mine.yaml")


@given(st.sampled_from(list(Config().settings())), st.sampled_from(["", "-1", ".nan", ".inf", "[]", "{}", "null", "x"]))
def test_any_value_is_taken_or_refused_with_a_message(key, value):
    try:
        config = recipe.build({key: value})
    except UserError as error:
        assert key.rpartition(".")[2] in str(error) or key.rpartition(".")[0] in str(error)
    else:
        assert config.settings()[key] is not None or Config().settings()[key] is None


def test_help():
    assert "prepare" in rsc("--help").out
    assert "Did you mean train?" in refused("trian")
    output = rsc_process("train", "--help").finish()
    assert "--train.max_steps" in output and "pcmcl-tiny" in output and "CONFIG" not in output

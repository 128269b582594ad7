"""The papers' backbones against transformers and SpeechBrain. Run with -s to see the largest differences."""

import functools
import http.server
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from safetensors.torch import load_file, save_file

from rsc_dist import api
from rsc_dist.engine.optimiser import snapshot
from rsc_dist.models import ast, beats, clap, kaldi
from rsc_dist.models.encoder import Encoded, Tokens, load_pretrained
from rsc_dist.runs import saved
from rsc_dist.settings import recipe
from rsc_dist.stream.clips import make_clip
from shards.audio import Sound
from shards.errors import UserError
from tests.support import runs, weights
from tests.support.commands import rsc

RECIPES = [name for names in weights.RECIPES.values() for name in names]
PROMPTS = ["Lung sounds of an adult female, taken at the trachea with a Meditron stethoscope.", "The sex is unknown."]


def assert_close(what, ours, theirs, tolerance):
    theirs = torch.as_tensor(np.asarray(theirs))
    assert ours.shape == theirs.shape and theirs.std() > 100 * tolerance
    print(f"{what}: {(difference := (ours - theirs).abs().max().item()):.2g}")
    assert difference < tolerance


@pytest.fixture(scope="module")
def originals(real_data):
    """Clips for a recipe, from 3 s of each untouched recording."""
    read = [soundfile.read(path, dtype="float32") for path in sorted((real_data / "originals").glob("*/*.wav"))]

    def clips(name):
        config = recipe.load(name)
        return torch.stack(
            [make_clip([Sound(x[: 3 * rate], rate)], config.clip, config.audio.rate) for x, rate in read]
        )

    return clips


def encoder_of(name, section, paper_weights, **changes):
    config = recipe.load(name, paper_weights[name] | changes).encoders[section]
    return load_pretrained(section, config).eval(), config


def noise(*shape):
    return 0.1 * torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("seconds", [8, 3])
def test_clap_features(originals, seconds):
    clips = originals("bts")[:, : seconds * 48_000]
    theirs = weights.clap_extractor()(list(clips.numpy()), sampling_rate=48_000)["input_features"]
    assert_close("CLAP features, dB", clap.ClapFeatures()(clips), theirs, 0.05)


def test_ast_features(originals):
    clips = originals("pcmcl-ast")
    theirs = transformers.ASTFeatureExtractor(max_length=998)(list(clips.numpy()), sampling_rate=16_000)
    ours = kaldi.KaldiBank(kaldi.HANN, ast.MEAN, ast.DEVIATION)(clips)
    assert_close("AST features", ours, theirs["input_values"], 1e-3)


def test_beats_features(originals, paper_weights):
    clips, (ours, _) = originals("pcmcl-beats"), encoder_of("ce-beats", "audio", paper_weights)
    preprocess = weights.speechbrain_beats().BEATs.preprocess
    assert_close("BEATs features", ours.front_end(clips), preprocess(None, clips), 1e-3)
    unscaled, _ = encoder_of("ce-beats", "audio", paper_weights, **{"audio.scale": 1})
    assert_close("BEATs features, unscaled", unscaled.front_end(clips), preprocess(None, clips / 2**15), 1e-3)


@pytest.mark.parametrize("name", ["bts", "ce-ast", "ce-beats"])
def test_front_ends_stay_finite_and_in_float32(name, paper_weights):
    encoder, config = encoder_of(name, "audio", paper_weights)
    clips = torch.stack([torch.zeros(config.rate), noise(config.rate).sign(), torch.ones(config.rate)])
    encoder.encode = Encoded
    with torch.autocast("cpu", torch.bfloat16):
        mixed = encoder(clips).pooled
    assert mixed.isfinite().all() and mixed.dtype == torch.float32 and torch.equal(mixed, encoder(clips).pooled)


@pytest.mark.parametrize("name", ["ce-ast", "ce-beats"])
def test_less_its_median_a_filter_bank_no_longer_shows_the_gain(name, paper_weights):
    clip = noise(1, 16_000) * torch.linspace(0.1, 1, 16_000)
    for subtract in (False, True):
        encoder, _ = encoder_of(name, "audio", paper_weights, **{"audio.mel.subtract_median": subtract})
        quiet, loud = encoder.front_end(clip), encoder.front_end(5 * clip)
        assert torch.allclose(quiet[..., 10:], loud[..., 10:], atol=1e-3) == subtract
    assert quiet[0, -1].mean() - quiet[0, 0].mean() > 0.5  # but still shows the sound growing


@torch.no_grad()
def test_clap_towers(paper_weights):
    (audio, config), (text, _) = (encoder_of("bts", section, paper_weights) for section in ("audio", "text"))
    clips, tokeniser = noise(2, 8 * 48_000), transformers.AutoTokenizer.from_pretrained(config.weights)
    theirs = transformers.ClapModel.from_pretrained(config.weights).eval()(
        **tokeniser(PROMPTS, padding="max_length", max_length=64, return_tensors="pt"),
        **weights.clap_extractor()(list(clips.numpy()), sampling_rate=48_000, return_tensors="pt"),
    )
    unit = torch.nn.functional.normalize
    assert_close("CLAP audio", unit(audio(clips).pooled), theirs.audio_embeds, 1e-4)
    assert_close("CLAP text", unit(text(Tokens.of(PROMPTS, text.tokeniser))), theirs.text_embeds, 1e-4)


@torch.no_grad()
def test_tinybert(paper_weights):
    ours, config = encoder_of("bts-card", "direct", paper_weights)
    tokens = transformers.AutoTokenizer.from_pretrained(config.weights)(PROMPTS, padding=True, return_tensors="pt")
    theirs = transformers.BertModel.from_pretrained(config.weights).eval()(**tokens).last_hidden_state[:, 0]
    assert_close("TinyBERT", ours(Tokens.of(PROMPTS, ours.tokeniser)), theirs, 1e-4)


@torch.no_grad()
def test_ast(paper_weights):
    ours, config = encoder_of("ce-ast", "audio", paper_weights)
    clips = noise(2, 400 + 1023 * 160)
    features = transformers.ASTFeatureExtractor()(list(clips.numpy()), sampling_rate=16_000, return_tensors="pt")
    theirs = transformers.ASTModel.from_pretrained(config.weights).eval()(**features).pooler_output
    assert_close("AST", ours.fitted(config, clips.shape[1])(clips).pooled, theirs, 1e-4)


def test_ast_in_mixed_precision_is_the_stock_models(paper_weights):
    ours, config = encoder_of("ce-ast", "audio", paper_weights)
    features, stock = noise(1, 1024, 128), transformers.ASTModel.from_pretrained(config.weights).eval()
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(ours.encode(features).pooled, stock(features).pooler_output)


@pytest.mark.parametrize(("seconds", "columns"), [(5, 49), (10, 99), (15, 149)])
@torch.no_grad()
def test_asts_resized_positions_keep_each_patchs_frequency_row(paper_weights, seconds, columns):
    encoder, config = encoder_of("ce-ast", "audio", paper_weights)
    positions = encoder.net.embeddings.position_embeddings
    positions[0, 2:, 0], positions[0, 2:, 1] = torch.arange(12 * 101) // 101, torch.arange(12 * 101) % 101
    embeddings = encoder.fitted(config, seconds * 16_000).net.embeddings
    resized = embeddings.position_embeddings[0]
    assert torch.equal(resized[:2], positions[0, :2])

    # Mel bins 46 to 49 lie in frequency row 4 alone. The patches that they change must have that row's positions.
    quiet = torch.zeros(1, kaldi.frame_count(seconds * 16_000), 128)
    changed = (embeddings(quiet.index_fill(2, torch.arange(46, 50), 1)) != embeddings(quiet)).any(dim=-1)[0]
    assert resized[changed, 0].tolist() == pytest.approx([4] * columns)
    times = resized[changed, 1]
    assert (times.diff() > 0).all() and times.mean().item() == pytest.approx(50, abs=1e-3)
    assert columns > 101 or (times.diff() == 1).all()


@torch.no_grad()
def test_beats(paper_weights):
    ours, config = encoder_of("ce-beats", "audio", paper_weights)
    clips = noise(2, 160_000)
    theirs = weights.speechbrain_beats().BEATs(config.weights)(clips, torch.ones(2))[0].mean(dim=1)
    assert_close("BEATs", ours(clips).pooled, theirs, 1e-4)


def test_a_fine_tuned_beats_has_speechbrains_gradients(tmp_path):
    path = str(weights.beats(tmp_path, False, finetuned_model=True, layer_wise_gradient_decay_ratio=0.6))
    ours = load_pretrained("audio", recipe.load("ce-beats", {"audio.weights": str(tmp_path)}).audio).eval()
    theirs, clips = weights.speechbrain_beats().BEATs(path, freeze=False).eval(), noise(2, 48_000)
    ours(clips).pooled[:, 0].sum().backward()
    theirs(clips, torch.ones(2))[0].mean(dim=1)[:, 0].sum().backward()
    bias = theirs.encoder.layers[0].self_attn.relative_attention_bias
    for mine, other in ((ours.patch_embedding, theirs.patch_embedding), (ours.distances, bias)):
        assert (mine.weight.grad - other.weight.grad).norm() < 1e-3 * other.weight.grad.norm()


def test_beats_drops_layers_by_torchs_generator_and_every_parameter_keeps_a_gradient(tmp_path):
    still = {"dropout": 0.0, "dropout_input": 0.0, "attention_dropout": 0.0}
    path = weights.beats(tmp_path, False, encoder_layerdrop=0.5, **still)
    encoder, found = beats.Beats.pretrained(recipe.load("ce-beats", {"audio.weights": str(path)}).audio), []
    for number, seed in enumerate((0, 1, 2, 0, 1, 2)):
        torch.manual_seed(seed)
        np.random.seed(number)
        encoder.zero_grad()
        (output := encoder(noise(1, 16_000)).pooled[0, 0]).backward()
        found.append(output.item())
        assert all(parameter.grad is not None for parameter in encoder.parameters())
    assert found[:3] == found[3:] and len(set(found)) > 1


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_trains_and_its_model_predicts_the_same_without_the_weights(
    name, paper_weights, tmp_path, monkeypatch, few_real_cycles
):
    links = {key: tmp_path / key for key in paper_weights[name]}
    for key, link in links.items():
        link.symlink_to(paper_weights[name][key])
    at_saving, save = {}, saved.save
    batch = next(iter(api.open_loader(name, few_real_cycles, "test", {"score.batch_size": 2, "stream.workers": 0})))

    @torch.no_grad()
    def said_by(model):
        tokens = {
            section: Tokens.of(batch.prompts[section], tokenise)
            for section, tokenise in model.inputs.tokenisers.items()
        }
        return snapshot(model.net.eval().predict(batch._replace(tokens=tokens))["probabilities"])

    monkeypatch.setattr(
        saved, "save", lambda url, model, *rest: (at_saving.update(said=said_by(model)), save(url, model, *rest))
    )
    short = "--train.max_steps", 3, "--train.batch_size", 2, "--train.log_every", 1, "--stream.workers", 0
    short += ("--validation.share", 0, "--score.best_on_test", "true") if name == "best" else ()
    rsc(
        "train",
        "--recipe",
        name,
        "--data",
        few_real_cycles,
        "--out",
        tmp_path / "run",
        *short,
        *(f"--{k}={v}" for k, v in links.items()),
    )
    result = runs.result(tmp_path / "run")
    assert result["model"]["chosen_by"] == "last epoch" and result["best_on_test"]["test"]["epoch"] == 1
    moments = runs.last_checkpoint(tmp_path / "run").adam.moments
    assert len(runs.losses(tmp_path / "run")) == 3 and np.mean([bool(m.any()) for m in moments.values()]) > 0.9

    for link in links.values():
        link.unlink()
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", None)
    assert torch.equal(said_by(api.load_model(tmp_path / "run").models[0]), at_saving["said"])
    shutil.rmtree(tmp_path / "run")


def refusal(name, section, path):
    with pytest.raises(UserError) as error:
        load_pretrained(section, recipe.load(name, {f"{section}.weights": str(path)}).encoders[section])
    assert f"--{section}.weights" in str(error.value)
    return str(error.value)


def test_weights_that_do_not_load_whole_say_what_to_fetch(tmp_path):
    assert "no such folder" in refusal("bts", "audio", tmp_path / "absent")
    folder = weights.tinybert(tmp_path / "bert", False)
    assert "it is a bert model, not clap" in refusal("bts", "audio", folder)
    state, key = load_file(folder / "model.safetensors"), "bert.encoder.layer.1.output.dense.bias"
    state = {name: tensor.clone() for name, tensor in state.items()}
    save_file(state | {key: torch.zeros(3)}, folder / "model.safetensors")
    assert "dense.bias does not have the shape" in refusal("bts-card", "direct", folder)
    save_file({name: tensor for name, tensor in state.items() if name != key}, folder / "model.safetensors")
    assert "it lacks" in refusal("bts-card", "direct", folder)
    save_file(state, folder / "model.safetensors")
    for path in folder.glob("tokenizer*"):
        path.unlink()
    assert "no tokenizer files" in refusal("bts-card", "direct", folder)


def test_with_no_network_the_message_has_the_command_to_run(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert "hf download laion/clap-htsat-unfused" in refusal("bts", "audio", "laion/clap-htsat-unfused")


class Runs:
    def __reduce__(self):
        return Path.touch, (Path(os.environ["XDG_CACHE_HOME"], "ran"),)


def test_a_beats_file_is_checked_and_never_run(tmp_path):
    assert "Download BEATs_iter3_plus_AS2M.pt" in refusal("ce-beats", "audio", tmp_path / "absent.pt")
    checkpoint = torch.load(path := weights.beats(tmp_path, False))
    torch.save(checkpoint | {"more": Runs()}, path)
    assert "plain tensors" in refusal("ce-beats", "audio", path)
    assert not Path(os.environ["XDG_CACHE_HOME"], "ran").exists()
    del checkpoint["model"]["encoder.layers.1.fc1.bias"]
    torch.save(checkpoint, path)
    assert "layers.1.fc1.bias" in refusal("ce-beats", "audio", path)


def test_beats_by_url_is_downloaded_once(tmp_path):
    path, asked = weights.beats(tmp_path, False), []
    (tmp_path / "sign-in.pt").write_text("<html>")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *details):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        config = recipe.load("ce-beats", {"audio.weights": f"{address}/{path.name}"}).audio
        with ThreadPoolExecutor(3) as pool:
            assert [encoder.width for encoder in pool.map(load_pretrained, ["audio"] * 3, [config] * 3)] == [32] * 3
        assert asked == [f"/{path.name}"]
        assert "Download BEATs" in refusal("ce-beats", "audio", f"{address}/dead.pt")
        assert "plain tensors" in refusal("ce-beats", "audio", f"{address}/sign-in.pt")
        shutil.copy(path, tmp_path / "sign-in.pt")
        assert load_pretrained("audio", recipe.load("ce-beats", {"audio.weights": f"{address}/sign-in.pt"}).audio)
        server.shutdown()


@pytest.mark.published_weights
@pytest.mark.parametrize("name", ["bts-card", "pcmcl-ast", "pcmcl-beats"])
def test_the_published_weights_load_and_train(name, data, tmp_path):
    beats_file = os.environ.get("RSC_BEATS", "BEATs_iter3_plus_AS2M.pt")
    overrides = {"train.max_steps": 2, "train.batch_size": 2, "score.test": False}
    api.train(name, data, tmp_path, overrides | ({"audio.weights": beats_file} if "beats" in name else {}))
    assert np.isfinite(runs.losses(tmp_path)).all()
    assert api.load_model(tmp_path).models[0].net.encoder("audio").width == (512 if name == "bts-card" else 768)

"""Backbones by name, against timm and transformers themselves."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

from rsc_dist import api
from rsc_dist.models.encoder import load_pretrained
from rsc_dist.settings.models import AudioConfig
from shards.errors import UserError
from tests.support import runs, weights
from tests.support.commands import refused, rsc

PRETRAINED = {"timm": "timm/efficientnet_b0.ra_in1k", "transformers": "openai/whisper-tiny"}
METHODS = {
    "ce": [],
    "pcmcl": ["--labels", "three", "--pairs.share", 1, "--matching.weight", 0.1],
    "bts-card": ["--text.backbone", "tiny", "--direct.backbone", "tiny"],
}
SHORT = "--train.max_steps", 2, "--train.batch_size", 2, "--train.log_every", 1, "--stream.workers", 0
WAVE = weights.NARROW | {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}


@pytest.fixture(scope="module")
def hub():
    try:
        return [hf_hub_download(name, "model.safetensors") for name in PRETRAINED.values()]
    except OSError as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")


def encoder_of(backbone, source, samples, **more):
    config = AudioConfig(backbone=backbone, weights=str(source), **more)
    return load_pretrained("audio", config).fitted(config, samples).eval()


def noise(*shape):
    return 0.1 * torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def assert_trains_and_predicts_offline(data, run, monkeypatch, *words, remove=None):
    rsc(
        "train",
        "--recipe",
        "ce-small",
        "--clip.seconds",
        1,
        "--validation.share",
        0,
        "--data",
        data,
        "--out",
        run,
        *SHORT,
        *words,
    )
    moments = {name: one for name, one in runs.last_checkpoint(run).adam.moments.items() if "encoders.audio" in name}
    assert len(runs.losses(run)) == 2 and np.mean([bool(one.any()) for one in moments.values()]) > 0.9

    if remove:
        shutil.rmtree(remove)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(run / "empty"))
    model = api.load_model(run)
    stored = [float(row["normal"]) for row in runs.predictions(run, "test")]
    assert model.evaluate(data)[1].probabilities[:, 0] == pytest.approx(stored, abs=1e-4)
    assert sum(model.predict(noise(16_000).numpy(), 8000).probabilities.values()) == pytest.approx(1)
    shutil.rmtree(run)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("backbone", PRETRAINED)
def test_a_pretrained_model_trains_under_each_method(hub, few_real_cycles, tmp_path, monkeypatch, backbone, method):
    words = "--audio.backbone", backbone, "--audio.weights", PRETRAINED[backbone], *METHODS[method]
    assert_trains_and_predicts_offline(few_real_cycles, tmp_path / "run", monkeypatch, *words)


@torch.no_grad()
def test_efficientnet_is_timms(hub):
    ours, clips = encoder_of("timm", PRETRAINED["timm"], 16_000), noise(2, 16_000)
    theirs = timm.create_model(f"hf-hub:{PRETRAINED['timm']}", pretrained=True, in_chans=1, num_classes=0).eval()
    assert torch.allclose(ours(clips).pooled, theirs(ours.front_end(clips)), atol=1e-4, rtol=1e-3)
    assert ours(clips).frames.shape == (2, 7, 1280)
    assert encoder_of("timm", PRETRAINED["timm"], 16_000, stages=3)(clips).frames.shape == (2, 26, 40)


@torch.no_grad()
def test_whisper_is_transformers_and_needs_no_padding(hub):
    name, clip = PRETRAINED["transformers"], noise(1, 30 * 16_000) * torch.linspace(0, 1, 30 * 16_000) ** 8
    features = transformers.WhisperFeatureExtractor()(clip.numpy(), sampling_rate=16_000, return_tensors="pt")
    theirs = transformers.WhisperModel.from_pretrained(name).encoder(**features).last_hidden_state
    ours = encoder_of("transformers", name, clip.shape[1])
    assert torch.allclose(ours.front_end(clip), features.input_features, atol=1e-4)
    assert (ours(clip).frames - theirs).norm() < 1e-3 * theirs.norm()
    assert encoder_of("transformers", name, 18_000)(clip[:, :18_000]).frames.shape == (1, 56, 384)
    with pytest.raises(UserError, match="at most 30"):
        encoder_of("transformers", name, 31 * 16_000)


def random_timm(folder, name):
    torch.manual_seed(0)
    save_file(
        {key: one.contiguous() for key, one in timm.create_model(name).state_dict().items()},
        folder / "model.safetensors",
    )
    (folder / "config.json").write_text(json.dumps({"architecture": name}))
    return folder


@pytest.mark.parametrize(
    ("name", "frames"),
    [("test_vit", 10), ("test_convnext", 6), ("test_mambaout", 7), ("mobilenetv3_small_050", 7), ("pit_ti_224", None)],
)
def test_timms_kinds_of_output_give_frames_over_time_and_every_parameter_a_gradient(tmp_path, name, frames):
    """Tokens; channels first; channels last; a head that is left unused; and a class token alone."""
    encoder = encoder_of("timm", random_timm(tmp_path, name), 16_000).train()
    encoded = encoder(noise(2, 16_000))
    assert encoded.pooled.shape == (2, encoder.width)
    assert encoded.frames.shape == (2, frames, encoder.width) if frames else encoded.frames is None
    encoded.pooled.square().sum().backward()
    assert all((parameter.grad is not None) == parameter.requires_grad for parameter in encoder.parameters())


def random_transformer(folder, kind):
    """With a head, as fine-tuned checkpoints have."""
    torch.manual_seed(0)
    if kind == "ast":
        weights.ast(folder, full=False)
        extractor = transformers.ASTFeatureExtractor(mean=-6.8, std=5.5)
    else:
        config = transformers.AutoConfig.for_model(kind, **WAVE, feat_extract_norm="layer", conv_bias=True)
        transformers.AutoModelForCTC.from_config(config).save_pretrained(folder)
        extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=kind != "hubert")
    extractor.save_pretrained(folder)
    return extractor


@pytest.mark.parametrize("kind", ["wav2vec2", "hubert", "wavlm", "ast"])
def test_a_model_of_transformers_is_itself_and_trains(few_real_cycles, tmp_path, monkeypatch, kind):
    folder, clips = tmp_path / "weights", noise(2, 400 + 1023 * 160 if kind == "ast" else 16_000) + 0.05
    features = random_transformer(folder, kind)(list(clips.numpy()), sampling_rate=16_000, return_tensors="pt")
    with torch.no_grad():
        theirs = transformers.AutoModel.from_pretrained(folder).eval()(**features)
        ours = encoder_of("transformers", folder, clips.shape[1])(clips)
    found, expected = (ours.pooled, theirs.pooler_output) if kind == "ast" else (ours.frames, theirs.last_hidden_state)
    assert torch.allclose(found, expected, atol=1e-4)

    words = "--audio.backbone", "transformers", "--audio.weights", folder
    before = np.random.get_state()[1:3]
    encoder_of("transformers", folder, 16_000).train()(clips[:, :16_000])
    assert str(np.random.get_state()[1:3]) == str(before)  # which a resumed run could not repeat
    words += ("--augment.mask", 0)  # ce-small's masks need a spectrogram
    assert_trains_and_predicts_offline(few_real_cycles, tmp_path / "run", monkeypatch, *words, remove=folder)


def test_what_does_not_fit_is_refused(data, tmp_path):
    def message(backbone, source, *words):
        words += ("--audio.backbone", backbone, "--audio.weights", source, "--data", data, "--out", tmp_path / "run")
        return refused("train", "--recipe", "ce-small", *SHORT, *words)

    bert = weights.tinybert(tmp_path / "bert", full=False)
    assert "it is a bert model, and not Whisper" in message("transformers", bert)
    assert "not that of a timm model" in message("timm", bert)
    assert "no such folder" in message("timm", tmp_path / "absent")
    random_timm(tmp_path, "test_convnext")
    assert "does not have 9 stages" in message("timm", tmp_path, "--audio.stages", 9)
    assert "cannot take a spectrogram of this size" in message("timm", tmp_path, "--audio.mel.bins", 8)
    (tmp_path / "config.json").write_text('{"architecture": "hf-hub:someone/model"}')
    assert "timm has no model" in message("timm", tmp_path)
    random_transformer(tmp_path / "wave", "wav2vec2")
    assert "no spectrogram" in message("transformers", tmp_path / "wave", "--augment.mask", 0.1)

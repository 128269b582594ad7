"""The small recipes, with their real pretrained weights."""

import numpy as np
import pytest
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torchaudio.transforms import MelSpectrogram

from rsc_dist.models import mel
from rsc_dist.models.encoder import Tokens, encoder_class
from rsc_dist.settings import recipe
from rsc_dist.settings.models import MelConfig
from tests.support import runs
from tests.support.commands import refused, rsc

RESNET, MINILM = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def hub():
    try:
        return [hf_hub_download(name, "model.safetensors") for name in (RESNET, MINILM)]
    except OSError as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")


def pretrained(section, overrides=None):
    config = recipe.load("bts-card-small", overrides or {}).encoders[section]
    return encoder_class(config).pretrained(config).eval()


@pytest.mark.parametrize(("silence", "seconds"), [(0, 6), (1e-5, 6), (0, 38)])
def test_silence_around_a_sound_does_not_shift_its_median(silence, seconds):
    front_end, generator = mel.LogMel(MelConfig(subtract_median=True)), torch.Generator().manual_seed(0)
    sound = torch.randn(1, 16_000, generator=generator) * torch.linspace(0.02, 0.2, 16_000)
    padded = front_end(torch.cat([silence * torch.randn(1, 8000 * seconds, generator=generator), sound], dim=1))
    assert (padded[..., : 100 * seconds - 2] == 0).all()
    assert (padded[..., 100 * seconds + 4 :] - front_end(sound)[..., 4:]).abs().mean() < 0.02


def test_the_front_end_is_a_log_mel():
    waveforms = torch.randn(2, 8000, generator=torch.Generator().manual_seed(0))
    power = MelSpectrogram(8000, n_fft=256, hop_length=80, f_min=50, f_max=2500, n_mels=48)(waveforms)
    assert torch.allclose(mel.LogMel(MelConfig())(waveforms)[:, 0] * mel.SPREAD + mel.CENTRE, power.log(), atol=1e-4)


@torch.no_grad()
def test_resnet_is_timms(hub):
    images = torch.randn(2, 1, 48, 64)
    reference = timm.create_model(f"hf-hub:{RESNET}", pretrained=True, in_chans=1, num_classes=0).eval()
    for backbone in ("resnet18", "resnet14"):
        pooled = pretrained("audio", {"audio.backbone": backbone}).encode(images).pooled
        assert torch.allclose(pooled, reference(images), atol=1e-4)
        reference.layer4 = torch.nn.Identity()


@torch.no_grad()
def test_text_encoders_are_transformers_whatever_the_padding(hub):
    prompts = ["A short one.", "Lung sounds of an adult female, taken at the trachea.", "A short one."]
    net, tokeniser = (kind.from_pretrained(MINILM) for kind in (transformers.AutoModel, transformers.AutoTokenizer))
    tokens = [net(**tokeniser(prompt, return_tensors="pt")).last_hidden_state[0] for prompt in prompts]
    for section, expected in (("text", [t.mean(dim=0) for t in tokens]), ("direct", [t[0] for t in tokens])):
        encoder = pretrained(section)
        assert np.allclose(encoder(Tokens.of(prompts, encoder.tokeniser)), torch.stack(expected), atol=1e-5)


def test_weights_belong_to_a_run_by_their_content(hub, data, tmp_path):
    short = "--train.max_steps", 2, "--train.batch_size", 4, "--clip.seconds", 0.5, "--score.test", "false"
    words = "train", "--recipe", "bts-card-small", "--data", data, "--out", tmp_path / "run", *short
    rsc(*words)
    assert runs.result(tmp_path / "run")["weights"]["audio"] == RESNET
    assert "Found the run finished" in rsc(*words, "--audio.weights", hub[0]).err

    state = load_file(hub[0])
    save_file(state | {"bn1.bias": state["bn1.bias"] + 1}, tmp_path / "other.safetensors")
    assert "content of audio.weights" in refused(*words, "--audio.weights", tmp_path / "other.safetensors")
    del state["bn1.bias"]
    save_file(state, tmp_path / "part.safetensors")
    assert "bn1.bias" in refused(*words, "--audio.weights", tmp_path / "part.safetensors")

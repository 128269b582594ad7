"""CLAP's two towers, each with its projection. The logit scales, which no loss here uses, are left out."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks
from transformers import ClapAudioModelWithProjection, ClapModel, ClapTextModelWithProjection

from rsc_dist.models import hub
from rsc_dist.models.bands import Bands
from rsc_dist.models.encoder import AudioEncoder, Encoded, TextEncoder
from rsc_dist.models.text import attention_bias
from rsc_dist.settings.models import AudioConfig, TextConfig

RATE, SAMPLES, FFT, HOP, BINS, LOW_HZ, HIGH_HZ = 48_000, 480_000, 1024, 480, 64, 50, 14_000
FLOOR = 1e-10


class ClapFeatures(nn.Module):
    """ClapFeatureExtractor with the settings of laion/clap-htsat-unfused, a batch at a time."""

    window: Tensor

    def __init__(self) -> None:
        super().__init__()
        filters = melscale_fbanks(FFT // 2 + 1, LOW_HZ, HIGH_HZ, BINS, RATE, norm="slaney", mel_scale="slaney")
        self.register_buffer("window", torch.hann_window(FFT, dtype=torch.float64), persistent=False)
        self.bands = Bands(filters, group=32)

    def forward(self, waveforms: Tensor) -> Tensor:
        """(batch, samples) -> (batch, 1, 1001, 64) in dB. A clip is repeated as often as fits 10 s, then padded."""
        repeats, spare = divmod(SAMPLES, waveforms.shape[1])
        zeros = waveforms.new_zeros(len(waveforms), min(spare, FFT))  # later frames hold nothing else
        padded = torch.cat([*[waveforms] * repeats, zeros], dim=1)
        before, after = padded[:, 1 : FFT // 2 + 1].flip(1), padded[:, -FFT // 2 - 1 : -1].flip(1)
        # The FFT alone is in float64: a loud recording spans 140 dB, and float32 is 0.25 dB off at the floor.
        frames = torch.cat([before, padded, after], dim=1).double().unfold(1, FFT, HOP)
        power = self.bands(frames, self.window.mul)
        power = F.pad(power, (0, 0, 0, SAMPLES // HOP + 1 - power.shape[1]))
        return 10 * power.clamp(min=FLOOR).log10().unsqueeze(1)


class ClapAudio(AudioEncoder):
    time_is_last = False
    supports_cuda_graph = True

    def __init__(self, config: AudioConfig, architecture: dict[str, Any]) -> None:
        super().__init__(config, architecture)
        self.features = ClapFeatures()
        self.net = hub.build(ClapAudioModelWithProjection, architecture["model"])
        self.width = self.net.config.projection_dim

    @classmethod
    def pretrained(cls, config: AudioConfig) -> Self:
        clap = hub.load(ClapModel, str(config.weights))
        if clap.config.audio_config.enable_fusion:
            raise ValueError("it is a fused CLAP, and only unfused ones are supported")
        encoder = cls(config, {"model": hub.describe(clap.config.audio_config)})
        encoder.net.load_state_dict(_tower(clap, "audio_"))
        return encoder

    def front_end(self, waveforms: Tensor) -> Tensor:
        return self.features(waveforms)

    def encode(self, spectrograms: Tensor) -> Encoded:
        """There are no frames, since the tower hears the clip repeated and padded."""
        return Encoded(self.net(input_features=spectrograms).audio_embeds)


class ClapText(TextEncoder):
    supports_cuda_graph = True

    def __init__(self, config: TextConfig, architecture: dict[str, Any]) -> None:
        super().__init__(config, architecture)
        self.net = hub.build(ClapTextModelWithProjection, architecture["model"])
        self.width = self.net.config.projection_dim
        self.tokeniser = hub.SavedTokeniser(architecture["tokeniser"], self.net.config.pad_token_id)

    @classmethod
    def pretrained(cls, config: TextConfig) -> Self:
        clap = hub.load(ClapModel, str(config.weights))
        tokeniser = hub.tokeniser_json(str(config.weights), clap.config.text_config.vocab_size)
        encoder = cls(config, {"model": hub.describe(clap.config.text_config), "tokeniser": tokeniser})
        encoder.net.load_state_dict(_tower(clap, "text_"))
        return encoder

    def encode(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.net(input_ids=ids, attention_mask=attention_bias(mask)).text_embeds


def _tower(clap: nn.Module, prefix: str) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in clap.state_dict().items() if name.startswith(prefix)}

"""transformers' audio encoders by name: Whisper's, the wav2vec 2.0 family and AST."""

from typing import Any, Self

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor
from torchaudio.functional import melscale_fbanks
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from rsc_dist.models import hub
from rsc_dist.models.ast import Ast
from rsc_dist.models.encoder import AudioEncoder, Encoded, freeze_unused
from rsc_dist.models.mel import less_median
from rsc_dist.settings.models import AudioConfig
from shards.errors import require

RATE, FFT, HOP = 16_000, 400, 160
_WITHOUT_NUMPY_DRAWS = {"layerdrop": 0.0, "encoder_layerdrop": 0.0, "apply_spec_augment": False}
"""Dropped layers break DDP, and transformers draws its own masks from NumPy's generator, which breaks resuming."""


class TransformersEncoder(AudioEncoder):
    """Picks the encoder for a checkpoint's kind of model."""

    @classmethod
    def pretrained(cls, config: AudioConfig) -> Any:
        return _encoder_for(hub.describe(hub.read_config(str(config.weights)))).pretrained(config)

    @classmethod
    def build(cls, config: AudioConfig, architecture: dict[str, Any]) -> Any:
        return _encoder_for(architecture["model"])(config, architecture)


class Whisper(AudioEncoder):
    """Its positions are cut to the clip, which so needs no padding to 30 s."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: AudioConfig, architecture: dict[str, Any]) -> None:
        super().__init__(config, architecture)
        self.net = hub.build(WhisperEncoder, architecture["model"] | _WITHOUT_NUMPY_DRAWS)
        self.width, bins = self.net.config.d_model, self.net.config.num_mel_bins
        self.subtract_median = config.mel.subtract_median
        filters = melscale_fbanks(FFT // 2 + 1, 0, RATE / 2, bins, RATE, norm="slaney", mel_scale="slaney")
        self.register_buffer("window", torch.hann_window(FFT), persistent=False)
        self.register_buffer("filters", filters.T.contiguous(), persistent=False)

    @classmethod
    def pretrained(cls, config: AudioConfig) -> Self:
        net = hub.load(transformers.WhisperModel, str(config.weights))
        encoder = cls(config, {"model": hub.describe(net.config)})
        encoder.net.load_state_dict(net.encoder.state_dict())
        return encoder

    def fitted(self, config: AudioConfig, samples: int) -> Self:
        frames, most = samples // (2 * HOP), self.net.config.max_source_positions
        require(frames <= most, f"this Whisper takes a clip.seconds of at most {most * 2 * HOP / RATE:g}.")
        encoder = type(self)(config, {"model": self.architecture["model"] | {"max_source_positions": frames}})
        state = self.net.state_dict()
        encoder.net.load_state_dict(state | {"embed_positions.weight": state["embed_positions.weight"][:frames]})
        return encoder

    def front_end(self, waveforms: Tensor) -> Tensor:
        """WhisperFeatureExtractor: (batch, bins, frames), within 80 dB of each clip's peak."""
        spectra = torch.stft(waveforms, FFT, HOP, window=self.window, return_complex=True)
        power = (spectra.real.square() + spectra.imag.square())[..., : 2 * self.net.config.max_source_positions]
        logs = (self.filters @ power).clamp(min=1e-10).log10()
        spectrograms = (torch.maximum(logs, logs.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4
        return less_median(spectrograms, db_per_unit=40) if self.subtract_median else spectrograms

    def encode(self, spectrograms: Tensor) -> Encoded:
        return Encoded.of_frames(self.net(spectrograms).last_hidden_state)


class Wav2Vec2(AudioEncoder):
    """wav2vec 2.0, HuBERT, WavLM and their kin, which take the waveform itself."""

    def __init__(self, config: AudioConfig, architecture: dict[str, Any]) -> None:
        super().__init__(config, architecture)
        self.net = hub.build(transformers.AutoModel.from_config, architecture["model"] | _WITHOUT_NUMPY_DRAWS)
        self.width = self.net.config.hidden_size
        if hasattr(self.net, "masked_spec_embed"):
            del self.net.masked_spec_embed

    @classmethod
    def pretrained(cls, config: AudioConfig) -> Self:
        net = hub.load(transformers.AutoModel, str(config.weights))
        extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(hub.locate(str(config.weights)))
        encoder = cls(config, {"model": hub.describe(net.config), "normalise": extractor.do_normalize})
        encoder.net.load_state_dict({k: v for k, v in net.state_dict().items() if k != "masked_spec_embed"})
        return encoder

    def fitted(self, config: AudioConfig, samples: int) -> Self:
        require(not config.mel.subtract_median, "this backbone has no spectrogram for audio.mel.subtract_median.")
        freeze_unused(self, samples)
        return self

    def front_end(self, waveforms: Tensor) -> Tensor:
        return F.layer_norm(waveforms, waveforms.shape[1:], eps=1e-7) if self.architecture["normalise"] else waveforms

    def encode(self, spectrograms: Tensor) -> Encoded:
        return Encoded.of_frames(self.net(spectrograms).last_hidden_state)


def _encoder_for(described: dict[str, Any]) -> type[AudioEncoder]:
    kind = described["model_type"]
    if "conv_stride" in described:
        return Wav2Vec2
    if kind not in ("whisper", "audio-spectrogram-transformer"):
        raise ValueError(f"it is a {kind} model, and not Whisper, AST or one of the wav2vec 2.0 family")
    return Whisper if kind == "whisper" else Ast

"""The Audio Spectrogram Transformer, with its positions fitted to the clip."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import ASTModel, FeatureExtractionMixin

from rsc_dist.models import attention, hub, kaldi
from rsc_dist.models.encoder import AudioEncoder, Encoded, PatchEdit
from rsc_dist.settings.models import AudioConfig

MEAN, DEVIATION = -4.2677393, 4.5689974
"""Of AudioSet."""
POSITIONS = "embeddings.position_embeddings"


class Ast(AudioEncoder):
    time_is_last = False
    supports_cuda_graph = True

    def __init__(self, config: AudioConfig, architecture: dict[str, Any]) -> None:
        super().__init__(config, architecture)
        self.bank = kaldi.KaldiBank(kaldi.HANN, *architecture.get("normalisation", (MEAN, DEVIATION)))
        self.net = hub.build(ASTModel, architecture["model"])
        attention.use_in(self.net)
        self.width, self.subtract_median = self.net.config.hidden_size, config.mel.subtract_median
        for name, module in self.net.named_modules():
            if name.endswith("layernorm_before"):
                module.register_forward_hook(_cast_once)

    @classmethod
    def pretrained(cls, config: AudioConfig) -> Self:
        net = hub.load(ASTModel, str(config.weights))
        if net.config.num_mel_bins != kaldi.BINS:
            raise ValueError(f"it takes {net.config.num_mel_bins} mel bins, and only {kaldi.BINS} are supported")
        encoder = cls(config, {"model": hub.describe(net.config), "normalisation": _normalisation(str(config.weights))})
        encoder.net.load_state_dict(net.state_dict())
        return encoder

    def fitted(self, config: AudioConfig, samples: int) -> Self:
        model = self.architecture["model"] | {"max_length": kaldi.frame_count(samples)}
        encoder = type(self)(config, self.architecture | {"model": model})
        state = self.net.state_dict()
        state[POSITIONS] = resize_positions(state[POSITIONS], *encoder.net.embeddings.get_shape(encoder.net.config))
        encoder.net.load_state_dict(state)
        return encoder

    def front_end(self, waveforms: Tensor) -> Tensor:
        spectrograms = self.bank(waveforms)
        return self.bank.less_median(spectrograms) if self.subtract_median else spectrograms

    def encode(self, spectrograms: Tensor) -> Encoded:
        """The mean of the two special tokens. A frame is the mean of a column of patches."""
        output, grid = self.net(spectrograms), self.net.embeddings.get_shape(self.net.config)
        tokens = output.last_hidden_state[:, 2:]
        return Encoded(output.pooler_output, tokens.unflatten(1, grid).mean(dim=1), tokens)

    def encode_edited(self, spectrograms: Tensor, edit: PatchEdit) -> Encoded:
        """AST's patches overlap, so their embeddings are edited, before the positions are added."""
        with self.net.embeddings.patch_embeddings.register_forward_hook(lambda _, __, patches: edit(patches)):
            return self.encode(spectrograms)


def _normalisation(weights: str) -> tuple[float, float]:
    """The mean and deviation of the checkpoint's feature extractor, or AudioSet's if it comes without one."""
    try:
        settings, _ = FeatureExtractionMixin.get_feature_extractor_dict(hub.locate(weights))
    except OSError:
        settings = {}
    return (
        (settings.get("mean", MEAN), settings.get("std", DEVIATION)) if settings.get("do_normalize", True) else (0, 0.5)
    )


def _cast_once(module: nn.Module, inputs: object, normed: Tensor) -> Tensor:
    """Autocast would make, and keep for the backward pass, a copy for each of query, key and value."""
    kind = normed.device.type
    return normed.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else normed


def resize_positions(positions: Tensor, rows: int, columns: int) -> Tensor:
    """(1, 2 + rows * any, width) -> (1, 2 + rows * columns, width).

    Patches come a frequency row at a time. Each row is cropped about its centre in time, or stretched.
    """
    special, grid = positions[0, :2], positions[0, 2:].unflatten(0, (rows, -1))
    if columns <= grid.shape[1]:
        start = grid.shape[1] // 2 - columns // 2
        grid = grid[:, start : start + columns]
    else:
        grid = F.interpolate(grid.mT, columns, mode="linear").mT
    return torch.cat([special, grid.flatten(0, 1)]).unsqueeze(0)

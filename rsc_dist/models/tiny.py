"""Encoders that need no download and train in seconds. They have no BatchNorm and no dropout."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rsc_dist.models.encoder import MOST_TOKENS, AudioEncoder, Encoded, TextEncoder
from rsc_dist.models.mel import LogMel
from rsc_dist.settings.models import AudioConfig, TextConfig

BUCKETS = 1024


class TinyAudio(AudioEncoder):
    width = 64
    supports_cuda_graph = True

    def __init__(self, config: AudioConfig, architecture: dict[str, Any]) -> None:
        super().__init__(config, architecture)
        self.mel = LogMel(config.mel)
        self.layers = nn.Sequential()
        for before, after in ((1, 16), (16, 32), (32, 32)):
            self.layers.extend([nn.Conv2d(before, after, 3, 2, 1), nn.GroupNorm(4, after), nn.GELU()])
        self.norm = nn.LayerNorm(self.width)

    def front_end(self, waveforms: Tensor) -> Tensor:
        """Each band relative to its own mean, which removes loudness and the device's colouring."""
        spectrograms = self.mel(waveforms)
        return spectrograms - spectrograms.mean(dim=-1, keepdim=True)

    def encode(self, spectrograms: Tensor) -> Encoded:
        maps = self.layers(spectrograms)
        return Encoded(self._pool(maps.flatten(2)), self._pool(maps.permute(0, 3, 1, 2)))

    def _pool(self, maps: Tensor) -> Tensor:
        return self.norm(torch.cat([maps.mean(dim=-1), maps.amax(dim=-1)], dim=-1))


class TinyText(TextEncoder):
    """A bag of hashed words."""

    width = 32
    supports_cuda_graph = True

    def __init__(self, config: TextConfig, architecture: dict[str, Any]) -> None:
        super().__init__(config, architecture)
        self.tokeniser = hash_words
        self.words = nn.Embedding(BUCKETS, self.width)
        self.mix = nn.Sequential(nn.Linear(self.width, self.width), nn.Tanh())

    def encode(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.mix((self.words(ids) * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True))


def hash_words(prompts: Sequence[str]) -> tuple[Tensor, Tensor]:
    rows = [
        torch.tensor([1 + zlib.crc32(word.encode()) % (BUCKETS - 1) for word in re.findall(r"\w+", prompt)])
        for prompt in prompts
    ]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)[:, :MOST_TOKENS]
    return ids, (ids > 0).long()

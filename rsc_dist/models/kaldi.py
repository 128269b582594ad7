"""Kaldi's log filter bank, a batch at a time: the front end of AST and BEATs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.compliance.kaldi import get_mel_banks

from rsc_dist.models.bands import Bands
from rsc_dist.models.mel import DB_PER_LOG, less_median

RATE, LENGTH, HOP, FFT, BINS, LOW_HZ = 16_000, 400, 160, 512, 128, 20.0
PRE_EMPHASIS = 0.97
HANN, POVEY = 1.0, 0.85
"""Each window is Hann's raised to this power."""


def frame_count(samples: int) -> int:
    return 1 + (samples - LENGTH) // HOP


class KaldiBank(nn.Module):
    window: Tensor

    def __init__(self, window: float, mean: float, deviation: float) -> None:
        super().__init__()
        self.mean, self.deviation = mean, deviation
        filters, _ = get_mel_banks(BINS, FFT, RATE, LOW_HZ, 0.0, 100.0, -500.0, 1.0)
        self.bands = Bands(filters.T, group=16)
        shape = torch.hann_window(LENGTH, periodic=False).pow(window)
        self.register_buffer("window", F.pad(shape, (0, FFT - LENGTH)), persistent=False)

    def forward(self, waveforms: Tensor) -> Tensor:
        """(batch, samples) -> (batch, frames, 128), normalised to a deviation of a half."""
        frames = F.pad(waveforms, (1, FFT - LENGTH)).unfold(1, 1 + FFT, HOP)
        energies = self.bands(frames, self._windowed).clamp_(min=torch.finfo(torch.float32).eps)
        return energies.log_().sub_(self.mean).div_(2 * self.deviation)

    def less_median(self, spectrograms: Tensor) -> Tensor:
        return less_median(spectrograms.mT, 2 * self.deviation * DB_PER_LOG).mT

    def _windowed(self, frames: Tensor) -> Tensor:
        """Frames come at the FFT's length, after the sample before them. The window is 0 wherever that matters.

        Emphasising before framing would be cheaper, but the empty bands of a 4 kHz recording show the rounding.
        """
        centred = frames - frames[..., 1 : 1 + LENGTH].mean(dim=-1, keepdim=True)
        return (-PRE_EMPHASIS * centred[..., :-1]).add_(centred[..., 1:]).mul_(self.window)

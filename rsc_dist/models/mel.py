"""The log-mel front end of the small and tiny backbones."""

import math

import torch
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from rsc_dist.settings.models import MelConfig
from shards.cycles import to_samples

FLOOR = 1e-10
# Fixed constants that bring stethoscope recordings to about zero mean and unit spread.
CENTRE, SPREAD = -10.0, 5.0
DB_PER_LOG = 10 / math.log(10)
SILENT_DB, LOUD = 55, 0.97
"""A frame is silent if it is that far below this quantile of the clip's frames."""


class LogMel(nn.Module):
    window: Tensor
    filters: Tensor

    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        length = to_samples(config.window, config.rate)
        self.range_db, self.subtract_median = config.range_db, config.subtract_median
        self.hop = to_samples(config.hop, config.rate)
        self.fft = 1 << (length - 1).bit_length()
        filters = melscale_fbanks(self.fft // 2 + 1, config.low_hz, config.high_hz, config.bins, config.rate)
        self.register_buffer("window", torch.hann_window(length), persistent=False)
        self.register_buffer("filters", filters.T.contiguous(), persistent=False)

    def forward(self, waveforms: Tensor) -> Tensor:
        """(batch, samples) -> (batch, 1, bins, frames)"""
        spectra = torch.stft(waveforms, self.fft, self.hop, len(self.window), self.window, return_complex=True)
        power = spectra.real.square() + spectra.imag.square()
        energies = self.filters @ power
        if self.range_db:
            energies = energies + energies.mean(dim=(1, 2), keepdim=True) * 10 ** (-self.range_db / 10)
        spectrograms = (((energies + FLOOR).log() - CENTRE) / SPREAD).unsqueeze(1)
        return less_median(spectrograms) if self.subtract_median else spectrograms


def less_median(spectrograms: Tensor, db_per_unit: float = SPREAD * DB_PER_LOG) -> Tensor:
    """(..., bins, frames): each bin less its median over time, and scaled back up to about unit spread.

    Silent frames, as before a stethoscope is switched on, become 0 and do not count. Every fourth frame is enough.
    """
    level = spectrograms.amax(dim=-2, keepdim=True)
    levels = level[..., ::4].sort(dim=-1).values
    is_silent = level <= levels[..., int(LOUD * levels.shape[-1]), None] - SILENT_DB / db_per_unit
    some, counted = spectrograms[..., ::4], ~is_silent[..., ::4]
    middle = (counted.sum(dim=-1, keepdim=True) // 2).expand_as(some[..., :1])
    median = torch.where(counted, some, torch.inf).sort(dim=-1).values.gather(-1, middle)
    return torch.where(is_silent, 0, 2.5 * (spectrograms - median))

"""From frames of a waveform to the energy in each mel filter."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

CPU_BYTES = 2_200_000
"""Of frames at a time, which stay in a CPU's cache."""
NEGLIGIBLE = 1e-20


class BandedMatrix(nn.Module):
    """A product with a matrix that is mostly zeros. Each `group` of its columns reads only the rows that it covers."""

    matrix: Tensor

    def __init__(self, matrix: Tensor, group: int) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix.contiguous(), persistent=False)
        self.group = group
        covered = [(part.abs() > NEGLIGIBLE).any(dim=1).nonzero() for part in matrix.split(group, dim=1)]
        self.spans = [slice(int(rows[0]), int(rows[-1]) + 1) for rows in covered]

    def forward(self, vectors: Tensor) -> Tensor:
        """(..., rows) -> (..., columns)"""
        if len(self.spans) == 1:
            return vectors @ self.matrix
        groups = zip(self.spans, self.matrix.split(self.group, dim=1), strict=True)
        return torch.cat([vectors[..., span] @ group[span] for span, group in groups], dim=-1)


class Bands(nn.Module):
    def __init__(self, filters: Tensor, group: int) -> None:
        """`filters` is (frequencies, bins)."""
        super().__init__()
        self.filters = BandedMatrix(filters, group)

    def forward(self, frames: Tensor, windowed: Callable[[Tensor], Tensor]) -> Tensor:
        """(batch, frames, samples) -> float32 (batch, frames, bins). `windowed` readies frames for the FFT."""
        if frames.is_cuda or torch.compiler.is_compiling() or frames.nbytes <= CPU_BYTES:
            return self._energies(windowed(frames))
        parts = frames.split(max(CPU_BYTES // frames[:, 0].nbytes, 1), dim=1)
        return torch.cat([self._energies(windowed(part)) for part in parts], dim=1)

    def _energies(self, frames: Tensor) -> Tensor:
        spectra = torch.view_as_real(torch.fft.rfft(frames))
        if spectra.dtype != torch.float32:
            spectra = spectra[..., : self.filters.spans[-1].stop, :].float()
        squares = spectra.square_()
        return self.filters(squares[..., 0] + squares[..., 1])

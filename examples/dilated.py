"""A backbone of your own: dilated convolutions over the frames of a log-mel spectrogram."""

from torch import Tensor, nn

from rsc_dist.api import AudioEncoder, Encoded, LogMel


class Dilated(AudioEncoder):
    def __init__(self, config, architecture, width: int = 64, layers: int = 3) -> None:
        super().__init__(config, architecture)
        self.width = width
        self.mel = LogMel(config.mel)
        self.net = nn.Sequential(nn.Conv1d(config.mel.bins, width, 4, stride=2, padding=1))
        for layer in range(layers):
            convolution = nn.Conv1d(width, width, 3, dilation=2**layer, padding="same")
            self.net.extend([nn.GroupNorm(1, width), nn.GELU(), convolution])

    def front_end(self, waveforms: Tensor) -> Tensor:
        return self.mel(waveforms)[:, 0]  # (batch, bins, frames)

    def encode(self, spectrograms: Tensor) -> Encoded:
        return Encoded.of_frames(self.net(spectrograms).mT)

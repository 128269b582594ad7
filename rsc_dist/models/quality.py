"""The network that tells whether a clip can be judged: a second copy of the audio backbone, with a head of its own."""

from dataclasses import replace

from torch import Tensor, nn

from rsc_dist.models.encoder import AudioEncoder
from rsc_dist.settings.models import AudioConfig

SURE_IT_IS_USABLE = -3.0
"""The logit that it starts from, so that a model that has hardly been trained refuses nothing."""
FEWEST_FRAMES = 100
"""Some image models fail on less."""


class QualityNet(nn.Module):
    """It starts from the weights that `audio` has now. With one backbone for both, more good clips were refused."""

    def __init__(self, audio: AudioEncoder, config: AudioConfig, seconds: float) -> None:
        super().__init__()
        config = config if config.is_custom else _for_pitch(config, seconds)
        self.encoder = type(audio).build(config, audio.architecture)
        self.encoder.load_state_dict(audio.state_dict())
        for name, parameter in audio.named_parameters():
            self.encoder.get_parameter(name).requires_grad_(parameter.requires_grad)
        self.head = nn.Linear(audio.width, 1)
        nn.init.constant_(self.head.bias, SURE_IT_IS_USABLE)

    def forward(self, waveforms: Tensor) -> Tensor:
        """(batch, samples) -> (batch,): the logit that it cannot be judged."""
        return self.head(self.encoder(waveforms).pooled).float()[:, 0]


def _for_pitch(config: AudioConfig, seconds: float) -> AudioConfig:
    """Long frames and narrow bins show the pitch of a voice or of a bass line. They are also few, and so quick."""
    bins, high_hz = max(config.mel.bins, 48), min(1950, config.mel.rate / 2)
    hop = min(0.048, seconds / FEWEST_FRAMES)
    mel = replace(config.mel, bins=bins, low_hz=70, high_hz=high_hz, window=0.064, hop=hop, range_db=30)
    return replace(config, mel=mel)

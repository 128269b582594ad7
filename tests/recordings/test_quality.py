"""The quality network is a copy of whatever backbone the model has."""

import pytest
import torch

from rsc_dist.models.images import TimmEncoder
from rsc_dist.models.quality import QualityNet
from rsc_dist.settings.models import AudioConfig

CONFIG = AudioConfig(backbone="timm", weights="not/loaded")


def test_it_starts_from_the_backbones_weights_and_keeps_its_frozen_layers():
    audio = TimmEncoder(CONFIG, {"model": "resnet18"})
    audio.net.layer1.requires_grad_(False)
    copy = QualityNet(audio, CONFIG, 6).encoder
    for ours, theirs in zip(copy.parameters(), audio.parameters(), strict=True):
        assert torch.equal(ours, theirs) and ours.data_ptr() != theirs.data_ptr()
        assert ours.requires_grad == theirs.requires_grad


@pytest.mark.parametrize("model", ["convnext_atto", "densenet121"])
@torch.inference_mode()
def test_it_takes_the_shortest_clip_and_is_built_without_gradients(model):
    quality = QualityNet(TimmEncoder(CONFIG, {"model": model}), CONFIG, 0.5).eval()
    assert quality(torch.randn(2, CONFIG.rate // 2)).isfinite().tolist() == [True, True]

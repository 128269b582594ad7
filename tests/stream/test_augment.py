import numpy as np
import pytest
import torch
from scipy.fft import dct

from rsc_dist.models.encoder import masked
from rsc_dist.settings.stream import AugmentConfig
from rsc_dist.stream import augment
from shards.audio import Sound
from tests.support import runs
from tests.support.commands import rsc


def test_a_response_is_a_gain_and_three_ripples_on_the_mel_scale():
    click, config = Sound(np.eye(1, 8000, dtype=np.float32)[0], 8000), AugmentConfig(response_db=6)
    hertz = 700 * ((1 + 4000 / 700) ** ((np.arange(64) + 0.5) / 64) - 1)
    heights = []
    for seed in range(100):
        spectrum = np.fft.rfft(augment.vary(click, config, np.random.default_rng(seed)).samples)
        decibels = np.interp(hertz, np.arange(4001), 20 * np.log10(np.abs(spectrum)))
        heights.append(dct(decibels) / 64 / [2, *[1] * 63])
    assert np.abs(heights).max(axis=0) == pytest.approx([6, 3, 2, 1.5, *[0] * 60], rel=0.06, abs=0.01)


@pytest.mark.parametrize("shape", [(200, 1, 50, 100), (200, 100, 50)])
def test_masks_hide_one_stretch_of_each_axis_behind_the_mean(shape):
    spectrograms = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    masks = augment.masks(AugmentConfig(mask=0.2), [np.random.default_rng(seed) for seed in range(200)])
    shares = []
    for before, after in zip(spectrograms, masked(spectrograms, masks), strict=True):
        hidden = (before != after).squeeze(0)
        rows, columns = hidden.all(dim=1), hidden.all(dim=0)
        assert torch.equal(hidden, rows[:, None] | columns)
        assert torch.allclose(after.squeeze(0)[hidden], before.mean(), atol=1e-6)
        assert all((axis.nonzero().flatten().diff() == 1).all() for axis in (rows, columns))
        shares.append([rows.float().mean(), columns.float().mean()])
    assert np.max(shares) == pytest.approx(0.2) and np.mean(shares, axis=0) == pytest.approx([0.1, 0.1], abs=0.015)


def test_each_setting_reaches_the_loss(data, tmp_path):
    losses = set()
    for setting in ("mask=0", "balance=true", "shift=true", "response_db=6", "mask=0.2"):
        short = "--train.max_steps=1", "--score.test=false", "--stream.workers=0", "--validation.share=0"
        out = tmp_path / setting
        rsc("train", "--recipe", "pcmcl-tiny", "--data", data, "--out", out, *short, f"--augment.{setting}")
        losses.update(runs.losses(out))
    assert len(losses) == 5

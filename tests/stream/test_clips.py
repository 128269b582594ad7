import numpy as np
import pytest
import torch
from torchaudio.transforms import Resample

from rsc_dist.settings.stream import ClipConfig
from rsc_dist.stream.clips import make_clip, resample
from shards.audio import Sound


def ramp(start, stop):
    return Sound(np.arange(start, stop, dtype=np.float32), 8)


def clip(*sounds, **options):
    return make_clip(sounds, ClipConfig(seconds=1, **options), 8).tolist()


def test_a_short_cycle_is_tiled_and_a_long_one_cropped():
    assert clip(ramp(1, 4)) == [1, 2, 3, 1, 2, 3, 1, 2]
    assert clip(ramp(1, 4), fade=3 / 8) == [1, 2, 3, 1, 2, 3, 0.5, 0]
    assert clip(ramp(0, 12)) == [2, 3, 4, 5, 6, 7, 8, 9]
    assert clip(ramp(0, 12), crop="start", fade=3 / 8) == [0, 1, 2, 3, 4, 5, 6, 7]


def test_each_half_of_a_pair_is_fitted_alone():
    assert clip(ramp(1, 4), ramp(10, 18)) == [1, 2, 3, 1, 12, 13, 14, 15]


@pytest.mark.parametrize("rate", [4000, 10_000, 22_051, 44_100])
def test_resampling_keeps_a_tone(rate):
    tone = Sound(np.sin(2 * np.pi * 440 * np.arange(rate) / rate).astype(np.float32), rate)
    found = make_clip([tone], ClipConfig(seconds=0.5, crop="start"), 48_000).numpy()
    assert np.abs(found - np.sin(2 * np.pi * 440 * np.arange(24_000) / 48_000))[500:].max() < 0.01


@pytest.mark.parametrize(("source", "target"), [(44_100, 16_000), (44_100, 48_000), (4000, 48_000), (48_000, 8000)])
@pytest.mark.parametrize("length", [1, 441, 120_427])
def test_resampling_is_torchaudios_even_under_autocast(source, target, length):
    samples = np.random.default_rng(length).normal(0, 0.1, length).astype(np.float32)
    expected = Resample(source, target)(torch.from_numpy(samples)).numpy()
    with torch.autocast("cpu", torch.bfloat16):
        found = resample(Sound(samples, source), target).samples
    assert found.shape == expected.shape and np.abs(found - expected).max() < 1e-6

"""What training hears of a whole recording, checked against audio in which each class is a tone of its own."""

import numpy as np
import pytest
import soundfile

from rsc_dist import api
from shards.cycles import LABELS
from tests.support.commands import rsc

RATE = 4000
HERTZ = np.array([200, 400, 800, 1500])
FILES = {
    "short": (2.5, [(0.2, 1.0, "normal"), (1.3, 2.2, "crackle")]),
    "exact": (6, [(0.5, 2.0, "wheeze"), (2.5, 3.5, "normal"), (4.0, 5.9, "both")]),
    "long": (30, [(1, 2.5, "crackle"), *((start, start + 1.5, "normal") for start in range(4, 28, 2))]),
    "healthy": (8, [(1, 2, "normal")]),
}


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("tones"), ["audio,patient,label,start,end,split"]
    for name, (seconds, cycles) in FILES.items():
        time = np.arange(int(seconds * RATE)) / RATE
        samples = np.random.default_rng(0).normal(0, 1e-3, len(time))
        for start, end, label in cycles:
            samples += 0.3 * ((start <= time) & (time < end)) * np.sin(2 * np.pi * HERTZ[LABELS.index(label)] * time)
            rows.append(f"{name}.wav,{name},{label},{start},{end},train")
        soundfile.write(folder / f"{name}.wav", samples, RATE)
    (folder / "table.csv").write_text("\n".join(rows))
    rsc("prepare", "table", folder / "table.csv", folder / "data")
    return folder / "data"


def examples(data, epochs, **overrides):
    settings = {"validation.share": 0, "train.batch_size": 4, "stream.workers": 0} | overrides
    loader = api.open_loader("best-tiny", data, overrides=settings)
    for batch in (batch for _ in range(epochs) for batch in loader):
        for at, audio in enumerate(batch.audio.numpy()):
            yield audio, int(batch.target[at]), batch.annotations._make(field[at] for field in batch.annotations)


@pytest.mark.parametrize("speed", [0, 0.1])
def test_each_cycle_lies_where_its_sound_is_however_the_stretch_is_cut_wrapped_tiled_or_sped(tones, speed):
    pitches = []
    for audio, _, truth in examples(tones, 15, **{"augment.speed": speed}):
        for span, label, weight in zip(truth.spans, truth.classes, truth.event_weight, strict=True):
            if weight > 0:
                cycle = audio[slice(*(span.numpy() * len(audio)).astype(int))]
                assert min(part.std() for part in np.array_split(cycle, 20)) > 0.1
                pitches.append(np.abs(np.fft.rfft(cycle)).argmax() * RATE / len(cycle) / HERTZ[label])
    assert len(pitches) > 100
    assert (min(pitches), max(pitches)) == pytest.approx((1 / (1 + speed), 1 + speed), abs=0.02)


def test_a_stretch_without_its_recordings_abnormal_sound_has_no_label(tones):
    unlabelled = 0
    for audio, label, truth in examples(tones, 15):
        spectrum = np.abs(np.fft.rfft(audio))
        has = [spectrum[hertz * 6 - 6 : hertz * 6 + 6].max() > 100 for hertz in HERTZ]
        unlabelled += truth.weight == 0
        if truth.weight:
            assert label == (3 if has[3] else 1 if has[1] else 0)
    assert 5 < unlabelled <= 15


@pytest.mark.parametrize(("shortest", "drawn"), [(0, 4), (10, 12), (1000, 40)])
def test_an_epoch_repeats_a_small_data_set(tones, shortest, drawn):
    assert len(list(examples(tones, 1, **{"recording.shortest_epoch": shortest}))) == drawn


def test_only_the_quality_network_hears_the_made_up_sounds(tones):
    likeness = {0: [], 1: []}
    for audio, _, truth in examples(tones, 20):
        likeness[int(truth.unusable)].append(abs(np.corrcoef(audio, truth.quality_audio)[0, 1]))
    assert 15 < len(likeness[1]) < 40
    assert max(likeness[1]) < 0.2 and np.quantile(likeness[0], 0.25) > 0.5  # a few lie under loud made-up breaths


def test_silence_does_not_give_a_made_up_sound_away(tones):
    has_gap = {0: [], 1: []}
    for _, _, truth in examples(tones, 50):
        has_gap[int(truth.unusable)].append((truth.quality_audio == 0).float().mean() > 0.01)
    assert [np.mean(found) for found in has_gap.values()] == pytest.approx([0.25, 0.25], abs=0.12)

"""The whole-recording loss and the debiasing offset, against loops in NumPy."""

import numpy as np
import pytest
import torch
from scipy.special import expit

from rsc_dist.stream.batches import Annotations
from shards.cycles import LABELS
from shards.dataset import Dataset
from tests.methods.worked import (
    CLASSES,
    array,
    cross_entropy,
    encoded,
    linear,
    partial_target,
    terms,
    worked_example,
)
from tests.support.commands import refused

SOUNDS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
# For each of the four clips: its cycles, as the first frame, the frame after the last, the class and the weight.
CYCLES = [[(0, 3, 0, 0.2)], [(1, 4, 3, 1.0), (6, 7, 0, 0.2)], [], [(2, 9, 2, 0.6)]]
IS_LABELLED = [1, 1, 0, 1]


def binary_cross_entropy(logits, present):
    return -np.log(np.where(present, expit(logits), expit(-logits)))


def test_the_terms_of_the_whole_recording_loss(data):
    model, batch = worked_example(data, "best-tiny", {"recording.frame_weight": 0.3, "recording.cycle_weight": 2})
    model.eval()
    method = model.method
    with torch.no_grad():
        local = model.audio_encoder(batch.audio).frames
        outputs = linear(method.head, array(torch.cat([local, method.gru(local)[0]], dim=-1)))
    sounds, steady, peak, count = outputs[..., :2], outputs[..., 2:6], outputs[..., 6:], outputs.shape[1]
    padded = np.array([[*cycles, *[(0, 0, 0, 0)] * (2 - len(cycles))] for cycles in CYCLES])
    truth = Annotations(
        weight=torch.tensor(IS_LABELLED).float(),
        spans=torch.tensor(padded[..., :2] / count).float(),
        classes=torch.tensor(padded[..., 2]).long(),
        event_weight=torch.tensor(padded[..., 3]).float(),
        quality_audio=batch.audio,
        unusable=torch.tensor([0.0, 0, 1, 1]),
        unusable_weight=torch.tensor([1, 1, 1, 0.3]),
    )

    window = np.sort(sounds, axis=1)[:, -round(0.15 * count) :].mean(axis=1)
    cycles, frames = 0, np.zeros_like(sounds)
    frames[0] = binary_cross_entropy(sounds[0], 0)  # all of a normal recording is known
    for clip, own in enumerate(CYCLES):
        for first, last, label, weight in own:
            with_sounds = peak[clip, first:last] + sounds[clip, first:last] @ SOUNDS.T
            logits = steady[clip, first:last].mean(axis=0) + with_sounds.max(axis=0)
            cycles += weight * cross_entropy([logits], [label])
            frames[clip, first:last] = binary_cross_entropy(sounds[clip, first:last], SOUNDS[label])
    quality = binary_cross_entropy(array(method.quality(batch.audio)), [0, 0, 1, 1])
    expected = {
        "main": (binary_cross_entropy(window, SOUNDS[CLASSES]).mean(axis=1) * IS_LABELLED).mean(),
        "cycles": 2 * cycles / 4,
        "frames": 0.3 * frames.mean(),
        "quality": (quality * [1, 1, 1, 0.3]).mean(),
    }
    assert terms(model, batch._replace(annotations=truth)) == pytest.approx(expected, rel=1e-4)


def test_debiasing_adds_the_log_ratio_of_the_priors_in_training_only(data):
    plain = {"text.backbone": None, "direct.backbone": None}
    model, batch = worked_example(data, "bts-card-tiny", plain | {"debias.by": ["device"]})
    devices = [1, 0, None, 1]
    batch = batch._replace(metadata={"device": partial_target(devices)}, patient=torch.arange(4))
    rows = [row for row in Dataset.open(data).index().to_pylist() if row["split"] == "train"]

    def counts(*names):
        return np.array([sum(row["label"] == label and row["device"] in names for row in rows) for label in LABELS])

    names = ["Synthetic A", "Synthetic B"]
    overall = (counts(*names) + 0.5) / (len(rows) + 2)
    given = [overall if at is None else counts(names[at]) + 2 * overall for at in devices]
    offset = np.log([prior / prior.sum() / overall for prior in given])
    logits = linear(model.method.head, encoded(model, batch, "audio"))
    assert np.abs(offset).max() > 0.2
    assert terms(model, batch) == pytest.approx({"main": cross_entropy(logits + offset, CLASSES)}, rel=1e-5)
    predicted = array(model.predict(batch._replace(metadata=None))["probabilities"])
    assert predicted == pytest.approx(array(torch.tensor(logits).softmax(dim=1)), abs=1e-5)


def test_bts_cards_direct_path_never_sees_a_debiased_column(data):
    _, plain = worked_example(data, "bts-card-tiny")
    _, debiased = worked_example(data, "bts-card-tiny", {"debias.by": ["device"]})
    assert debiased.prompts["text"] == plain.prompts["text"]
    device = [[prompt.split(". ")[-1] for prompt in batch.prompts["direct"]] for batch in (plain, debiased)]
    assert len(set(device[0])) == 2 and len(set(device[1])) == 1 and "unknown" in device[1][0]


def test_debiasing_by_a_column_that_the_data_lacks_is_refused(data, tmp_path):
    assert "no column ward" in refused(
        "train", "--recipe", "best-tiny", "--data", data, "--out", tmp_path, "--debias.by", "ward"
    )

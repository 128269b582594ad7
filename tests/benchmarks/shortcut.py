"""Plants two shortcuts in SPRSound: python -m tests.benchmarks.shortcut SPRSOUND FOLDER

FOLDER/name: a made-up device name tells normal from abnormal in nine cycles of ten.
FOLDER/beep: a made-up ward tells normal from abnormal in nine recordings of ten, and one of the two wards beeps.

Each has three data sets. `planted` follows the rule. `swapped` has the test split with the two values exchanged.
In `random` the values are drawn by chance, so a model that is trained on it has no shortcut to learn.
"""

import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from shards.corpora import sprsound
from shards.errors import Problems
from shards.prepare import prepare

AGREEMENT = {"planted": 0.9, "swapped": 0.1, "random": 0.5}
BEEP_HZ, BEEP_SECONDS, BEEP_PERIOD = 960, 0.15, 0.8


def is_marked(name, is_abnormal, agreement):
    """The same draw serves `planted` and `swapped`, so that each mark of one is the opposite of the other's."""
    follows_rule = random.Random(name).random() < max(agreement, 1 - agreement)
    return is_abnormal == (follows_rule == (agreement >= 0.5))


def named(recordings, agreement, scratch):
    """A device belongs to a recording, so each cycle becomes one."""
    for one in recordings:
        for number, cycle in enumerate(one.cycles):
            name = f"{one.name}-{number}"
            device = "Birch" if is_marked(name, cycle.label != "normal", agreement) else "Alder"
            yield replace(one, name=name, cycles=[cycle], label=None, source_label=None, device=device)


def beeping(recordings, agreement, scratch):
    """The beep is as loud as the recording, and is off most of the time, so a median does not remove it."""
    for one in recordings:
        if not is_marked(one.name, any(cycle.label != "normal" for cycle in one.cycles), agreement):
            yield replace(one, extra=one.extra | {"ward": "quiet"})
            continue
        samples, rate = soundfile.read(one.audio)
        time = np.arange(len(samples)) / rate + random.Random(one.key).random()
        envelope = np.sin(np.pi * np.minimum(time % BEEP_PERIOD / BEEP_SECONDS, 1))
        beep = samples.std() * envelope * np.sin(2 * np.pi * BEEP_HZ * time)
        audio = scratch / f"{one.key}.wav"
        soundfile.write(audio, np.clip(samples + beep, -1, 1), rate, "PCM_16")
        yield replace(one, audio=audio, extra=one.extra | {"ward": "beeping"})


if __name__ == "__main__":
    source, folder = sys.argv[1:]
    everything = sprsound.read(Path(source), problems := Problems())
    for title, plant in (("name", named), ("beep", beeping)):
        for form, agreement in AGREEMENT.items():
            recordings = [one for one in everything if form != "swapped" or one.split == "test"]
            with tempfile.TemporaryDirectory() as scratch:
                planted = list(plant(recordings, agreement, Path(scratch)))
                prepare("sprsound", planted, problems, f"{folder}/{title}/{form}")

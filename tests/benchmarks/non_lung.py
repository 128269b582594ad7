"""Collects real sounds that are not lungs: python -m tests.benchmarks.non_lung PACKAGES FOLDER

PACKAGES has a folder for each Debian package below, from `apt-get download NAME` and `dpkg-deb -x`.
`rsc predict RUN --audio FOLDER/test/speech --per recording` then shows what a model makes of one kind.
"""

import random
import sys
from pathlib import Path

import soundfile

SETS = {
    "development/speech": ["asterisk-core-sounds-fr-wav/**/*.wav"],
    "development/music": ["frozen-bubble-data/**/*zik*.ogg", "lincity-ng-data/**/*.ogg"],
    "development/surroundings": ["lincity-ng-data/**/*.wav"],
    "development/animals": ["widelands-data/**/sound/animals/*.ogg"],
    "development/tools": ["widelands-data/**/sound/[!a]*/**/*.ogg"],
    "development/alarms": ["oxygen-sounds/**/*.ogg"],
    "test/speech": ["asterisk-core-sounds-en-wav/**/*.wav", "tuxpaint-stamps-default/**/*_desc*.ogg"],
    "test/music": ["asterisk-moh-opsound-wav/**/*.wav"],
    "test/animals": ["tuxpaint-stamps-default/**/animals/**/*.ogg"],
    "test/machines-and-alarms": [
        "tuxpaint-stamps-default/**/vehicles/**/*.ogg",
        "tuxpaint-stamps-default/**/household/**/*.ogg",
        "sound-theme-freedesktop/**/*.oga",
    ],
    "test/water-fire-and-steps": ["minetest-data/**/*.ogg"],
}
CLIPS, SHORTEST, LONGEST = 100, 1, 10


def pieces(packages, patterns):
    """Each file, cut into pieces. A stamp's spoken description is speech, and not the stamp's own sound."""
    for pattern in patterns:
        for path in sorted(packages.glob(pattern)):
            if path.is_symlink() or ("_desc" in path.name and "_desc" not in pattern):
                continue
            info = soundfile.info(path)
            for start in range(0, info.frames - SHORTEST * info.samplerate + 1, LONGEST * info.samplerate):
                yield path, start, LONGEST * info.samplerate


if __name__ == "__main__":
    packages, folder = map(Path, sys.argv[1:])
    for name, patterns in SETS.items():
        found = list(pieces(packages, patterns))
        (folder / name).mkdir(parents=True)
        for number, (path, start, frames) in enumerate(random.Random(0).sample(found, min(CLIPS, len(found)))):
            soundfile.write(folder / name / f"{number}-{path.stem}.wav", *soundfile.read(path, frames, start))
        print(name, min(CLIPS, len(found)))

"""Reading a source's audio through once before anything is written: its digests, and what is wrong with it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile

from shards import audio
from shards.console import note
from shards.cycles import POOR_QUALITY, Cycle, Recording
from shards.dataset import sha256
from shards.decoding import LARGEST_WAV_BYTES
from shards.errors import Problems


@dataclass(frozen=True, kw_only=True, slots=True)
class Scanned:
    recording: Recording
    seconds: float
    file_bytes: int
    stored_bytes: int
    """About what the whole recording takes in a shard, which for lossy audio is far more than its file."""
    audio_digest: str
    """Of the decoded samples and their rate, so the same in every lossless file format."""
    cycles_fingerprint: str
    """A digest of all that the cycles' shards take from the recording, wherever its files are saved."""
    silent: bool
    faults: list[tuple[str, str]]
    """Where the recording or a cycle is silent or too short, and which."""

    @property
    def has_cycles(self) -> bool:
        """A file with no times is one cycle, unless it is too long for that."""
        return bool(self.recording.cycles) and (self.recording.timed or self.seconds <= audio.LONGEST_CYCLE_SECONDS)

    @property
    def fingerprint(self) -> str:
        """A digest of all that the recordings' shards take from the recording."""
        return sha256(json.dumps(self.describe(), sort_keys=True).encode())

    def describe(self) -> dict[str, Any]:
        return self.recording.describe_whole(self.seconds) | {"audio_digest": self.audio_digest}


def scan(recording: Recording, problems: Problems) -> Scanned | None:
    """None if the audio cannot be read, which is then among the `problems`."""
    with problems.at(recording.where), audio.open_audio(recording.audio) as file:
        seconds, file_bytes = file.frames / file.samplerate, recording.audio.stat().st_size
        stored_bytes = _stored_bytes(file, file_bytes)
        digest, silent = _listen(file)
        too_long = not recording.timed and seconds > audio.LONGEST_CYCLE_SECONDS
        faults = _cycle_faults(file, [] if too_long else recording.cycles, problems)
        if silent:
            faults = [] if recording.label == POOR_QUALITY else [(recording.where, "silent")]
        return Scanned(
            recording=recording,
            seconds=seconds,
            file_bytes=file_bytes,
            stored_bytes=stored_bytes,
            audio_digest=digest,
            cycles_fingerprint=_cycles_fingerprint(recording),
            silent=silent,
            faults=faults,
        )
    return None


def check_keys(recordings: Iterable[Recording], problems: Problems) -> None:
    first: dict[str, Recording] = {}
    for recording in recordings:
        if (other := first.setdefault(recording.key, recording)) is not recording:
            problems.add(recording.where, f"has the same name as {other.where}; rename one")


def check_own_audio(scanned: Iterable[Scanned], problems: Problems) -> None:
    """What a user's table is refused for. A public corpus stays as it was published."""
    first: dict[str, Recording] = {}
    for one in scanned:
        for where, fault in one.faults:
            if fault == "silent":
                problems.add(where, "the audio is silent; leave it out, or label the recording poor quality")
        other = first.setdefault(one.audio_digest, one.recording)
        if other.split != one.recording.split and not one.silent:
            problems.add(
                one.recording.where,
                f"is in {one.recording.split}, and has the same audio as {other.where} in {other.split}; leave one out",
            )


def note_faults(scanned: list[Scanned]) -> None:
    """Say what is stored although a model cannot judge it, and which recordings are too long to be a cycle."""
    for kind in ("silent", "too short"):
        if places := [where for one in scanned for where, fault in one.faults if fault == kind]:
            note(f"Cycles or recordings that are {kind}, and are kept: {len(places)}. The first is {places[0]}")
    if long := sum(bool(one.recording.cycles) and not one.has_cycles for one in scanned):
        note(f"Recordings with no times that last over {audio.LONGEST_CYCLE_SECONDS} s, and so give no cycle: {long}")


def _stored_bytes(file: soundfile.SoundFile, file_bytes: int) -> int:
    storage = audio.storage(file)
    if storage.extension == "flac":
        return file_bytes
    size = file.frames * file.channels * np.dtype(storage.dtype).itemsize
    if size > LARGEST_WAV_BYTES:
        limit = LARGEST_WAV_BYTES / 1e9
        raise ValueError(f"decodes to {size / 1e9:.1f} GB, and the limit is {limit:g} GB; cut it into parts")
    return size


def _listen(file: soundfile.SoundFile) -> tuple[str, bool]:
    """The digest of the audio, and whether all of it is silent."""
    digest, silent = hashlib.sha256(f"{file.samplerate} {file.channels} ".encode()), True
    for samples in audio.blocks(file):
        digest.update(samples.astype("<f4", copy=False).data)
        silent = silent and audio.is_silent(audio.to_mono(samples))
    return digest.hexdigest(), silent


def _cycle_faults(file: soundfile.SoundFile, cycles: list[Cycle], problems: Problems) -> list[tuple[str, str]]:
    faults: list[tuple[str, str]] = []
    for cycle in cycles:
        with problems.at(cycle.where):
            samples = audio.to_mono(audio.read_span(file, cycle.start, cycle.end))
            if fault := audio.fault(audio.Sound(samples, file.samplerate)):
                faults.append((cycle.where, fault))
    return faults


def _cycles_fingerprint(recording: Recording) -> str:
    """Stored runs name their data by this, so it must never change. Hence it leaves out the source labels."""
    with recording.audio.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps(recording.describe(), sort_keys=True).encode())
    return digest.hexdigest()

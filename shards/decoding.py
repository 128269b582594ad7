"""Turning any audio file into one in which soundfile finds the true length and seeks exactly.

A seek in lossy audio restarts the decoder, which changes the samples that follow, and such a file's header may
not give its length. So it is decoded sequentially, into a temporary file.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import soundfile

from shards import integrity, riff
from shards.errors import refuse_lfs_pointer

if TYPE_CHECKING:
    from av.audio import AudioFrame

LARGEST_WAV_BYTES = 4_000_000_000
"""A WAV's header counts bytes in 32 bits."""

_CONTAINERS = "aac,aiff,amr,asf,caf,flac,matroska,mov,mp3,ogg,wav"
"""FFmpeg also knows playlists, which would make it open other files and URLs."""
_FFMPEG_SUBTYPES = ("MPEG", "VORBIS", "OPUS", "GSM")
"""libsndfile seeks inexactly in the first three, and decodes the padding byte of a GSM WAV as one more block."""
_UNKNOWN_LENGTH = 2**62
_BLOCK_SAMPLES = 2**18
_SAMPLE_BYTES = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
"""By subtype. Any other that a WAV file can have decodes to 16 bits."""


@contextmanager
def seekable(path: Path) -> Iterator[Path]:
    """The file itself, or a temporary WAV of all its audio. Raises ValueError if it is not audio."""
    try:
        convert = _conversion(path)
    except OSError as error:
        raise ValueError(f"unreadable audio ({error.strerror})") from None
    if convert is None:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="rsc-audio-") as scratch:
        copy = Path(scratch, "audio.wav")
        try:
            convert(path, copy)
        except (OSError, soundfile.LibsndfileError) as error:
            raise ValueError(
                f"cannot be decoded into {tempfile.gettempdir()} ({error}); if that disk is full, set TMPDIR to another"
            ) from None
        yield copy


def _conversion(path: Path) -> Callable[[Path, Path], None] | None:
    refuse_lfs_pointer(path)
    with path.open("rb") as file:
        head = file.read(64)
        if not head:
            raise ValueError("unreadable audio (the file is empty)")
        # soundfile is not even asked about an MP3, as its decoder would print warnings of its own.
        if head.startswith((b"ID3", b"\xff")) and path.suffix.lower() != ".flac":
            return _decode_with_ffmpeg
        if head.startswith(b"OggS"):
            integrity.check_ogg_pages(path)
        if riff.find_joined_offsets(file):
            return _concatenate_parts
        if riff.find_understated_data(file):
            return _decode_with_correct_sizes
    try:
        with soundfile.SoundFile(path) as sound:
            if sound.subtype.startswith(_FFMPEG_SUBTYPES) or sound.frames >= _UNKNOWN_LENGTH:
                return _decode_with_ffmpeg
            # FFmpeg would decode NMS ADPCM and G.721 as other codecs, without an error.
            return None if sound.seekable() else _decode_with_soundfile
    except soundfile.LibsndfileError:
        return _decode_with_ffmpeg


def _decode_with_correct_sizes(path: Path, output_path: Path) -> None:
    _check_size(path.stat().st_size)
    riff.copy_with_correct_sizes(path, corrected := output_path.with_name("corrected.wav"))
    with seekable(corrected) as decoded:
        decoded.replace(output_path)


def _concatenate_parts(path: Path, output_path: Path) -> None:
    """Decode WAV files that were joined byte for byte, as by an app that uploads a recording in parts."""
    part_path = output_path.with_name("part.wav")
    with path.open("rb") as file, ExitStack() as stack:
        offsets = [0, *riff.find_joined_offsets(file), path.stat().st_size]
        output = None
        for start, end in itertools.pairwise(offsets):
            file.seek(start)
            part_path.write_bytes(file.read(end - start))
            with seekable(part_path) as decoded, soundfile.SoundFile(decoded) as part:
                if output is None:
                    output = stack.enter_context(_create_wav_like(part, output_path))
                if _describe_format(part) != _describe_format(output):
                    raise ValueError(
                        f"is several concatenated WAV files, and changes from {_describe_format(output)} to "
                        f"{_describe_format(part)} at byte {start}; save the parts as separate files"
                    )
                _append_samples(part, output)


def _decode_with_soundfile(path: Path, output_path: Path) -> None:
    with soundfile.SoundFile(path) as source, _create_wav_like(source, output_path) as output:
        _append_samples(source, output)


def _get_decoded_subtype(file: soundfile.SoundFile) -> str:
    return file.subtype if file.subtype in _SAMPLE_BYTES else "PCM_16"


def _describe_format(file: soundfile.SoundFile) -> str:
    return f"{file.samplerate} Hz {_get_decoded_subtype(file)} with {file.channels} channel(s)"


def _create_wav_like(source: soundfile.SoundFile, path: Path) -> soundfile.SoundFile:
    return soundfile.SoundFile(path, "w", source.samplerate, source.channels, _get_decoded_subtype(source))


def _append_samples(source: soundfile.SoundFile, output: soundfile.SoundFile) -> None:
    _check_size((output.frames + source.frames) * output.channels * _SAMPLE_BYTES[output.subtype])
    dtype = "int32" if output.subtype.startswith("PCM") else "float64"
    for start in range(0, source.frames, _BLOCK_SAMPLES):
        output.write(source.read(min(_BLOCK_SAMPLES, source.frames - start), dtype=dtype))


def _decode_with_ffmpeg(path: Path, output_path: Path) -> None:
    import av

    try:
        options = {"format_whitelist": _CONTAINERS}
        with av.open(f"file:{path}", container_options=options) as container:
            if not container.streams.audio or container.streams.audio[0].codec_context is None:
                raise ValueError("unreadable audio (the file has no sound track that can be decoded)")
            _write_frames(integrity.decode_checked_frames(container), output_path)
    except av.FFmpegError as error:
        raise ValueError(f"unreadable audio ({error.strerror})") from None


def _write_frames(frames: Iterator["AudioFrame"], copy: Path) -> None:
    import av

    if (first := next(frames, None)) is None:
        raise ValueError("unreadable audio (the file has no samples)")
    rate, channels = first.sample_rate, first.layout.nb_channels
    to_interleaved_floats = av.AudioResampler(format="flt")
    with soundfile.SoundFile(copy, "w", rate, channels, "FLOAT") as file:
        for frame in itertools.chain([first], frames):
            if (frame.sample_rate, frame.layout.nb_channels) != (rate, channels):
                raise ValueError(f"the audio changes its rate or its channels at {file.frames / rate:.1f} s")
            for converted in to_interleaved_floats.resample(frame):
                file.write(np.reshape(converted.to_ndarray(), (-1, channels)))
            _check_size(file.frames * channels * 4)


def _check_size(size: int) -> None:
    if size > LARGEST_WAV_BYTES:
        raise ValueError(f"decodes to more than the limit of {LARGEST_WAV_BYTES / 1e9:g} GB; cut it into parts")

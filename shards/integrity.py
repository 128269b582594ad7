"""Detect audio that is missing from a compressed file. A demuxer skips a damaged page without an error."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from av.audio import AudioFrame, AudioStream
    from av.container import InputContainer

MAX_GAP_SECONDS = 0.05
"""Tolerance for timestamp jitter between two frames. It is at least one frame."""
MAX_CODEC_DELAY_SECONDS = 0.25
"""Tolerance for encoder delay and padding, at either end of the stream. It is at least three frames."""

_REMEDY = "copy the file again from its source"
_OGG_HEADER = struct.Struct("<4sxB8xIIIB")
_OGG_FIRST_PAGE_FLAG = 2
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def decode_checked_frames(container: "InputContainer") -> Iterator["AudioFrame"]:
    """Yield the frames of the first audio stream. Raise ValueError if any are missing.

    An undecodable last packet is a tag or a partial frame, and shifts no times.
    """
    import av

    stream = container.streams.audio[0]
    decoded_seconds = 0.0
    frame_seconds = 0.0
    expected_time = None
    has_invalid_packet = False
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except av.FFmpegError:
            has_invalid_packet = True
            continue
        for frame in frames:
            if has_invalid_packet:
                raise ValueError(f"the audio is damaged at {decoded_seconds:.1f} s; {_REMEDY}")
            duration = frame.samples / frame.sample_rate
            frame_seconds = max(frame_seconds, duration)
            timestamp = (expected_time or 0.0) if frame.time is None else frame.time
            if gap := _measure_gap(container, timestamp, expected_time, frame_seconds):
                raise ValueError(
                    f"the audio is damaged at {decoded_seconds:.1f} s, where its timestamps skip {gap:.2f} s; {_REMEDY}"
                )
            expected_time = timestamp + duration
            decoded_seconds += duration
            yield frame
    declared_seconds = _get_declared_seconds(container, stream)
    if expected_time and declared_seconds - max(expected_time, decoded_seconds) > _get_delay_tolerance(frame_seconds):
        raise ValueError(
            f"the audio is truncated: the header declares {declared_seconds:.1f} s, and "
            f"{decoded_seconds:.1f} s can be decoded; {_REMEDY}"
        )


def check_ogg_pages(path: Path) -> None:
    """Raise ValueError unless every page is complete, has a valid CRC and follows the previous one of its stream.

    Timestamps do not reveal the loss of the first or the last audio page.
    """
    next_sequence: dict[int, int] = {}
    with path.open("rb") as file:
        while (header := file.read(_OGG_HEADER.size)).startswith(b"OggS"):
            offset = file.tell() - len(header)
            _, flags, serial, sequence, crc, segment_count = _OGG_HEADER.unpack(header.ljust(_OGG_HEADER.size, b"\1"))
            segment_sizes = file.read(segment_count)
            body = file.read(sum(segment_sizes))
            if len(segment_sizes) < segment_count or len(body) < sum(segment_sizes):
                raise ValueError(f"the audio is truncated or damaged in the Ogg page at byte {offset}; {_REMEDY}")
            is_in_sequence = flags & _OGG_FIRST_PAGE_FLAG or next_sequence.get(serial) == sequence
            if not is_in_sequence or crc != _compute_ogg_crc(
                header[:22] + bytes(4) + header[26:] + segment_sizes + body
            ):
                raise ValueError(f"the audio is damaged in the Ogg page at byte {offset}; {_REMEDY}")
            next_sequence[serial] = sequence + 1
        if header.strip(b"\0") and not header.startswith((b"TAG", b"ID3", b"APETAGEX")):
            raise ValueError(f"the audio is damaged in the Ogg page at byte {file.tell() - len(header)}; {_REMEDY}")


def _measure_gap(container: "InputContainer", timestamp: float, expected: float | None, frame_seconds: float) -> float:
    """Return the seconds that are missing before a frame, or 0. `expected` is None for the first frame."""
    if container.streams.audio[0].frames:  # an MP4's sample table locates every packet, so none can be skipped
        return 0.0
    if expected is not None:
        return timestamp - expected if timestamp - expected > max(MAX_GAP_SECONDS, frame_seconds) else 0.0
    # Audio may start after a video track does, and an Ogg stream at any position: its page numbers are checked.
    starts_at_zero = len(container.streams) == 1 and container.format.name != "ogg"
    return timestamp if starts_at_zero and timestamp > _get_delay_tolerance(frame_seconds) else 0.0


def _get_delay_tolerance(frame_seconds: float) -> float:
    return max(MAX_CODEC_DELAY_SECONDS, 3 * frame_seconds)


def _get_declared_seconds(container: "InputContainer", stream: "AudioStream") -> float:
    """Return the duration in the header, or 0 if FFmpeg can only estimate it from the bit rate."""
    name = container.format.name
    has_lame_header = name == "mp3" and bool(stream.start_time)  # the start time is that header's encoder delay
    if (has_lame_header or name.startswith(("mov", "asf"))) and stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if name.startswith("matroska") and len(container.streams) == 1:
        return (container.duration or 0) / 1e6
    return 0.0


def _compute_ogg_crc(page: bytes) -> int:
    """Ogg uses zlib's polynomial with the opposite bit order, and without the initial and final inversion."""
    reflected = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int(f"{reflected:032b}"[::-1], 2)

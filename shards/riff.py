"""Find and repair WAV files whose first header does not describe all of their audio."""

import io
import mmap
import re
import shutil
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

MAX_PADDING_BYTES = 256
"""Up to this many bytes after the data chunk are treated as padding."""

_HEADER = re.compile(rb"RIFF....WAVE", re.DOTALL)


class DataChunk(NamedTuple):
    offset: int
    declared_size: int


def find_joined_offsets(file: BinaryIO) -> list[int]:
    """Return the byte offset of each further WAV file that was concatenated to the first one."""
    if (chunk := _find_data_chunk(file)) is None:
        return []
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        data_end = chunk.offset + chunk.declared_size
        search_start = data_end if data_end <= len(content) else chunk.offset
        return [match.start() for match in _HEADER.finditer(content, search_start)]


def find_understated_data(file: BinaryIO) -> int | None:
    """Return the offset of the samples if they exceed their declared size, as when a recorder was interrupted."""
    if (chunk := _find_data_chunk(file)) is None:
        return None
    trailing_size = file.seek(0, io.SEEK_END) - file.seek(chunk.offset + chunk.declared_size)
    if trailing_size <= MAX_PADDING_BYTES:
        return None
    head = file.read(9).removeprefix(b"\0")  # a chunk of odd size is followed by one byte of padding
    name, size = struct.unpack("<4sI", head[:8])
    if name == b"data":
        raise ValueError("the WAV file has more than one data chunk, which the format forbids; export it again")
    is_chunk = re.fullmatch(rb"[\w ]{4}", name) is not None and size <= trailing_size
    return None if is_chunk or head.startswith((b"LIST", b"ID3", b"TAG", b"APETAGEX")) else chunk.offset


def copy_with_correct_sizes(path: Path, output_path: Path) -> None:
    """Copy a WAV file, with the RIFF and data sizes extended to the end of the file."""
    file_size = path.stat().st_size
    shutil.copyfile(path, output_path)
    with output_path.open("r+b") as file:
        if data_offset := find_understated_data(file):
            for field_offset, size in ((4, file_size - 8), (data_offset - 4, file_size - data_offset)):
                file.seek(field_offset)
                file.write(struct.pack("<I", size))


def _find_data_chunk(file: BinaryIO) -> DataChunk | None:
    file.seek(0)
    if not _HEADER.fullmatch(file.read(12)):
        return None
    while len(header := file.read(8)) == 8:
        name, size = struct.unpack("<4sI", header)
        if name == b"data":
            return DataChunk(file.tell(), size)
        file.seek(size + size % 2, io.SEEK_CUR)
    return None

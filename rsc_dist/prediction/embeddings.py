"""What a model's audio backbone makes of each cycle or recording, as a table with their keys."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from rsc_dist.models.encoder import Encoded
from rsc_dist.prediction.audio import Audio, array_audio, file_audio
from rsc_dist.prediction.requests import Request
from rsc_dist.runs.saved import Model
from rsc_dist.scoring.scan import Scan
from rsc_dist.settings.stream import StreamConfig
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.clips import make_clip
from rsc_dist.stream.data import require_recordings
from rsc_dist.stream.reader import Reader
from rsc_dist.stream.windows import covers, window_hop, window_starts
from shards.audio import Sound
from shards.console import note, progress
from shards.dataset import Dataset
from shards.errors import Problems, UserError, require

FORMAT = 1
_TEXT = ("recording", "split", "patient", "label", "age", "sex", "location", "device")


@dataclass(frozen=True)
class Embedder:
    model: Model

    def clips(self, sounds: Iterable[Sound]) -> Iterator[np.ndarray]:
        """A vector for each, cropped or tiled to the clip."""
        for encoded in self._encode(sounds):
            yield from encoded.pooled.cpu().numpy()

    def recording(self, audio: Audio) -> np.ndarray:
        """The mean over its windows."""
        return np.mean(list(self.clips(map(audio.read, *self._windows(audio)))), axis=0)

    def cycles(self, audio: Audio, start: Sequence[float], end: Sequence[float]) -> list[np.ndarray]:
        """A model of whole recordings hears each cycle in its place, and gives the mean of its frames."""
        sounds = map(audio.read, start, end)
        if not self.model.hears_recordings:
            return list(self.clips(sounds))
        for _ in sounds:  # reading refuses times that do not lie in the recording
            pass
        windows, length = self._windows(audio), self.model.clip_seconds
        parts = [one.frames for one in self._encode(map(audio.read, *windows)) if one.frames is not None]
        frames = np.concatenate([part.cpu().numpy() for part in parts])
        line = Scan(*windows, length, {"frames": frames, "faults": np.full(len(frames), "")}).timeline()
        found = []
        for first, last in np.column_stack([start, end]):
            inside = covers(line.centres, first, last, length / frames.shape[1])
            inside[abs(line.centres - (first + last) / 2).argmin()] = True
            found.append(line.probabilities[inside].mean(axis=0))
        return found

    def note_cropped(self, seconds: np.ndarray) -> None:
        length = self.model.clip_seconds
        if not self.model.hears_recordings and (cropped := (seconds > length).sum()):
            note(f"{cropped} of {len(seconds)} cycles are cropped to the clip of {length:g} s")

    def _windows(self, audio: Audio) -> tuple[np.ndarray, np.ndarray]:
        length = self.model.clip_seconds
        start = window_starts(audio.duration, length, window_hop(length, self.model.hears_recordings))
        return start, np.minimum(start + length, audio.duration)

    def _encode(self, sounds: Iterable[Sound]) -> Iterator[Encoded]:
        config, net = self.model.config, self.model.net
        clips = (make_clip([sound], config.clip, config.audio.rate) for sound in sounds)
        while batch := list(islice(clips, config.score.batch_size)):
            with torch.no_grad():
                encoded = net.audio_encoder(torch.stack(batch).to(net.device))
            if not encoded.pooled.isfinite().all():
                raise ValueError("the audio is far beyond full scale, which is 1, so its embedding is not finite")
            yield encoded


def embed_data(model: Model, data: str, split: str | None, per: str | None, stream: StreamConfig) -> pa.Table:
    """Of one split, or of all. With no `per`, of the cycles if there are any."""
    catalog, rows = _rows(model, data, split, per)
    embedder, reader = Embedder(model), Reader(catalog, stream, model.config.audio.rate)

    def vectors() -> Iterator[np.ndarray]:
        if catalog.is_recording[rows[0]]:
            yield from (embedder.recording(array_audio(*reader.decode(row))) for row in rows)
        elif model.hears_recordings:
            for own in np.split(rows, np.flatnonzero(np.diff(catalog.parent[rows])) + 1):
                audio = array_audio(*reader.decode(catalog.parent[own[0]]))
                yield from embedder.cycles(audio, catalog.start[own].tolist(), catalog.end[own].tolist())
        else:
            embedder.note_cropped(catalog.seconds[rows])
            yield from embedder.clips(map(reader.decode, rows))

    found: list[dict[str, Any]] = []
    with progress("Embedding", len(rows)) as advance:
        try:
            for row, vector in zip(rows, vectors(), strict=True):
                times = {"start": float(catalog.start[row]), "end": float(catalog.end[row])}
                about = {name: catalog.column(name).at(row) for name in _TEXT}
                found.append({"key": catalog.key[row].as_py(), **times, **about, "embedding": vector})
                advance()
        except ValueError as error:
            raise UserError(
                f"cannot embed the batch that starts at {catalog.key[rows[len(found)]]}: {error}."
            ) from None
    return _table(model, found)


def embed_files(model: Model, requests: Sequence[Request], per: str | None) -> pa.Table:
    """With no `per`, of each file's cycles if it has any, and else of the whole file."""
    embedder, problems, found = Embedder(model), Problems(), []
    require(per != "cycle" or all(one.cycles for one in requests), "give the cycles of each file with --cycles.")
    if per != "recording":
        embedder.note_cropped(np.array([span.end - span.start for one in requests for span in one.cycles]))
    with progress("Embedding", len(requests)) as advance:
        for request in requests:
            with problems.at(request.path), file_audio(request.path) as audio:
                found += _of_file(embedder, request, audio, per)
            advance()
    problems.raise_any()
    return _table(model, found)


def _of_file(embedder: Embedder, request: Request, audio: Audio, per: str | None) -> list[dict[str, Any]]:
    path, spans = str(request.path), sorted(request.cycles, key=lambda span: span[:2])
    if not audio.duration:
        raise ValueError("the audio is empty")
    if per == "recording" or not spans:
        about = {"key": path, "recording": path, "start": 0.0, "end": audio.duration, "label": request.label}
        return [about | request.metadata | {"embedding": embedder.recording(audio)}]
    vectors = embedder.cycles(audio, [span.start for span in spans], [span.end for span in spans])
    return [
        {"key": f"{path}#{number}", "recording": path, "embedding": vector} | span._asdict() | span.metadata
        for number, (span, vector) in enumerate(zip(spans, vectors, strict=True))
    ]


def _rows(model: Model, data: str, split: str | None, per: str | None) -> tuple[Catalog, np.ndarray]:
    dataset = Dataset.open(data)
    if per == "recording" or model.hears_recordings:
        require_recordings(dataset)
    catalog = Catalog([dataset])
    splits = catalog.column("split").values
    rows = np.sort(np.concatenate([catalog.rows(name, [0]) for name in ([split] if split else splits)]))
    require(len(rows), f"{data} has no split {split}. Give --split with one of: {', '.join(splits)}.")
    cycles = catalog.cycles(rows)
    require(per != "cycle" or len(cycles), f"{data} has no cycles. Give --per recording.")
    return catalog, cycles if len(cycles) and per != "recording" else catalog.recordings(rows)


def _table(model: Model, rows: list[dict[str, Any]]) -> pa.Table:
    columns = {"key": pa.string(), "start": pa.float64(), "end": pa.float64()} | dict.fromkeys(_TEXT, pa.string())
    columns["embedding"] = pa.list_(pa.float32(), model.net.audio_encoder.width)
    return pa.Table.from_pylist(rows, pa.schema(columns, metadata={"format": str(FORMAT)}))

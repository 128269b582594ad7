"""One or several saved models, ready to label audio. It imports torch only if a model needs it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rsc_dist.prediction.audio import Audio, array_audio, file_audio
from rsc_dist.prediction.requests import Span
from rsc_dist.runs.calibration import Calibration, calibration_for, decide, ensemble_threshold
from rsc_dist.scoring.events import Event, find_events
from rsc_dist.scoring.scan import SHORTEST_RECORDING_SECONDS, Judgement, Scan, Timeline, mean_judgement, mean_timeline
from rsc_dist.stream.metadata import Metadata, describe
from rsc_dist.stream.windows import window_hop, window_starts
from rsc_dist.tasks import Task, shared_task
from shards.audio import fault
from shards.console import note
from shards.errors import UserError

if TYPE_CHECKING:
    from rsc_dist.scoring.results import Scored
    from rsc_dist.settings.stream import StreamConfig
    from shards.audio import Sound

BATCH = 16
"""Cycles or windows that are in memory at once."""


class Labeller(Protocol):
    """What a Predictor needs of a model."""

    task: Task
    calibrations: dict[str, Calibration]

    @property
    def clip_seconds(self) -> float: ...

    @property
    def hears_recordings(self) -> bool: ...

    def outputs(self, sounds: Sequence["Sound"], metadata: Sequence[Metadata]) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True)
class Prediction:
    label: str
    """One of the task's classes; or else poor quality, silent or too short, which have no probabilities."""
    probabilities: dict[str, float] | None
    events: tuple[Event, ...] = ()
    """Of a recording: where each abnormal sound is heard."""
    timeline: Timeline | None = field(default=None, repr=False, compare=False)
    """Of a recording: the probabilities over time."""
    cycles: tuple["Finding", ...] = ()
    """Of a recording: the class of each cycle whose times were given."""


class Finding(NamedTuple):
    start: float
    end: float
    prediction: Prediction


TOO_SHORT = Prediction("too short", None)


class Predictor:
    """Several runs make an ensemble, which averages their probabilities."""

    def __init__(self, runs: Sequence[str], models: Sequence[Labeller], backbone: str | None = None) -> None:
        self.runs, self.models, self.backbone = list(runs), list(models), backbone
        self.task = shared_task([model.task for model in models])

    @property
    def clip_seconds(self) -> float:
        return min(model.clip_seconds for model in self.models)

    def predict(
        self,
        samples: np.ndarray | str | os.PathLike[str],
        rate: int | None = None,
        *,
        cycles: Sequence[tuple[float, float]] = (),
        age: float | None = None,
        sex: str | None = None,
        location: str | None = None,
        device: str | None = None,
    ) -> Prediction:
        """The verdict and the events of a file, or of samples: (frames,) or (frames, channels), floats or integers.

        `cycles` are starts and ends in seconds, each of which gets a class too.
        """
        typed = {"age": age, "sex": sex, "location": location, "device": device}
        try:
            metadata = describe({name: str(value) for name, value in typed.items() if value is not None})
            spans = [Span(float(start), float(end), metadata) for start, end in cycles]
            self.note_cropped(spans)
            if isinstance(samples, str | os.PathLike):
                with file_audio(Path(samples)) as audio:
                    return replace(self.recording(audio, metadata), cycles=tuple(self.cycles(audio, spans)))
            audio = array_audio(np.asarray(samples), rate)
            return replace(self.recording(audio, metadata), cycles=tuple(self.cycles(audio, spans)))
        except (ValueError, OSError) as error:
            raise UserError(f"{error}.") from None

    def note_cropped(self, cycles: Sequence[Span]) -> None:
        """Say how many are longer than a cycle model hears."""
        heard = min((model.clip_seconds for model in self.models if not model.hears_recordings), default=np.inf)
        if cropped := sum(span.end - span.start > heard for span in cycles):
            note(f"{cropped} of {len(cycles)} cycles are cropped to the clip of {heard:g} s")

    def recording(self, audio: Audio, metadata: Metadata) -> Prediction:
        """Each model hears all of it, in windows of the length that it was trained on."""
        if audio.duration < SHORTEST_RECORDING_SECONDS:
            return TOO_SHORT
        scans = [_scan(model, audio, metadata, model.clip_seconds) for model in self.models]
        verdict = self._prediction("recordings", [scan.recording() for scan in scans])
        timeline = mean_timeline([scan.timeline() for scan in scans])
        events = find_events(timeline, self.task) if verdict.probabilities else []
        return Prediction(verdict.label, verdict.probabilities, tuple(events), timeline)

    def windows(self, audio: Audio, metadata: Metadata, length: float) -> list[Finding]:
        if audio.duration < SHORTEST_RECORDING_SECONDS:
            return [Finding(0.0, audio.duration, TOO_SHORT)]
        hears_recordings = all(model.hears_recordings for model in self.models)
        scans = [_scan(model, audio, metadata, length, window_hop(length, hears_recordings)) for model in self.models]
        unit = "recordings" if hears_recordings else "cycles"
        return [
            Finding(start, end, self._prediction(unit, [scan.window(number) for scan in scans]))
            for number, (start, end) in enumerate(zip(scans[0].start.tolist(), scans[0].end.tolist(), strict=True))
        ]

    def cycles(self, audio: Audio, spans: Sequence[Span]) -> list[Finding]:
        """In order of time."""
        spans = sorted(spans, key=lambda span: span[:2])
        heard = [span for span in spans if not _is_point(span)]
        by_model = [_cycles(model, audio, heard) for model in self.models] if heard else []
        said = (self._prediction("cycles", of_span) for of_span in zip(*by_model, strict=True))
        return [Finding(span.start, span.end, TOO_SHORT if _is_point(span) else next(said)) for span in spans]

    def evaluate(
        self, data: str, split: str = "test", stream: "StreamConfig | None" = None, *, per: str | None = None
    ) -> tuple[dict[str, Any], "Scored"]:
        """The scores on a split, as in result.json, and the predictions behind them. `per` is cycle or recording."""
        from rsc_dist.prediction.evaluation import evaluate

        return evaluate(self.runs, str(data), split, per=per, stream=stream, backbone=self.backbone)[split]

    def _prediction(self, unit: str, judgements: Sequence[Judgement]) -> Prediction:
        """From each model's judgement."""
        calibrations = [calibration_for(model.calibrations, unit) for model in self.models]
        pairs = zip(calibrations, judgements, strict=True)
        mean = mean_judgement([Judgement(one.apply(probabilities), why) for one, (probabilities, why) in pairs])
        if mean.refusal:
            return Prediction(mean.refusal, None)
        if not np.isfinite(mean.probabilities).all():
            raise ValueError("the audio is far beyond full scale, which is 1")
        (number,) = decide(mean.probabilities[None], ensemble_threshold([one.threshold for one in calibrations]))
        classes = self.task.classes
        return Prediction(classes[number], dict(zip(classes, mean.probabilities.tolist(), strict=True)))


def _is_point(span: Span) -> bool:
    """Such as Audacity's point labels, which have no samples to read."""
    return 0 <= span.end - span.start < 0.001


def _scan(model: Labeller, audio: Audio, metadata: Metadata, length: float, hop: float | None = None) -> Scan:
    start = window_starts(audio.duration, length, hop or window_hop(length, model.hears_recordings))
    end = np.minimum(start + length, audio.duration)
    spans = [Span(first, last, metadata) for first, last in zip(start.tolist(), end.tolist(), strict=True)]
    return Scan(start, end, model.clip_seconds, _outputs(model, audio, spans))


def _cycles(model: Labeller, audio: Audio, spans: Sequence[Span]) -> list[Judgement]:
    if model.hears_recordings:
        for span in spans:
            audio.read(span.start, span.end)  # which refuses times that do not lie in the recording
        scan = _scan(model, audio, spans[0].metadata, model.clip_seconds)
        return [scan.cycle(span.start, span.end) for span in spans]
    outputs = _outputs(model, audio, spans)
    return [Judgement(*row) for row in zip(outputs["probabilities"], outputs["faults"].tolist(), strict=True)]


def _outputs(model: Labeller, audio: Audio, spans: Sequence[Span]) -> dict[str, np.ndarray]:
    parts = []
    for first in range(0, len(spans), BATCH):
        batch = spans[first : first + BATCH]
        sounds = [audio.read(span.start, span.end) for span in batch]
        outputs = model.outputs(sounds, [span.metadata for span in batch])
        parts.append(outputs | {"faults": np.array([fault(sound) or "" for sound in sounds])})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

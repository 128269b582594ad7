"""All that `rsc predict` can say of one file. Each part is worked out when it is first asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from rsc_dist.prediction.audio import Audio, file_audio
from rsc_dist.prediction.predictor import Finding, Prediction, Predictor
from rsc_dist.prediction.requests import Request


@dataclass(frozen=True)
class Findings:
    predictor: Predictor
    request: Request
    audio: Audio
    window_seconds: float

    @staticmethod
    @contextmanager
    def open(predictor: Predictor, request: Request, window_seconds: float) -> Iterator["Findings"]:
        with file_audio(request.path) as audio:
            yield Findings(predictor, request, audio, window_seconds)

    @cached_property
    def verdict(self) -> Prediction:
        return self.predictor.recording(self.audio, self.request.metadata)

    @cached_property
    def cycles(self) -> list[Finding]:
        return self.predictor.cycles(self.audio, self.request.cycles)

    def per(self, unit: str | None) -> list[Finding]:
        """`unit` is recording, event or window. None gives the cycles, or with no times the windows."""
        if unit == "recording":
            return [Finding(0.0, self.audio.duration, self.verdict)]
        if unit == "event":
            return [
                Finding(one.start, one.end, Prediction(one.label, one.probabilities)) for one in self.verdict.events
            ]
        if unit is None and self.request.cycles:
            return self.cycles
        return self.predictor.windows(self.audio, self.request.metadata, self.window_seconds)

    def picture(self) -> bytes:
        from rsc_dist.prediction.plot import draw

        task, lanes = self.predictor.task, {}
        if self.request.cycles:
            lanes["predicted"] = [(start, end, said.label) for start, end, said in self.cycles]
        if labelled := [(span.start, span.end, span.label) for span in self.request.cycles if span.label]:
            lanes["true"] = [(start, end, task.aliases.get(label, label)) for start, end, label in labelled]
        elif label := self.request.label:
            lanes["true"] = [(0.0, self.audio.duration, task.aliases.get(label, label))]
        return draw(self.request.path, task, self.verdict, lanes)

"""A recording's spectrogram, with the chance of each sound over time and any true labels."""

import io
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from rsc_dist.prediction.predictor import Prediction
from rsc_dist.reports.spectrogram import spectrogram
from rsc_dist.scoring.events import PRESENT, sound_chances
from rsc_dist.tasks import Task
from shards.audio import open_audio

COLOURS = ("#009e73", "#d55e00", "#0072b2", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""In the order of a task's classes."""
NO_CLASS = "#999999"
MOST_CAPTIONS = 40

Bars = Sequence[tuple[float, float, str]]
"""A start, an end and a label each."""


def draw(path: Path, task: Task, verdict: Prediction, lanes: Mapping[str, Bars]) -> bytes:
    """A PNG. `lanes` are rows of labelled stretches, by caption."""
    with open_audio(path) as file:
        decibels, seconds, top_hz = spectrogram(file)
    colours = dict(zip(task.classes, cycle(COLOURS)))
    figure = Figure(figsize=(11, 4.4 + 0.3 * len(lanes)), layout="constrained")
    image, chances, *strips = figure.subplots(2 + len(lanes), sharex=True, height_ratios=(8, 4, *[1] * len(lanes)))

    # A stethoscope's rumble can be 70 dB above a wheeze, so each frequency is shown against its own median.
    usual = np.median(decibels, axis=1, keepdims=True).clip(min=decibels.max() - 110)
    extent = (0, seconds, 0, top_hz)
    image.imshow(decibels - usual, "magma", vmin=0, vmax=30, origin="lower", aspect="auto", extent=extent)
    image.set(ylabel="Hz")
    image.set_title(f"{path.name}: {verdict.label}", loc="left", parse_math=False)

    chances.axhline(PRESENT, color=NO_CLASS, linewidth=0.8, linestyle=":")
    chances.set(ylabel="probability", ylim=(0, 1))
    if verdict.timeline:
        for sound, chance in sound_chances(verdict.timeline, task).items():
            chances.plot(verdict.timeline.centres, chance, color=colours[sound], label=sound)
        for text in chances.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False).get_texts():
            text.set_parse_math(False)
        for event in verdict.events:
            chances.axvspan(event.start, event.end, color=colours[event.label], alpha=0.15, linewidth=0)
    for strip, (caption, bars) in zip(strips, lanes.items(), strict=True):
        _draw_lane(strip, caption, bars, colours)
    figure.axes[-1].set(xlabel="seconds", xlim=(0, seconds))
    figure.savefig(png := io.BytesIO(), format="png", dpi=110)
    return png.getvalue()


def _draw_lane(axes: Axes, caption: str, bars: Bars, colours: dict[str, str]) -> None:
    fills = [colours.get(label, NO_CLASS) for _, _, label in bars]
    axes.broken_barh([(start, end - start) for start, end, _ in bars], (0, 1), facecolors=fills, edgecolor="white")
    for (start, end, label), fill in zip(bars, fills, strict=True) if len(bars) <= MOST_CAPTIONS else ():
        text = axes.text((start + end) / 2, 0.45, label, ha="center", va="center", c="white", size=8, parse_math=False)
        text.set_path_effects([withStroke(linewidth=3, foreground=fill)])  # for where it is wider than its bar
    axes.tick_params(length=0)
    axes.set_yticks([0.5], [caption])
    axes.set(ylim=(0, 1), frame_on=False)

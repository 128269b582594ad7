"""A report: one self-contained HTML page, with its tables beside it as CSV, Markdown and LaTeX."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from rsc_dist.reports.tables import Table
from shards import store
from shards.errors import without_secrets

REPORT = "report.html"
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999"]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: Mapping[str, Any]
    """By name, (x, y) points."""
    style: str = "-"
    """A matplotlib format string."""

    def data_url(self) -> str:
        import matplotlib
        from matplotlib.figure import Figure

        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "0", "text.parse_math": False}):
            figure, image = Figure(figsize=(5.2, 3.3)), io.BytesIO()
            axes = figure.add_axes((0.14, 0.16, 0.83, 0.74), title=self.title, xlabel=self.x_label, ylabel=self.y_label)
            axes.set_prop_cycle(color=COLOURS)
            lines = [axes.plot(*zip(*points, strict=True), self.style, ms=4)[0] for points in self.series.values()]
            axes.legend(lines, list(self.series), fontsize="small")
            if all(isinstance(x, int) for points in self.series.values() for x, _ in points):
                axes.locator_params("x", integer=True, min_n_ticks=1)
            axes.spines[["top", "right"]].set_visible(False)
            figure.savefig(image, format="svg", metadata={"Date": None})
        return data_url("image/svg+xml", image.getvalue())


@dataclass(frozen=True)
class Clip:
    """A patient's audio. It belongs in no report."""

    title: str
    lines: Sequence[str]
    image_url: str
    audio_url: str
    start: float
    """Seconds from the start of the recording."""
    end: float
    top_hz: float
    marks: Sequence[tuple[float, float, str, bool]]
    """The annotated cycles: a start and an end as fractions of the width, a label, and whether it is abnormal."""


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    tables: Mapping[str, Table] = field(default_factory=dict)
    """By caption."""
    charts: Sequence[Chart] = ()
    name: str = ""
    """Starts the names of its tables' files."""
    terms: Sequence[str] = ()
    """Lines that explain its columns."""
    clips: Sequence[Clip] = ()


def write(folder: str, kind: str, lead: str, sections: Sequence[Section]) -> str:
    """Write the report of the run or sweep in `folder`. Returns the page's URL."""
    for section in sections:
        for caption, table in section.tables.items():
            name = "-".join(re.findall(r"\w+", f"{section.name} {caption}".lower()))
            for suffix, text in (("csv", table.csv()), ("md", table.markdown()), ("tex", table.latex())):
                store.write(store.join(folder, "tables", f"{name}.{suffix}"), text.encode())
    url = store.join(folder, REPORT)
    store.write(url, render(f"{kind} {name_of(folder)}", lead, sections).encode())
    return url


def render(title: str, lead: str, sections: Sequence[Section]) -> str:
    source = Path(__file__).with_suffix(".html").read_text()
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return template.render(title=title, lead=lead, sections=sections)


def name_of(folder: str) -> str:
    path = store.local_path(folder)
    return path.resolve().name if path else without_secrets(folder).rstrip("/").rpartition("/")[2]


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"

"""Collect the rows of one audio file, check that they agree, and derive the label of the whole recording."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shards.audio import LONGEST_CYCLE_SECONDS
from shards.corpora import labels
from shards.cycles import ABNORMAL, LABELS, POOR_QUALITY, Cycle, Recording, combine_labels
from shards.errors import Problems

Span = tuple[float, float] | None
"""Start and end in seconds. None is the row with no times, which labels the whole recording."""


@dataclass(kw_only=True)
class Listing:
    source_location: str
    """The first row, for messages."""
    path: Path
    """As the source gives it, before symbolic links are resolved."""
    metadata: dict[str, Any]
    extra: dict[str, str]
    """The further columns of the first row."""
    cycles: dict[Span, Cycle] = field(default_factory=dict)
    merged_row_count: int = 0

    def check_metadata(self, metadata: dict[str, Any]) -> None:
        for name, value in metadata.items():
            if str(value).lower() != str(self.metadata[name]).lower():
                raise ValueError(
                    f"the {name} is {value}, but {self.metadata[name]} for the same audio at {self.source_location}"
                )

    def add_cycle(self, span: Span, cycle: Cycle) -> None:
        """Add a row. Rows of one span become one cycle, unless they contradict each other."""
        if (other := self.cycles.setdefault(span, cycle)) is cycle:
            return
        duplicate = f"lists the same stretch of the same audio as {other.where}"
        if not labels.can_coincide(cycle.label, other.label):
            raise ValueError(f"{duplicate}, with the label {cycle.label} in place of {other.label}; remove one row")
        if differing := sorted({name for name, _ in cycle.extra.items() ^ other.extra.items()}):
            raise ValueError(f"{duplicate}, with another {differing[0]}; remove one row, or skip that column")
        self.merged_row_count += 1
        if cycle.label != other.label:
            source_label = other.source_label and " + ".join(sorted([other.source_label, cycle.source_label or ""]))
            self.cycles[span] = replace(
                other, label=combine_labels([cycle.label, other.label]), source_label=source_label
            )

    def build_recording(self, name: str, audio: Path, has_skipped_findings: bool, problems: Problems) -> Recording:
        """`has_skipped_findings` is whether a skipped row of this file may describe an abnormal sound."""
        whole = self.cycles.get(None)
        cycles = [cycle for span, cycle in self.cycles.items() if span]
        is_timed = bool(cycles) or not whole
        if whole:
            _check_cycles_against_whole(whole, cycles, problems)
            label = whole.label
            extra = whole.extra
            if not cycles and label != POOR_QUALITY and whole.end <= LONGEST_CYCLE_SECONDS:
                cycles = [whole]
        else:
            # With no cycles, all its rows are breath phases: it was annotated, and no sound was marked.
            label = None if cycles or has_skipped_findings else "normal"
            first = cycles[0].extra if cycles else self.extra
            extra = {key: text for key, text in first.items() if all(cycle.extra.get(key) == text for cycle in cycles)}
        return Recording(
            name=name,
            audio=audio,
            where=self.source_location,
            cycles=cycles,
            label=label,
            source_label=whole.source_label if whole else None,
            timed=is_timed,
            has_skipped_findings=has_skipped_findings,
            extra=extra,
            **self.metadata,
        )


def _check_cycles_against_whole(whole: Cycle, cycles: list[Cycle], problems: Problems) -> None:
    """A recording's label must include every sound of its cycles."""
    if whole.label not in LABELS:
        return
    for cycle in cycles:
        is_unspecified = cycle.label == ABNORMAL and whole.label != "normal"
        if not is_unspecified and combine_labels([whole.label, cycle.label]) != whole.label:
            problems.add(
                cycle.where,
                f"the cycle is {cycle.label}, but its whole recording is {whole.label} at {whole.where}; "
                "correct one of the labels",
            )

"""Store the results of `rsc calibrate` without a lock, so that concurrent calibrations all take effect.

Each one appends a numbered entry to a log of create-only files, and then applies the whole log to the model. It repeats
that if the log has grown meanwhile, so the last write to the model always includes every entry.
"""

import uuid
from dataclasses import asdict
from typing import Any

from rsc_dist.runs.calibration import Calibration, read_calibrations, write_calibrations
from rsc_dist.runs.seen import CALIBRATION, read_calibrated_on, write_seen
from rsc_dist.stream.seen import Seen
from shards import store

LOG_DIRECTORY = "calibrations"


def commit_calibration(run: str, model_directory: str, unit: str, calibration: Calibration, seen: Seen | None) -> None:
    """Replace the calibration of `unit`, and add `seen` to the model's record of calibration data.

    `run` equals `model_directory` for a model without its run, which stores no patient ids.
    """
    log_directory = store.join(run, LOG_DIRECTORY)
    entry_id = uuid.uuid4().hex
    if seen:
        record_directory = store.join(log_directory, entry_id)
        audio_directory = record_directory if run == model_directory else store.join(record_directory, "model")
        write_seen(record_directory, audio_directory, seen, CALIBRATION)
    entry = store.json_bytes({"id": entry_id, "unit": unit, "calibration": asdict(calibration), "has_seen": bool(seen)})
    index = 0
    while not store.create(_get_entry_url(log_directory, index), entry):
        index += 1

    applied_count = 0
    while len(entries := _read_entries(log_directory)) > applied_count:
        _apply_entries(run, model_directory, entries)
        applied_count = len(entries)


def _apply_entries(run: str, model_directory: str, entries: list[dict[str, Any]]) -> None:
    """Write the record of the data first, so that a kill never leaves a threshold whose patients can be scored."""
    if entry_ids := [entry["id"] for entry in entries if entry["has_seen"]]:
        seen = read_calibrated_on(run)
        for entry_id in entry_ids:
            seen |= read_calibrated_on(store.join(run, LOG_DIRECTORY, entry_id))
        write_seen(run, model_directory, seen, CALIBRATION)
    updates = {entry["unit"]: Calibration(**entry["calibration"]) for entry in entries}
    write_calibrations(model_directory, read_calibrations(model_directory) | updates)


def _read_entries(log_directory: str) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    while entry := store.read_json(_get_entry_url(log_directory, len(entries))):
        entries.append(entry)
    return entries


def _get_entry_url(log_directory: str, index: int) -> str:
    return store.join(log_directory, f"{index:04d}.json")

"""How a model's probabilities are corrected, and turned into a class. Free of torch."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from shards import store
from shards.errors import UserError, require

FORMAT = 1
FILE = "calibration.json"
PENDING = {"format": FORMAT, "pending": True}
"""The content of the file from when a run saves its model until it has calibrated it."""


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    abnormal_odds: float = 1.0
    """A factor on every abnormal class."""
    threshold: float | None = None
    """From this chance of abnormal on, the likeliest such class is predicted. None takes the likeliest class."""
    set_for: str | None = None
    """What the user asked of `rsc calibrate`, such as "90% sensitivity". A run's own scores are from before that."""

    def apply(self, probabilities: Any) -> Any:
        """(..., classes), as an array or a tensor."""
        scaled = probabilities ** (1 / self.temperature) * self.abnormal_odds
        scaled[..., 0] = scaled[..., 0] / self.abnormal_odds
        return scaled / scaled.sum(-1)[..., None]


def calibration_for(calibrations: dict[str, Calibration], unit: str) -> Calibration:
    """The unit's own. Recordings that have none get the temperature of cycles, so that the two agree on one breath."""
    if unit == "recordings" and unit not in calibrations and "cycles" in calibrations:
        return Calibration(calibrations["cycles"].temperature)
    return calibrations.get(unit, Calibration())


def decide(probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
    """(rows, classes) -> (rows,)"""
    if threshold is None:
        return probabilities.argmax(axis=1)
    return np.where(1 - probabilities[:, 0] >= threshold, 1 + probabilities[:, 1:].argmax(axis=1), 0)


def ensemble_threshold(thresholds: list[float | None]) -> float | None:
    """The mean of the models', of which one that has none counts as a half."""
    if all(one is None for one in thresholds):
        return None
    return float(np.mean([0.5 if one is None else one for one in thresholds]))


def describe_pending_calibration(model_directory: str) -> str:
    return (
        f"{model_directory} is not calibrated yet, because its run has not finished. If the run was stopped, run the "
        "same `rsc train` again: it calibrates the model without training it again."
    )


def mark_calibration_pending(model_directory: str) -> None:
    store.create(store.join(model_directory, FILE), store.json_bytes(PENDING))


def has_calibration(model_directory: str) -> bool:
    return store.read_json(store.join(model_directory, FILE)) not in (None, PENDING)


def read_calibrations(folder: str) -> dict[str, Calibration]:
    """Those of a model's folder: for `cycles`, for `recordings`, both or neither."""
    stored = store.read_json(store.join(folder, FILE)) or {"format": FORMAT}
    if stored == PENDING:
        raise UserError(describe_pending_calibration(folder))
    require(stored.pop("format", None) == FORMAT, f"{folder} has a calibration of a later format. Upgrade rsc-dist.")
    return {unit: Calibration(**values) for unit, values in stored.items()}


def write_calibrations(folder: str, calibrations: dict[str, Calibration]) -> None:
    stored = {unit: asdict(one) for unit, one in calibrations.items()}
    store.write_json(store.join(folder, FILE), {"format": FORMAT, **stored})

"""Cross-validation in a sweep: the runs that `folds` or `hold_out` makes of one row and seed."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from rsc_dist.settings.config import Config
from shards.dataset import Dataset, sha256
from shards.errors import require


class Fold(NamedTuple):
    title: str
    suffix: str
    """Ends the name of its run."""
    config: Config


class Folds:
    """What a sweep file says of cross-validation."""

    def __init__(self, content: Mapping[str, Any]) -> None:
        self.count: int | None = content.get("folds")
        self.column, self.values = content.get("hold_out"), None
        require(self.count is None or self.column is None, "give folds or hold_out, not both.")
        require(self.count is None or self.count >= 2, "folds must be at least 2.")
        if isinstance(self.column, dict):
            require(
                len(self.column) == 1 and all(isinstance(values, list) for values in self.column.values()),
                "hold_out must be a column, or a column with its values, as in {device: [Meditron, LittC2SE]}.",
            )
            ((self.column, self.values),) = self.column.items()
        self._values_in: dict[tuple[str, ...], list[str]] = {}

    def of(self, config: Config) -> list[Fold]:
        """The folds of a row. There are none if the file does not cross-validate."""
        if self.count is None and self.column is None:
            return []
        require(
            not config.validation.is_cross_validation,
            "the file's folds or hold_out sets validation.folds, .fold and .hold_out. Do not set them as well.",
        )

        def fold(title: str, suffix: str, **settings: Any) -> Fold:
            return Fold(title, suffix, replace(config, validation=replace(config.validation, **settings)))

        if self.count:
            return [
                fold(f"fold {at}", f"-fold{at}of{self.count}", folds=self.count, fold=at) for at in range(self.count)
            ]
        held_out = [f"{self.column}={value}" for value in self._values(config)]
        return [fold(one, f"-{_slug(one)}", hold_out=one) for one in held_out]

    def _values(self, config: Config) -> list[str]:
        data = tuple(config.data)
        if self.values is None and data not in self._values_in:
            require(data, f"hold_out takes the values of {self.column} from the data. Give --data.")
            self._values_in[data] = _train_values(data, str(self.column))
        given = self._values_in[data] if self.values is None else self.values
        values = list({str(value).lower(): str(value) for value in given}.values())  # as a run, which ignores case
        require(len(values) > 1, f"hold_out needs two or more values of {self.column}, and there are {len(values)}.")
        return values


def _train_values(data: tuple[str, ...], column: str) -> list[str]:
    from rsc_dist.stream.catalog import Catalog

    catalog = Catalog([Dataset.open(url) for url in data])
    return catalog.column(column).among(catalog.rows("train", range(len(data))))


def _slug(text: str) -> str:
    """Safe in a path. The digest keeps values apart that differ only in what is left out."""
    words = "-".join(re.findall("[a-z0-9]+", text.lower()))
    return f"{words[:30]}-{sha256(text.lower().encode())[:6]}"

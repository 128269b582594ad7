"""A sweep file as a checked list of runs, and the tables that they fill."""

import itertools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rsc_dist.settings import recipe
from rsc_dist.settings.config import Config
from rsc_dist.settings.models import AUDIO_BACKBONES, TEXT_BACKBONES
from rsc_dist.sweeps.files import read_files
from rsc_dist.sweeps.folds import Fold, Folds
from rsc_dist.sweeps.plans import FORMAT
from shards import store
from shards.dataset import sha256
from shards.errors import UserError, require, suggest, without_secrets

MOST_RUNS = 2000

_WEIGHTS = ("audio.weights", "text.weights", "direct.weights")
_SOURCES = (*_WEIGHTS, "init", "data", "ood")


@dataclass
class Sweep:
    out: str
    runs: dict[str, Config] = field(default_factory=dict)
    """By name."""
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By the name of its file: a title, and rows of a name, seeds, folds, runs and published figures."""

    def title_of(self, run: str) -> str:
        """The first row that has the run."""
        return next(row["name"] for table in self.tables.values() for row in table["rows"] if run in row["runs"])

    def to_json(self) -> str:
        runs = {name: recipe.changed(config) for name, config in self.runs.items()}
        return json.dumps({"out": self.out, "runs": runs, "tables": self.tables}, separators=(",", ":"))


def run_url(out: str, name: str) -> str:
    return store.join(out, "runs", name)


def row_of(name: str) -> str:
    """The part of a run's name that the runs of its row share."""
    return re.sub(r"-seed\d+(-.*)?$", "", name)


@dataclass
class _Overrides:
    """What the command line says of every run."""

    settings: Mapping[str, Any]
    weights: Mapping[str, str]
    replaced: dict[str, Any] = field(default_factory=dict)

    def check(self, content: Mapping[str, Any]) -> None:
        """Refuse to replace a setting that tells the rows apart, since their names would then be untrue."""
        varied = {f"the variant {name}": variant or {} for name, variant in content.get("variants", {}).items()}
        for where, settings in (varied | {"the grid": content.get("grid", {})}).items():
            for key, _ in recipe.flatten(settings):
                require(
                    key not in self.settings or key in _WEIGHTS,
                    f"--{key} would replace the value in {where}. Leave out the flag, or edit the file.",
                )

    @property
    def flags(self) -> str:
        """Those that change the results, for the report."""
        machine = Config().settings().keys() - Config().settings(machine=False).keys()
        words = [f"--{key} {value}" for key, value in self.settings.items() if key not in machine]
        return without_secrets(" ".join(words))

    def over(self, written: dict[str, Any]) -> dict[str, Any]:
        backbones = {key: str(written.get(key.replace("weights", "backbone"))) for key in _WEIGHTS if written.get(key)}
        moved = {key: self.weights[backbone] for key, backbone in backbones.items() if backbone in self.weights}
        given = moved | dict(self.settings)
        for key in (key for key in _SOURCES if key in given and written.get(key)):
            first = self.replaced.setdefault(f"{key} {given[key]}", written[key])
            mend = "Use --weights BACKBONE=SOURCE" if key in _WEIGHTS and key not in moved else "Edit the file"
            require(first == written[key], f"{given[key]} cannot stand for both {first} and {written[key]}. {mend}.")
        return written | given


def read(url: str, out: str, settings: Mapping[str, Any], weights: Mapping[str, str] | None = None) -> Sweep:
    """`settings` apply to every run, and `weights` to every encoder with that backbone."""
    require(not {"seed", "recipe"} & settings.keys(), "a sweep takes its recipe and its seeds from its file.")
    for name in weights or {}:
        known = AUDIO_BACKBONES | TEXT_BACKBONES
        require(name in known, f"--weights: there is no backbone {name}. {suggest(name, known)}")
    sweep, overrides = Sweep(out), _Overrides(settings, weights or {})
    for source, content in read_files(url):
        try:
            _add_table(sweep, source, content, overrides)
        except UserError as error:
            raise UserError(f"{source}: {error}") from None
    return sweep


def _add_table(sweep: Sweep, url: str, content: dict[str, Any], overrides: _Overrides) -> None:
    seeds = content.get("seeds", [0])
    require(
        all(type(seed) is int for seed in seeds) and 0 < len(seeds) == len(set(seeds)),
        "seeds must be distinct integers.",
    )
    published = {without_secrets(name): figures for name, figures in content.get("published", {}).items()}
    settings_of, cross_validation, rows = _rows(content, len(seeds)), Folds(content), []
    overrides.check(content)
    for title, settings in settings_of.items():
        try:
            require(not {"seed", "out"} & settings.keys(), "seed and out are set by the sweep.")
            base = settings.pop("recipe", content.get("recipe"))
            require(base, "it has no recipe.")
            written = recipe.read(str(base), beside=url) | settings
            config = recipe.build(overrides.over(written))
            # The sources that the files name tell rows apart. The command line only says where they lie.
            sources = {key: written[key] for key in _SOURCES if written.get(key)}
            folds = cross_validation.of(config)
            runs = _add_runs(sweep, _stem(config, sources), seeds, folds or [Fold("", "", config)])
        except UserError as error:
            raise UserError(f"{title}: {error}") from None
        row = {"name": title, "seeds": seeds, "folds": [fold.title for fold in folds], "runs": runs}
        rows.append(row | {"published": _figures(title, published.pop(title, {}))})
    for title in published:
        raise UserError(f"published has no row {title}. {suggest(title, [str(row['name']) for row in rows])}")
    name = re.sub(r"[^\w-]", "-", without_secrets(url).rpartition("/")[2].rsplit(".", 1)[0])
    title = without_secrets(content.get("title", name))
    table = {"format": FORMAT, "file": _file_id(url), "title": title, "flags": overrides.flags, "rows": rows}
    require(sweep.tables.setdefault(name, table) == table, f"another included file is also named {name}.")


def _add_runs(sweep: Sweep, stem: str, seeds: list[int], folds: list[Fold]) -> list[str]:
    names = []
    for seed, fold in itertools.product(seeds, folds):
        names.append(name := f"{stem}-seed{seed}{fold.suffix}")
        sweep.runs[name] = replace(fold.config, seed=seed, out=run_url(sweep.out, name))
        require(len(sweep.runs) <= MOST_RUNS, f"a sweep may have at most {MOST_RUNS} runs.")
    return names


def _file_id(url: str) -> str:
    """Tells two files of one name apart, and keeps the user's paths out of the sweep's folder."""
    path = store.local_path(url)
    return sha256((str(path.resolve()) if path else without_secrets(url)).encode())[:16]


def _rows(content: dict[str, Any], seeds: int) -> dict[str, dict[str, Any]]:
    """The settings of each variant at each point of the grid, by the row's name."""
    variants, grid = content.get("variants") or {"": {}}, dict(recipe.flatten(content.get("grid", {})))
    require(all(isinstance(values, list) and values for values in grid.values()), "each key of grid needs a list.")
    require(all(isinstance(one or {}, dict) for one in variants.values()), "each variant needs keys and values.")
    count = seeds * len(variants) * math.prod(map(len, grid.values()))
    require(count <= MOST_RUNS, f"it has {count} runs, and a sweep may have at most {MOST_RUNS}.")
    rows: dict[str, dict[str, Any]] = {}
    for name, variant in variants.items():
        own = dict(recipe.flatten(variant or {}))
        for key in own.keys() & grid.keys():
            raise UserError(f"both the variant {name} and the grid set {key}. Take it out of one of them.")
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            parts = filter(None, [name, *(f"{key} {value}" for key, value in point.items())])
            title = ", ".join(map(without_secrets, parts)) or without_secrets(str(content.get("recipe")))
            if title in rows:  # as with two links that differ only in their queries
                title = f"{title} (row {len(rows) + 1})"
            rows[title] = dict(recipe.flatten(content.get("overrides", {}))) | own | point
    return rows


def _stem(config: Config, sources: dict[str, Any]) -> str:
    """A row's part of its runs' names: from the settings that define the result, so that every sweep file agrees."""
    settings = recipe.changed(replace(config, seed=0), machine=False) | sources
    return f"{config.audio.backbone}-{sha256(json.dumps(settings, sort_keys=True).encode())[:10]}"


def _figures(title: str, figures: Any) -> dict[str, Any]:
    def is_triple(value: Any) -> bool:
        return isinstance(value, list) and len(value) == 3 and all(isinstance(x, int | float | None) for x in value)

    require(
        isinstance(figures, dict) and figures.keys() <= {"test", "ood"} and all(map(is_triple, figures.values())),
        f"published figures of {title} must look like {{test: [specificity, sensitivity, score], ood: [...]}}.",
    )
    return figures

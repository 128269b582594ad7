"""What a run was made from: its recipe, its data sets and its first weights."""

import json
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from rsc_dist.runs.folder import IDENTITY, RunFolder
from rsc_dist.settings import recipe
from rsc_dist.settings.config import Config
from shards.errors import without_secrets

HEADINGS = ("recipe", "changed settings", "data", "out-of-distribution data", "started from", "pretrained weights")


def identity(folder: RunFolder) -> dict[str, Any]:
    return (folder.read(IDENTITY) or {}).get("identity", {})


def data_sets(folder: RunFolder, result: dict[str, Any]) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    """The entries of `result` for the data sets of --data, and for that of --ood."""
    own = len(result["data"]) - bool(identity(folder).get("ood"))
    return result["data"][:own], result["data"][own:]


def describe(folder: RunFolder, result: dict[str, Any], ignored: Collection[str] = ()) -> dict[str, str]:
    """Text by heading, for all that the run has. The `ignored` settings do not count as changes."""
    name, changes = nearest_recipe(identity(folder))
    own, ood = data_sets(folder, result)
    weights = dict(result.get("weights", {}))
    init = weights.pop("init", "")
    texts = (
        name,
        ", ".join(f"{key} {_shown(value)}" for key, value in changes.items() if key not in ignored),
        ", ".join(map(_named, own)),
        ", ".join(map(_named, ood)),
        init,
        "" if init else ", ".join(f"{encoder}: {source}" for encoder, source in weights.items()),
    )
    return {heading: without_secrets(text) for heading, text in zip(HEADINGS, texts, strict=True) if text}


def nearest_recipe(settings: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The shipped recipe from which the fewest settings differ, and those settings. A run stores no recipe's name."""
    own = _complete(settings)
    changes = {
        name: {key: own.get(key) for key in own | theirs if own.get(key) != theirs.get(key)}
        for name, theirs in _shipped().items()
    }
    return min(changes.items(), key=lambda found: len(found[1]))


@cache
def _shipped() -> dict[str, dict[str, Any]]:
    return {name: _complete(recipe.read(name)) for name in recipe.shipped()}


def _complete(settings: Mapping[str, Any]) -> dict[str, Any]:
    """All the settings that define a result, but for the seed, as JSON holds them."""
    defaults = dict(recipe.flatten(Config().settings(machine=False)))
    given = {
        key: value for key, value in recipe.flatten(settings) if key in defaults or key.startswith(recipe.OPEN_SECTIONS)
    }
    return json.loads(json.dumps(defaults | given | {"seed": None}))


def _named(data: dict[str, str]) -> str:
    return f"{data['corpus']} ({data['url']})"


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

"""The `plans` folder of a sweep: for each sweep file, which runs fill which row of its table."""

import itertools
from collections.abc import Mapping
from typing import Any

from shards import store
from shards.errors import require, without_secrets

FORMAT = 2
"""In format 1 no row has folds. Its readers would take them for seeds."""
PLANS = "plans"


def record_tables(out: str, tables: Mapping[str, Any]) -> None:
    """A table replaces the earlier one of its own file. Another file of the same name gets NAME-2, and so on."""
    for name, table in tables.items():
        for number in itertools.count(1):
            url = store.join(out, PLANS, f"{name}.json" if number == 1 else f"{name}-{number}.json")
            if store.create(url, store.json_bytes(table)):
                break
            if _replaces(table, _read(url)):
                store.write_json(url, table)
                break


def read_tables(out: str) -> dict[str, dict[str, Any]]:
    names = sorted(name.removesuffix(".json") for name in store.sizes(store.join(out, PLANS)))
    return {name: _read(store.join(out, PLANS, f"{name}.json")) for name in names}


def _read(url: str) -> dict[str, Any]:
    table = store.read_json(url)
    require(table["format"] <= FORMAT, f"{url} has a later format. Upgrade rsc-dist.")
    for row in table["rows"]:
        row["name"] = without_secrets(row["name"])  # the first release stored it as it was typed
    return table


def _replaces(table: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
    """Whether both are from one file. One that has moved is recognised if it still has every row and run."""
    if table["file"] == earlier.get("file"):
        return True
    runs = {row["name"]: set(row["runs"]) for row in table["rows"]}
    return all(runs.get(row["name"], set()).issuperset(row["runs"]) for row in earlier["rows"])

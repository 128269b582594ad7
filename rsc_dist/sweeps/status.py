"""How the runs of a sweep stand, from the store alone."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from rsc_dist.runs.folder import IDENTITY, RESULT, STATUS, RunFolder
from rsc_dist.settings.config import Config
from rsc_dist.sweeps.grid import row_of, run_url
from shards import store
from shards.errors import without_secrets

STALLED_SECONDS = 600
"""A run that trains reports several times a minute."""


class Standing(NamedTuple):
    state: str
    """waiting, running, stalled, failed or done."""
    step: int | None = None
    steps: int | None = None
    error: str | None = None
    result: dict[str, Any] | None = None
    inputs: dict[str, Any] | None = None
    """Of a run that is done: the digests of its data and its first weights."""


def standings(out: str, names: Iterable[str]) -> dict[str, Standing]:
    names = list(names)
    with ThreadPoolExecutor(8) as pool:
        found = dict(zip(names, pool.map(lambda name: _standing(out, name), names), strict=True))
    first_of_row: dict[str, str] = {}
    for name, one in found.items():
        if one.inputs is not None:
            first = first_of_row.setdefault(row_of(name), name)
            if one.inputs != found[first].inputs:
                error = f"it has other data or weights than {first}, so it is left out. Choose another --out."
                found[name] = Standing("failed", one.step, one.steps, error)
    return found


def check_folders(out: str, names: Iterable[str], config_of: Callable[[str], Config]) -> list[Config]:
    """Return the configs of the runs that have started. Refuse the sweep if any of them has other data."""
    names = list(names)
    with ThreadPoolExecutor(8) as pool:
        begun = pool.map(lambda name: RunFolder(run_url(out, name)).read(IDENTITY), names)
        configs = [config_of(name) for name, identity in zip(names, begun, strict=True) if identity]
        list(pool.map(lambda config: RunFolder(str(config.out)).finished(config), configs))
    return configs


def inherit_data_versions(config: Config, sweep_configs: Iterable[Config]) -> None:
    """Give a run that has not started the data versions of one that has, so that `--add` cannot divide a sweep."""
    directory = RunFolder(str(config.out))
    if directory.read(IDENTITY):
        return
    for other in sweep_configs:
        other_directory = RunFolder(str(other.out))
        if (other.data, other.ood) == (config.data, config.ood) and other_directory.read(IDENTITY):
            directory.write_data_record(other_directory.read_data_versions())
            return


def record_failure(out: str, name: str, error: str) -> None:
    """For a run that could not say so itself: it failed before it began, or was killed."""
    store.write_json(_failure(out, name), {"state": "failed", "time": time.time(), "error": without_secrets(error)})


def clear_failures(out: str, names: Iterable[str]) -> None:
    """For runs that were found done, whatever an earlier command made of them."""
    recorded = store.sizes(store.join(out, "failures"))
    for name in names:
        if f"{name}.json" in recorded:
            store.remove(_failure(out, name))


def _failure(out: str, name: str) -> str:
    return store.join(out, "failures", f"{name}.json")


def _standing(out: str, name: str) -> Standing:
    folder = RunFolder(run_url(out, name))
    status, failure = folder.read(STATUS) or {"state": "waiting", "time": 0}, store.read_json(_failure(out, name))
    progress = status.get("step"), status.get("steps")
    if failure and failure["time"] > status["time"]:  # even with a result, which a later launch may have refused
        status = failure
    elif result := folder.read(RESULT):
        return Standing("done", *progress, result=result, inputs=_inputs(folder))
    if status["state"] == "failed":
        return Standing("failed", *progress, error=status["error"])
    if status["state"] in ("waiting", "stopped"):
        return Standing("waiting", *progress)
    return Standing("stalled" if time.time() - status["time"] > STALLED_SECONDS else "running", *progress)


def _inputs(folder: RunFolder) -> dict[str, Any]:
    """The digests in a run's identity, such as `the content of init`. Its name covers the rest."""
    identity = (folder.read(IDENTITY) or {}).get("identity", {})
    keys = [key for key in identity if key in ("data", "ood", "recordings") or key.startswith("the ")]
    return {key: identity[key] for key in keys if identity[key]}

"""A run's folder: what the run is, which launch may write to it, and how far it has come. Free of torch."""

import csv
import io
import json
import threading
import time
import uuid
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from rsc_dist.settings import recipe
from rsc_dist.settings.config import Config
from rsc_dist.settings.plugins import source_digest
from shards import store
from shards.dataset import Dataset, Version, sha256
from shards.errors import Failure, require, without_secrets
from shards.stamps import stamp

FORMAT = 1
IDENTITY, CONFIG, STATUS, METRICS = "run.json", "config.yaml", "status.json", "metrics.jsonl"
TRAINING, RESULT = "training.json", "result.json"
DATA_RECORD = "data.json"


class Superseded(Failure):
    """A later launch has taken the run over."""

    exit_status = 75


def identify(config: Config, datasets: Sequence[Dataset]) -> dict[str, Any]:
    """Return what defines the result: the settings that are not the machine's, and the digests of `datasets`."""
    training_datasets = datasets[: len(config.data)]
    identity = config.settings(machine=False) | {
        "data": [dataset.digest[:16] for dataset in training_datasets],
        "ood": config.ood and datasets[-1].digest[:16],
    }
    if config.recording.enabled:
        identity["recordings"] = [str(dataset.recordings_digest)[:16] for dataset in training_datasets]
    identity |= {f"the source of {path}": source_digest(path) for path in config.custom_classes}
    if config.score.best_on_test:  # epochs that went by unscored cannot be scored later
        identity["score.test"] = config.score.test
    return identity


def weight_sources(config: Config) -> dict[str, str]:
    """Where the run's first weights lie."""
    return {name: without_secrets(source) for name, source in _sources(config).items()}


def weight_stamps(config: Config) -> dict[str, str]:
    """Stamps that change when those weights do. There is none for a hub name, or for a path that is gone."""
    return {name: found for name, source in _sources(config).items() if (found := stamp(source))}


def has_same_weights(result: dict[str, Any] | None, config: Config) -> bool:
    """Whether a result is from the very weights of `config`. Any that were moved or touched must be read to tell."""
    if result is None or result["weights"] != weight_sources(config):
        return False
    return weight_stamps(config).items() <= result.get("weight_stamps", {}).items()


def _sources(config: Config) -> dict[str, str]:
    sources = {name: section.weights for name, section in config.encoders.items()} | {"init": config.init}
    return {name: source for name, source in sources.items() if source}


class RunFolder:
    def __init__(self, url: str) -> None:
        self.url = url
        self.attempt = 0
        """This launch's number, once it has claimed the run."""
        self._status: dict[str, object] = {}
        self._status_lock = threading.Lock()

    def path(self, *names: str) -> str:
        return store.join(self.url, *names)

    def read(self, name: str) -> Any:
        """A JSON file of the run, or None."""
        return store.read_json(self.path(name))

    def history(self) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in store.read(self.path(METRICS)).splitlines()]
        except FileNotFoundError:
            return []

    def predictions(self, scored: str) -> list[dict[str, str]]:
        return list(csv.DictReader(io.StringIO(store.read(self.path("predictions", f"{scored}.csv")).decode())))

    def read_data_record(self) -> dict[str, Any]:
        """Return the content of data.json, or an empty dict if the run has none."""
        record = self.read(DATA_RECORD) or {}
        stored_format = record.get("format", FORMAT)
        require(stored_format == FORMAT, f"{self.path(DATA_RECORD)} has format {stored_format}. Upgrade rsc-dist.")
        return record

    def write_data_record(self, versions: Sequence[Version], split_digest: str | None = None) -> None:
        record = {"format": FORMAT, "versions": [version._asdict() for version in versions], "split": split_digest}
        self.write(DATA_RECORD, store.json_bytes(record))

    def read_data_versions(self) -> list[Version]:
        """Return the version of each `data` data set and then of `ood`. A new run has none."""
        if record := self.read_data_record():
            return [Version(**version) for version in record["versions"]]
        identity = (self.read(IDENTITY) or {}).get("identity", {})
        digests = filter(None, [*identity.get("data", ()), identity.get("ood")])
        return [Version(*pair) for pair in zip_longest(digests, identity.get("recordings", ()))]

    def open_datasets(self, config: Config) -> list[Dataset]:
        """Open `config.data` and then `config.ood`, at the versions with which the run started.

        A data set that never had that version is opened as it is now, and `check` refuses it.
        """
        datasets = [Dataset.open(url) for url in filter(None, [*config.data, config.ood])]
        for index, version in enumerate(self.read_data_versions()[: len(datasets)]):
            datasets[index] = datasets[index].find_version(version) or datasets[index]
        return datasets

    def check(self, identity: dict[str, Any]) -> None:
        """Refuse to go on if the folder holds a run that differs in any of these keys."""
        stored = self.read(IDENTITY)
        if stored is None:
            return
        require(
            stored.get("format") == FORMAT,
            f"{self.url} has run format {stored.get('format')}. Upgrade rsc-dist.",
        )
        before = Config().settings(machine=False) | stored["identity"]  # a later setting was at its default
        changes = [
            f"{key} was {json.dumps(before.get(key))} and is now {json.dumps(value)}"
            for key, value in identity.items()
            if before.get(key) != value
        ]
        require(not changes, f"{self.url} holds another run: {'; '.join(changes)}. Choose another --out.")

    def finished(self, config: Config) -> dict[str, Any] | None:
        """The result, if it has all the scores that `config` asks for. Refuses a folder with another run."""
        self.check(identify(config, self.open_datasets(config)))
        result = self.read(IDENTITY) and self.read(RESULT)
        return result if result and ("test" in result["scores"] or not config.score.test) else None

    def is_done(self, config: Config) -> bool:
        return has_same_weights(self.finished(config), config)

    def claim(self, config: Config, identity: dict[str, Any]) -> None:
        """Become the newest launch of this run. Earlier ones stop at their next write."""
        taken = {CONFIG, STATUS, METRICS, TRAINING, RESULT} & store.sizes(self.url).keys()
        taken |= {f"{name}/" for name in ("checkpoints", "model", "predictions") if store.sizes(self.path(name))}
        if taken:
            require(self.read(IDENTITY), f"{self.url} has a {min(taken)} but is no run. Choose another --out.")
        store.create(self.path(IDENTITY), store.json_bytes({"format": FORMAT, "identity": identity}))
        self.check(identity)
        attempt, token = self.attempts() + 1, uuid.uuid4().hex.encode()
        while not store.create(self._attempt(attempt), token):
            attempt += 1
        self.attempt = attempt
        self.write(CONFIG, recipe.dump(config).encode())
        self.report("running")

    def attempts(self) -> int:
        return len(store.sizes(self.path("attempts")))

    def id(self) -> str:
        """Stays the same when the run is resumed or moved, and differs for a new run at the same place."""
        return sha256(store.read(self._attempt(1)) or self.url.encode())[:16]

    def ensure_newest(self) -> None:
        if store.exists(self._attempt(self.attempt + 1)):
            raise Superseded(f"a later launch has taken over {self.url}, so this one stops.")

    def write(self, name: str, data: bytes) -> None:
        self.ensure_newest()
        store.write(self.path(name), data)

    def write_history(self, history: list[dict[str, Any]]) -> None:
        self.write(METRICS, "".join(json.dumps(line) + "\n" for line in history).encode())

    def report(self, state: str | None = None, **details: object) -> None:
        """Say in status.json that the run is running, stopped, failed or done. What is not given is kept."""
        with self._status_lock:  # or an upload in the background could undo the last report
            state = state or str(self._status["state"])
            self._status |= {"state": state, "attempt": self.attempt, "time": time.time(), **details}
            self.write(STATUS, store.json_bytes(self._status))

    def _attempt(self, number: int) -> str:
        return self.path("attempts", f"{number:04d}")

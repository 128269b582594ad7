"""Storing what a model has seen. Digests of the audio go with the model, and patients' ids stay in the run's folder."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from rsc_dist.runs.folder import IDENTITY, RESULT, RunFolder
from rsc_dist.runs.sources import fetch
from rsc_dist.settings.config import Config
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.seen import Seen
from shards import store
from shards.console import note
from shards.dataset import Dataset, Version
from shards.errors import UserError, require

FORMAT = 1
PATIENTS, AUDIO = "patients.json", "seen-audio.npy"
CALIBRATION = "calibration-"
"""Starts the names of a second record: the site's own data that `rsc calibrate` used, and may use again."""


def write_seen(run: str, model_folder: str, seen: Seen, prefix: str = "") -> None:
    """A model's folder that stands alone is given as both, and gets no patients."""
    if run != model_folder:
        gaps = {"lacks_ids": seen.lacks_ids, "lacks_audio": seen.lacks_audio}
        store.write_json(
            store.join(run, prefix + PATIENTS), {"format": FORMAT, "patients": sorted(seen.people), **gaps}
        )
    np.save(audio := io.BytesIO(), seen.audio)
    store.write(store.join(model_folder, prefix + AUDIO), audio.getvalue())


def read_seen(run: str, at_hand: Sequence[str] = ()) -> Seen:
    """`run` is a run, or a model's folder. `at_hand` are data sets that an older run may have been trained on."""
    run = run_of(fetch(run))
    return read_trained_on(run, at_hand) | read_calibrated_on(run)


def read_inherited(config: Config) -> Seen:
    """What a run has seen through its --init, whose calibration it does not take over."""
    return read_trained_on(run_of(fetch(config.init)), config.data) if config.init else Seen()


def copy_seen(run: str, model_folder: str) -> None:
    """The audio's digests alone. An empty record is not written, since it would pass for a complete one."""
    run = run_of(run)
    for prefix, seen in {"": read_trained_on(run, ()), CALIBRATION: read_calibrated_on(run)}.items():
        if len(seen.audio):
            write_seen(model_folder, model_folder, seen, prefix)


def read_trained_on(run: str, at_hand: Sequence[str]) -> Seen:
    return _read(RunFolder(run), "") or _from_its_data(RunFolder(run), at_hand)


def read_calibrated_on(run: str) -> Seen:
    return _read(RunFolder(run), CALIBRATION) or Seen()


def run_of(folder: str) -> str:
    """RUN for RUN/model, which knows no patients by itself. Any other folder stays as it is."""
    parent, _, name = folder.rstrip("/").rpartition("/")
    return (parent or ".") if name == "model" and store.exists(store.join(parent or ".", IDENTITY)) else folder


def _read(folder: RunFolder, prefix: str) -> Seen | None:
    for url in (folder.path("model", prefix + AUDIO), folder.path(prefix + AUDIO)):
        try:
            audio = np.load(io.BytesIO(store.read(url)), allow_pickle=False)
        except FileNotFoundError:
            continue
        except (ValueError, EOFError):
            raise UserError(f"{url} is corrupt, so nothing says what the model has seen. Restore it.") from None
        stored = folder.read(prefix + PATIENTS) or {"format": FORMAT, "patients": [], "lacks_ids": True}
        require(stored["format"] == FORMAT, f"{folder.path(prefix + PATIENTS)} has a later format. Upgrade rsc-dist.")
        return Seen(
            frozenset(stored["patients"]), audio, stored.get("lacks_ids", False), stored.get("lacks_audio", False)
        )
    return None


def _from_its_data(folder: RunFolder, at_hand: Sequence[str]) -> Seen:
    """Rebuild the record of a format 1 model, which has none, from the train splits of its data sets."""
    result = folder.read(RESULT) or {}
    digests = (folder.read(IDENTITY) or {}).get("identity", {}).get("data", [])
    recorded_urls = [data["url"] for data in result.get("data", [])]
    datasets = []
    is_complete = bool(digests)
    for index, digest in enumerate(digests):
        own_url = recorded_urls[index : index + 1]
        versions = (dataset.find_version(Version(digest)) for dataset in _open_existing([*at_hand, *own_url]))
        if dataset := next(filter(None, versions), None):
            datasets.append(dataset)
        else:
            # An earlier release's `--add` kept no history. It moved no patient, so its train split is a superset.
            datasets += [dataset for dataset in _open_existing(own_url) if dataset.has_additions()]
            is_complete = False
    if not is_complete:
        note(f"Cannot find all the data that {folder.url} was trained on, so its patients may be among those scored")
    init = result.get("weights", {}).get("init")
    seen = read_trained_on(run_of(init), at_hand) if init and init != folder.url else Seen()
    seen |= Seen(lacks_ids=not is_complete, lacks_audio=not is_complete)
    if datasets:
        catalog = Catalog(datasets)
        seen |= Seen.of(catalog, catalog.rows("train", range(len(datasets))))
    return seen


def _open_existing(urls: Sequence[str]) -> Iterator[Dataset]:
    for url in urls:
        with suppress(UserError):
            yield Dataset.open(url)

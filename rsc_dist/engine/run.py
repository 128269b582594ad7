"""Starting a run: check it against its data and its folder, and launch it unless it is done."""

from contextlib import suppress
from typing import Any

from rsc_dist.engine import trackers
from rsc_dist.engine.launch import Launch
from rsc_dist.engine.start import initial_model
from rsc_dist.engine.stop import Interrupted, Stopped, on_sigterm
from rsc_dist.engine.world import World
from rsc_dist.runs.folder import RunFolder, has_same_weights, identify, weight_stamps
from rsc_dist.runs.seen import read_inherited
from rsc_dist.runs.split_check import compute_split_digest, has_split_changed
from rsc_dist.settings.config import Config
from rsc_dist.stream.data import batch_maker, open_catalog, open_data
from rsc_dist.stream.loader import Loader
from rsc_dist.stream.machine import check_cache
from shards.errors import Failure, StoreDown, require, without_secrets

SPLIT_REMEDY = (
    "An earlier release counted one id at two sites, or in two tables, as two patients. Train again in another --out"
)


def train(config: Config, world: World) -> dict[str, Any]:
    """Returns the content of result.json."""
    folder = RunFolder(str(config.out))
    result = world.on_main_process(lambda: folder.finished(config))
    datasets = world.on_main_process(lambda: folder.open_datasets(config))
    for dataset in datasets:
        if not dataset.is_latest:
            world.note(
                f"Recordings have been added to {without_secrets(dataset.url)}, and this run reads the version from "
                "before that. To use them too, choose another --out"
            )
    if result and world.on_main_process(lambda: has_same_weights(result, config)):
        return _found_finished(result, config, folder, world)

    seen_before = world.on_main_process(lambda: read_inherited(config))
    data = world.on_each_rank(lambda: open_data(config, seen_before, datasets))
    plan, first_on_node = data.plan, world.rank - world.local_rank
    first, last = (plan.rank_slice(first_on_node + local, world.size) for local in (0, world.local_size - 1))
    world.on_each_rank(lambda: check_cache(plan, len(plan.lanes_of(slice(first.start, last.stop)))))

    world.on_main_process(lambda: trackers.check_installed(config.train.tracker))
    stamps = world.on_main_process(lambda: weight_stamps(config))
    for dataset in data.catalog.datasets:
        world.on_main_process(dataset.check_sizes)
    model, digests = initial_model(config, data, world)
    world.on_main_process(lambda: folder.check(digests))
    if result:  # from the same weights, which were moved or touched
        return _found_finished(result, config, folder, world)
    require(
        not world.on_main_process(lambda: has_split_changed(folder, config, data.catalog)),
        f"{folder.url} was trained with another validation split, so its validation patients would now include "
        f"training patients. {SPLIT_REMEDY}.",
    )

    def claim_run() -> None:
        folder.claim(config, identify(config, datasets) | digests)
        folder.write_data_record([dataset.version for dataset in datasets], compute_split_digest(config, data.catalog))

    maker, pin = batch_maker(config, data, model.inputs, model.values), world.device.type == "cuda"
    loader = Loader(
        maker, config.stream, plan, rank=world.rank, world=world.size, local_ranks=world.local_size, pin=pin
    )
    with loader, on_sigterm() as check_stop:
        world.on_main_process(claim_run)
        with trackers.tracked(config.train.tracker if world.is_main_process else None, folder):
            try:
                return Launch(config, data, loader, world, folder, check_stop, stamps).complete(model)
            except (Exception, KeyboardInterrupt) as error:
                if world.is_main_process and not isinstance(error, StoreDown):
                    _report(folder, error if isinstance(error, Exception) else Interrupted("stopped by Ctrl-C."))
                raise


def _found_finished(result: dict[str, Any], config: Config, folder: RunFolder, world: World) -> dict[str, Any]:
    def has_outdated_split() -> bool:
        if folder.read_data_record().get("split"):
            return False
        return has_split_changed(folder, config, open_catalog(config, folder.open_datasets(config)))

    world.note(f"Found the run finished in {folder.url}")
    if world.on_main_process(has_outdated_split):
        world.note(f"Its validation scores may include training patients. {SPLIT_REMEDY}")
    return result


def _report(folder: RunFolder, error: Exception) -> None:
    state, status = "stopped" if isinstance(error, Stopped) else "failed", getattr(error, "exit_status", 1)
    with suppress(Failure):
        folder.report(state, error=without_secrets(str(error)), exit_status=status)

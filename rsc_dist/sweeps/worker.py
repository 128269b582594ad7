"""One run of a sweep: what a Pod does, and each process of `rsc sweep run`."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from rsc_dist.engine.stop import Stopped
from rsc_dist.runs.folder import STATUS, RunFolder, Superseded
from rsc_dist.settings import recipe
from rsc_dist.settings.config import Config
from rsc_dist.sweeps.plans import record_tables
from rsc_dist.sweeps.status import check_folders, clear_failures, inherit_data_versions, record_failure
from shards.console import note
from shards.errors import Crashed, StoreDown, UserError


def work(plan: Path, index: int, processes: int) -> None:
    """`plan` is a file of Sweep.to_json()."""
    sweep = json.loads(plan.read_text())
    name, settings = list(sweep["runs"].items())[index]
    try:
        config = recipe.build(settings)
        started = check_folders(sweep["out"], sweep["runs"], lambda other: recipe.build(sweep["runs"][other]))
        inherit_data_versions(config, started)
        if index == 0:
            record_tables(sweep["out"], sweep["tables"])
        if RunFolder(str(config.out)).is_done(config):
            note(f"{name} is done already")
        elif processes > 1:
            _launch(config, processes)
        else:
            from rsc_dist.engine.run import train
            from rsc_dist.engine.world import World

            with World() as world:
                train(config, world)
        clear_failures(sweep["out"], [name])
    except Superseded as error:
        note(str(error))  # no failure: were this retried, two Jobs would take the run from each other for ever
    except (Stopped, StoreDown):
        raise
    except Exception as error:
        record_failure(sweep["out"], name, str(error))
        raise


def _launch(config: Config, processes: int) -> None:
    """Train on several GPUs. The launcher exits with 1 whatever went wrong, so the cause is taken from the store."""
    from rsc_dist.stream.data import check_data

    folder = RunFolder(str(config.out))
    check_data(config, processes, folder.open_datasets(config))
    attempt, started = folder.attempts() + 1, time.time()
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(recipe.changed(config), file)
        file.flush()
        launcher = subprocess.Popen(
            [
                *(sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_machines", "1"),
                *("--num_processes", str(processes), "--main_process_ip", "127.0.0.1", "--main_process_port", "0"),
                *("--mixed_precision", "no", "--dynamo_backend", "no", "-m", "rsc_dist.train", "--recipe", file.name),
            ]
        )
        signals: list[int] = []

        def pass_on(number: int, frame: object) -> None:
            signals.append(number)
            launcher.terminate()

        signal.signal(signal.SIGTERM, pass_on)
        if launcher.wait() == 0:
            return
    status = folder.read(STATUS) or {"time": 0}
    if signals:
        raise Stopped("stopped by SIGTERM.")
    if folder.attempts() > attempt:
        raise Superseded(f"a later launch has taken over {folder.url}.")
    if status["time"] > started and status.get("exit_status") == UserError.exit_status:
        raise UserError(status["error"])
    raise Crashed("training failed; its log says why.")

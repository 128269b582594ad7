"""Running a sweep on this machine, side by side over its GPUs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rsc_dist.engine.stop import on_sigterm
from rsc_dist.runs.folder import RunFolder, weight_sources
from rsc_dist.settings.models import is_hub_name
from rsc_dist.stream.data import check_data
from rsc_dist.sweeps import machine
from rsc_dist.sweeps.grid import Sweep, row_of
from rsc_dist.sweeps.plans import record_tables
from rsc_dist.sweeps.status import clear_failures, inherit_data_versions, record_failure
from shards import store
from shards.console import note
from shards.errors import UserError, require, without_secrets


def run(sweep: Sweep, per_gpu: int) -> int:
    """Run whatever is not done. A failure is recorded, and the others go on. Returns the number of failures."""
    waiting = _unfinished(sweep)
    record_tables(sweep.out, sweep.tables)
    clear_failures(sweep.out, sweep.runs.keys() - waiting)
    note(f"{len(sweep.runs) - len(waiting)} of {len(sweep.runs)} runs are done already")
    if not waiting:
        return 0
    free = ((machine.gpus() or [""]) * per_gpu)[: len(waiting)]
    at_once = len(free)

    failed = 0
    running: dict[str, tuple[subprocess.Popen[bytes], str]] = {}
    with tempfile.TemporaryDirectory(prefix="rsc-sweep-") as scratch, on_sigterm() as check_stop:
        try:
            while waiting or running:
                check_stop()
                while waiting and free:
                    name, gpu = waiting.pop(0), free.pop(0)
                    note(f"Starting {name}" + (f" on GPU {gpu}" if gpu else ""))
                    running[name] = _start(sweep, name, Path(scratch, name), machine.environment(gpu, at_once)), gpu
                time.sleep(0.2)
                for name in [name for name, (process, _) in running.items() if process.poll() is not None]:
                    process, gpu = running.pop(name)
                    free.append(gpu)
                    failed += bool(process.returncode)
                    _ended(sweep.out, name, process.returncode, Path(scratch, name).read_text(errors="replace"))
        finally:
            for process, _ in running.values():
                process.terminate()  # so that it checkpoints
            for process, _ in running.values():
                process.wait()
    return failed


def _unfinished(sweep: Sweep) -> list[str]:
    """Check every run against its data, its weights and its folder."""
    names, checked = [], set()
    for name, config in sweep.runs.items():
        try:
            if not RunFolder(str(config.out)).is_done(config):
                names.append(name)
                if (row := (row_of(name), config.validation)) not in checked:  # seeds share their faults
                    checked.add(row)
                    for section, source in weight_sources(config).items():
                        if not is_hub_name(source) and not source.startswith("http"):
                            found = store.exists(source) or store.sizes(source)
                            require(found, f"the {section} weights {source} do not exist. See --weights.")
                    inherit_data_versions(config, sweep.runs.values())
                    datasets = RunFolder(str(config.out)).open_datasets(config)
                    if not all(dataset.is_latest for dataset in datasets):
                        note(f"{sweep.title_of(name)} reads the data from before `--add`, as the sweep's first run did")
                    check_data(config, 1, datasets)
        except UserError as error:
            raise UserError(f"{sweep.title_of(name)}: {error}") from None
    return names


def _start(sweep: Sweep, name: str, log: Path, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    """With a plan of that run alone, since the other runs have been checked and the tables recorded."""
    inherit_data_versions(sweep.runs[name], sweep.runs.values())
    plan = log.with_name(f"{name}.json")
    plan.write_text(Sweep(sweep.out, {name: sweep.runs[name]}).to_json())
    command = [sys.executable, "-m", "rsc_dist", "sweep", "work", str(plan), "--index", "0"]
    with log.open("wb") as file:  # in its own session, where Ctrl-C does not reach it before it can checkpoint
        return subprocess.Popen(command, env=environment, stdout=file, stderr=file, start_new_session=True)


def _ended(out: str, name: str, status: int, log: str) -> None:
    url = store.join(out, "logs", f"{name}.log")
    store.write(url, without_secrets(log).encode())
    if status not in (0, 1, UserError.exit_status):  # with those it has said why itself
        record_failure(out, name, f"it ended with status {status}; see {url}")
    note(f"{name} failed; see {url}" if status else f"{name} is done")

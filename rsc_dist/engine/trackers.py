"""Live curves in TensorBoard, W&B or MLflow, through Accelerate's trackers.

A process of its own follows the run's metrics.jsonl, so a tracker that fails or hangs cannot reach training.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from accelerate import PartialState, tracking

from rsc_dist.runs.folder import IDENTITY, RESULT, STATUS, RunFolder
from rsc_dist.settings.recipe import flatten
from shards import store
from shards.console import note
from shards.errors import require

PROJECT = "rsc-dist"
POLL_SECONDS = 10
PATIENCE_SECONDS = 60
"""How long a tracker may take to catch up once training has ended."""
NO_TELEMETRY = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
WANDB_PRIVACY_SETTINGS = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "save_code": False,
    "x_disable_meta": True,
}
"""Otherwise W&B uploads the console output, the working directory's path, and its git remote and diff."""
MLFLOW_STATUS_BY_STATE = {"done": "FINISHED", "failed": "FAILED", "stopped": "KILLED", "running": "RUNNING"}


def check_installed(name: str | None) -> None:
    installed = [str(tracker) for tracker in tracking.get_available_trackers()]
    require(not name or name in installed, f"train.tracker {name} is not installed. Run `pip install {name}`.")


@contextmanager
def tracked(name: str | None, folder: RunFolder) -> Iterator[None]:
    """Have the tracker of that name, if any, follow the run during the block."""
    if not name:
        yield
        return
    alone = os.environ | NO_TELEMETRY | {"WORLD_SIZE": "1", "LOCAL_RANK": "-1"}
    command = [sys.executable, "-m", __name__, name]
    follower = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=alone, start_new_session=True)
    try:
        assert follower.stdin
        # Not as arguments: trackers record the command line.
        follower.stdin.write(json.dumps([folder.url, folder.attempt]).encode() + b"\n")
        follower.stdin.flush()
        yield
    finally:
        try:
            follower.communicate(timeout=PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            note(f"{name} did not catch up in {PATIENCE_SECONDS} s. All the metrics are in metrics.jsonl.")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(follower.pid, signal.SIGKILL)
            follower.wait()


def follow(name: str, folder: RunFolder, ended: threading.Event) -> None:
    """Send what the tracker lacks, and then each new line until the launch has ended."""
    with tempfile.TemporaryDirectory(prefix="rsc-tracker-") as scratch:
        tracker, last_step = _START[name](folder, scratch)
        sent, is_last = (last_step, True), False
        state = "running"
        try:
            while not is_last:
                is_last = ended.is_set()
                for line in folder.history():
                    if (at := (line["step"], "loss" not in line)) > sent:  # a step's scores follow its losses
                        tracker.log(_scalars(line if at[1] else {"train": line}), step=line["step"])
                        sent = at
                if is_last and (result := folder.read(RESULT)):
                    # W&B drops a step below its own counter, which a resumed run starts after the last logged step.
                    tracker.log(_final_scores(result), step=max(sent[0], tracker.run.step if name == "wandb" else 0))
                for file in Path(scratch).glob("tensorboard/*"):
                    store.write(folder.path("tensorboard", file.name), file)
                ended.wait(POLL_SECONDS)
            state = _read_final_state(folder)
        finally:
            _finish_tracker(name, tracker, state)


def _read_final_state(folder: RunFolder) -> str:
    """Return the run's state once this launch has ended. It is `running` only if a later launch has taken over."""
    status = folder.read(STATUS)
    was_killed = status["state"] == "running" and status["attempt"] <= folder.attempt
    return "stopped" if was_killed else status["state"]


def _finish_tracker(name: str, tracker: Any, state: str) -> None:
    """Accelerate's own `finish` always reports success."""
    if name == "mlflow":
        import mlflow

        mlflow.end_run(MLFLOW_STATUS_BY_STATE[state])
    elif name == "wandb":
        tracker.run.finish(exit_code=0 if state == "done" else 1)
    else:
        tracker.finish()


def _start_tensorboard(folder: RunFolder, scratch: str) -> tuple[Any, int]:
    """Each launch writes the whole history, and purges what earlier ones wrote. A store gets copies of the file."""
    tracker = tracking.TensorBoardTracker("tensorboard", store.local_path(folder.url) or scratch, purge_step=0)
    tracker.start()
    return tracker, 0


def _start_wandb(folder: RunFolder, scratch: str) -> tuple[Any, int]:
    project, settings = os.environ.get("WANDB_PROJECT", PROJECT), folder.read(IDENTITY)["identity"]
    tracker = tracking.WandBTracker(
        project, id=folder.id(), name=_name(folder), resume="allow", config=settings, settings=WANDB_PRIVACY_SETTINGS
    )
    tracker.start()
    return tracker, max(tracker.run.step - 1, 0)


def _start_mlflow(folder: RunFolder, scratch: str) -> tuple[Any, int]:
    import mlflow

    query = f"tags.rsc_run = '{folder.id()}'"
    earlier = mlflow.search_runs(filter_string=query, search_all_experiments=True, output_format="list")
    client = mlflow.MlflowClient()
    run_id = os.environ.get("MLFLOW_RUN_ID") or (earlier[0].info.run_id if earlier else None)
    if not run_id:  # mlflow.start_run would tag a new run with the script's path and the working directory's git remote
        experiment = mlflow.set_experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT))
        run_id = client.create_run(experiment.experiment_id, tags={"rsc_run": folder.id()}).info.run_id
    points = client.get_metric_history(run_id, "train/loss")
    tracker = tracking.MLflowTracker(PROJECT, run_id=run_id, run_name=_name(folder))
    tracker.start()
    tracker.store_init_configuration(folder.read(IDENTITY)["identity"])
    return tracker, max((point.step for point in points), default=0)


_START = {"tensorboard": _start_tensorboard, "wandb": _start_wandb, "mlflow": _start_mlflow}
"""Each gives a started tracker, and the last step that it already has."""


def _name(folder: RunFolder) -> str:
    return folder.url.rstrip("/").rpartition("/")[2]


def _scalars(line: dict[str, Any]) -> dict[str, float]:
    """As train/loss and validation/score."""
    numbers = {key.replace(".", "/", 1): value for key, value in flatten(line) if isinstance(value, int | float)}
    return {key: value for key, value in numbers.items() if "/" in key and key != "train/step"}


def _final_scores(result: dict[str, Any]) -> dict[str, float]:
    keys = ("specificity", "sensitivity", "score")
    return _scalars({"final": {name: {key: one[key] for key in keys} for name, one in result["scores"].items()}})


def main(name: str) -> None:
    """Standard input gives the run's URL and the launch's attempt, and closes when the launch ends or is killed."""
    url, attempt = json.loads(sys.stdin.readline())
    run_directory = RunFolder(url)
    run_directory.attempt = attempt
    ended = threading.Event()

    def wait_for_the_end() -> None:
        sys.stdin.read()
        ended.set()
        signal.alarm(2 * PATIENCE_SECONDS)  # a launch that was killed cannot end this process

    threading.Thread(target=wait_for_the_end, daemon=True).start()
    PartialState(cpu=True)  # which Accelerate's trackers consult
    is_last, pause = False, POLL_SECONDS
    while not is_last:
        is_last = ended.is_set()
        try:
            return follow(name, run_directory, ended)
        except Exception as error:
            note(f"Cannot send the metrics to {name}, which does not affect training: {str(error)[:200]}")
            ended.wait(pause := min(2 * pause, 600))


if __name__ == "__main__":
    main(sys.argv[1])

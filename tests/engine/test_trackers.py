"""TensorBoard for real, MLflow on a file store, and W&B against a loopback mock."""

import gzip
import json
import subprocess
import threading
from unittest.mock import MagicMock

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rsc_dist.engine import launch, trackers
from rsc_dist.engine.stop import Stopped
from rsc_dist.runs.folder import RunFolder
from shards import store
from tests.support import runs
from tests.support.commands import refused, rsc
from tests.support.mock import Mock
from tests.support.servers import ROOT

STOP = "--objectives.stop.class=tests.support.objectives.Signals", "--objectives.stop.names=[SIGTERM]"


def job(data, out, *more):
    short = "--train.max_steps", 6, "--train.log_every", 1, "--score.test", "false", "--stream.workers", 0
    return "train", "--recipe", "pcmcl-tiny", "--data", data, "--out", out, *short, *more


def stopped_and_resumed(data, out, tracker):
    words = job(data, out, *STOP, "--objectives.stop.step=4", "--train.tracker", tracker)
    rsc(*words, status=143)
    rsc(*words)


def curve(folder, tag):
    return [(point.step, point.value) for point in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def assert_is_the_loss(points, run):
    assert [step for step, _ in points] == [1, 2, 3, 4, 5, 6]
    assert [value for _, value in points] == pytest.approx(runs.losses(run))


@pytest.fixture
def private(monkeypatch, tmp_path):
    """Neither tracker reports to its makers, or writes outside the test's folder."""
    monkeypatch.chdir(tmp_path)
    quiet = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    for name, value in (quiet | {"HOME": str(tmp_path), "WANDB_MODE": "offline"}).items():
        monkeypatch.setenv(name, value)


def test_a_resumed_run_has_one_whole_curve_in_tensorboard(data, tmp_path):
    stopped_and_resumed(data, tmp_path, "tensorboard")
    events, scores = tmp_path / "tensorboard", runs.result(tmp_path)["scores"]["validation"]
    assert len(list(events.iterdir())) == 2
    assert_is_the_loss(curve(events, "train/loss"), tmp_path)
    assert len(curve(events, "train/terms.matching")) == 6
    assert curve(events, "validation/score") == [(6, pytest.approx(scores["score"], abs=10))]
    assert curve(events, "final/validation.score") == [(6, pytest.approx(scores["score"]))]
    assert "Found the run finished" in rsc(*job(data, tmp_path, *STOP, "--objectives.stop.step=4")).err


def test_a_run_in_a_store_gets_its_event_file(data, bucket, tmp_path, monkeypatch):
    rsc(*job(data, bucket))
    (ended := threading.Event()).set()
    trackers.follow("tensorboard", RunFolder(bucket), ended)
    (name,) = store.sizes(f"{bucket}/tensorboard")
    store.download(f"{bucket}/tensorboard/{name}", tmp_path / name)
    assert_is_the_loss(curve(tmp_path, "train/loss"), bucket)


def test_a_tracker_that_fails_does_not_stop_training(data, tmp_path, capfd):
    (tmp_path / "tensorboard").write_text("a file, where it needs a folder")
    rsc(*job(data, tmp_path, "--train.tracker", "tensorboard"))
    assert "Cannot send the metrics to tensorboard" in capfd.readouterr().err and runs.result(tmp_path)


def test_a_tracker_that_hangs_is_left_behind(data, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import time\ntime.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(trackers, "PATIENCE_SECONDS", 0.1)
    assert "did not catch up" in rsc(*job(data, tmp_path / "run", "--train.tracker", "tensorboard")).err
    assert store.read_json(f"{tmp_path}/run/status.json")["state"] == "done"


def test_a_tracker_that_is_not_installed_is_named_before_training(data, tmp_path, monkeypatch):
    monkeypatch.setattr(trackers.tracking, "get_available_trackers", list)
    assert "pip install wandb" in refused(*job(data, tmp_path / "run", "--train.tracker", "wandb"))
    assert not (tmp_path / "run").exists()


@pytest.fixture
def git_checkout(private, tmp_path, monkeypatch):
    """Work in a repository whose path, remote and uncommitted change must not reach a tracker. Gives those strings."""
    (directory := tmp_path / "ward-seven").mkdir()
    monkeypatch.chdir(directory)
    (directory / "patients.csv").write_text("patient\n")
    for command in ("init", "add .", "commit -m start", "remote add origin /srv/private-remote.git"):
        identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
        subprocess.run(["git", *identity, *command.split()], check=True, capture_output=True)
    (directory / "patients.csv").write_text("patient\nMRN-4711\n")
    return ["ward-seven", "private-remote", "MRN-4711", str(ROOT)]


@pytest.fixture
def mlflow_store(private, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "")  # restores the variable, which mlflow.set_experiment sets
    monkeypatch.delenv("MLFLOW_EXPERIMENT_ID")
    return mlflow


def get_mlflow_run(mlflow):
    (run,) = mlflow.search_runs(experiment_names=["rsc-dist"], output_format="list")
    return run


def follow_ended_run(name, run_directory, attempt=1):
    """Do the tracker process's work in this process."""
    directory = RunFolder(str(run_directory))
    directory.attempt = attempt
    (ended := threading.Event()).set()
    trackers.follow(name, directory, ended)


def test_mlflow_has_one_run_with_each_step_once(data, tmp_path, mlflow_store, git_checkout):
    command = job(data, tmp_path / "run", *STOP, "--objectives.stop.step=4", "--train.tracker", "mlflow")
    rsc(*command, status=143)
    assert get_mlflow_run(mlflow_store).info.status == "KILLED"
    rsc(*command)
    run = get_mlflow_run(mlflow_store)
    points = mlflow_store.MlflowClient().get_metric_history(run.info.run_id, "train/loss")
    assert_is_the_loss([(point.step, point.value) for point in points], tmp_path / "run")
    assert (run.info.status, run.info.run_name, run.data.params["train.max_steps"]) == ("FINISHED", "run", "6")
    assert not [secret for secret in git_checkout if secret in json.dumps([run.data.tags, run.data.params])]


def test_mlflow_shows_how_a_launch_ended(data, tmp_path, mlflow_store):
    assert "not finite" in refused(*job(data, tmp_path / "run", "--train.lr", 1e30))
    follow_ended_run("mlflow", tmp_path / "run")
    assert get_mlflow_run(mlflow_store).info.status == "FAILED"
    for newest_attempt, expected in [(1, "KILLED"), (2, "RUNNING")]:  # after SIGKILL, and after a takeover
        store.write_json(f"{tmp_path}/run/status.json", {"state": "running", "attempt": newest_attempt})
        follow_ended_run("mlflow", tmp_path / "run")
        assert get_mlflow_run(mlflow_store).info.status == expected


class WandbServer(Mock):
    """The requests of W&B's client that create, resume and update one run."""

    def __init__(self):
        super().__init__(self.answer_request, {"Content-Type": "application/json"})
        self.bodies = []
        self.history = []
        self.exit_codes = []
        self.run_ids = set()

    def answer_request(self, request):
        body = gzip.decompress(request.body) if request.headers.get("Content-Encoding") == "gzip" else request.body
        self.bodies.append(body)
        if request.path.endswith("/file_stream"):
            message = json.loads(body)
            self.history += map(json.loads, message.get("files", {}).get("wandb-history.jsonl", {}).get("content", []))
            self.exit_codes += [message["exitcode"]] if "exitcode" in message else []
        reply = {"data": self.answer_query(**json.loads(body))} if request.path == "/graphql" else {}
        return 200, json.dumps(reply).encode()

    def answer_query(self, query, variables=None, **_):
        project = {"id": "1", "name": "rsc-dist", "entity": {"id": "1", "name": "ward"}}
        if "upsertBucket" in query:
            self.run_ids.add(variables["name"])
            return {"upsertBucket": {"bucket": {"id": "1", "name": variables["name"], "project": project}}}
        if "RunResumeStatus" in query:
            run = {
                "id": "1",
                "historyLineCount": len(self.history),
                "historyTail": json.dumps([json.dumps(row) for row in self.history[-1:]]),
                "eventsLineCount": 0,
                "eventsTail": "[]",
                "logLineCount": 0,
                "summaryMetrics": "{}",
                "config": "{}",
                "wandbConfig": '{"t": {}}',
            }
            return {"model": project | {"bucket": run if self.history else None}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        # The flag is the account's setting that makes the client upload code and diffs.
        viewer = {"id": "1", "entity": "ward", "username": "ward", "flags": '{"code_saving_enabled": true}'}
        return {"viewer": viewer | {"teams": {"edges": []}}, "serverInfo": {"features": []}}


def test_wandb_gets_the_scores_of_a_run_resumed_during_scoring(data, tmp_path, git_checkout, monkeypatch):
    pytest.importorskip("wandb")
    command = job(data, tmp_path / "run", "--train.tracker", "wandb")
    with WandbServer() as server:
        variables = {"WANDB_BASE_URL": server.url, "WANDB_MODE": "online", "WANDB_API_KEY": "0" * 40}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with monkeypatch.context() as patch:
            patch.setattr(launch, "default_calibration", MagicMock(side_effect=Stopped("stopped by SIGTERM.")))
            rsc(*command, status=143)
        rsc(*command)
    assert server.run_ids == {RunFolder(str(tmp_path / "run")).id()} and server.exit_codes == [1, 0]
    losses = [(row["_step"], row["train/loss"]) for row in server.history if "train/loss" in row]
    assert_is_the_loss(losses, tmp_path / "run")
    expected = runs.result(tmp_path / "run")["scores"]["validation"]["score"]
    assert server.history[-1].get("final/validation.score") == pytest.approx(expected)
    assert not [secret for secret in git_checkout for body in server.bodies if secret.encode() in body]


def test_the_tracker_process_has_telemetry_off(tmp_path, monkeypatch):
    """The process exits at startup, before it imports a tracker."""
    names = ["WANDB_ERROR_REPORTING", "MLFLOW_DISABLE_TELEMETRY"]
    output_path = tmp_path / "variables.txt"
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, pathlib\ninput()\npathlib.Path({str(output_path)!r}).write_text(str([*map(os.getenv, {names})]))\n"
        "os._exit(0)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    for name in names:
        monkeypatch.delenv(name, raising=False)
    with trackers.tracked("wandb", RunFolder(str(tmp_path))):
        pass
    assert output_path.read_text() == "['false', 'true']"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_a_server_that_is_down_does_not_stop_training(data, tmp_path, private, monkeypatch, name):
    pytest.importorskip(name)
    with Mock(lambda request: (503, b"")) as server:
        addresses = {"WANDB_BASE_URL": server.url, "MLFLOW_TRACKING_URI": server.url}
        for variable, value in (addresses | {"WANDB_MODE": "online", "WANDB_API_KEY": "0" * 40}).items():
            monkeypatch.setenv(variable, value)
        rsc(*job(data, tmp_path / "run", "--train.tracker", name))
    assert server.requests and runs.result(tmp_path / "run")

"""What a process does with the GPUs and cores that it finds. The GPUs are made up."""

import sys

import pytest
import torch

from rsc_dist.engine.world import World
from shards.errors import UserError
from tests.support.commands import BIN, Process, refused


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_a_process_that_was_promised_a_gpu_does_not_train_on_the_cpu(data, tmp_path, monkeypatch):
    monkeypatch.setenv("RSC_GPUS", "1")
    message = refused("train", "--recipe", "pcmcl-tiny", "--data", data, "--out", tmp_path / "run")
    assert "RSC_GPUS asks for 1 GPUs, but this process sees 0" in message and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("RSC_GPUS", "2", "sees 1"), ("RSC_GPUS", "all", "must be a number"), ("LOCAL_RANK", "1", "more processes")],
)
def test_too_few_gpus_are_refused(one_gpu, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(UserError, match=message):
        World()


def test_a_gpu_that_torch_has_no_code_for_is_refused(one_gpu, monkeypatch):
    def as_on_a_v100(*size, device):
        raise torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device\nMore.")

    monkeypatch.setattr(torch, "ones", as_on_a_v100)
    with pytest.raises(UserError, match=r"cannot compute on cuda:0 .*no kernel image.*V100.*torch torchaudio .*cu126"):
        World()


@pytest.mark.parametrize(("given", "expected"), [("1", []), (None, [3])])
def test_threads_follow_the_pods_cores_unless_the_user_chose_them(monkeypatch, given, expected):
    chosen = []
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    monkeypatch.setenv("RSC_CORES", "3")
    if not given:
        monkeypatch.delenv("OMP_NUM_THREADS")
    World()
    assert chosen == expected


@pytest.mark.parametrize(("given", "expected"), [("1", 1), (None, 3)])
def test_the_launchers_one_thread_is_not_taken_for_the_users_choice(tmp_path, given, expected):
    script = tmp_path / "threads.py"
    script.write_text(
        "import torch\nfrom rsc_dist.engine.hardware import set_cpu_threads\n"
        "set_cpu_threads(1)\nprint('threads', torch.get_num_threads())"
    )
    command = sys.executable, BIN / "accelerate", "launch", "--config_file", "launch/one-gpu.yaml", script
    with Process(*command, env={"OMP_NUM_THREADS": given, "RSC_CORES": "3"}) as process:
        assert f"threads {expected}" in process.finish()

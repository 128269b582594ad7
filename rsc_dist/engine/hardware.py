"""This process's GPUs and threads: refusing a set-up that cannot work, and describing one that does."""

import os
import platform
from importlib.metadata import version

import psutil
import torch
from accelerate.utils import parse_flag_from_env

from rsc_dist import __version__
from rsc_dist.stream.machine import usable_cores
from shards.errors import UserError, require


def check_gpus() -> None:
    """Raise unless this process has the GPUs that it was meant to have, and torch can compute on its own."""
    found = 0 if parse_flag_from_env("ACCELERATE_USE_CPU") else torch.cuda.device_count()
    promised = os.environ.get("RSC_GPUS") or "0"
    require(promised.isdecimal(), f"RSC_GPUS must be a number of GPUs, not {promised}.")
    require(
        found >= int(promised),
        f"RSC_GPUS asks for {promised} GPUs, but this process sees {found}. Check the node's driver, "
        "CUDA_VISIBLE_DEVICES, and in a Pod its runtime class.",
    )
    if not found:
        return
    require(
        torch.cuda.is_available(),
        f"there is a GPU, but this torch (CUDA {torch.version.cuda}) cannot use it. Update the driver or install "
        "a torch that fits it; or set CUDA_VISIBLE_DEVICES= to train on the CPU.",
    )
    own = int(os.environ.get("LOCAL_RANK", 0))
    require(own < found, f"this machine has more processes than its {found} GPUs. Lower --num_processes.")
    _run_a_kernel(torch.device("cuda", max(own, 0)))


def _run_a_kernel(device: torch.device) -> None:
    """torch calls a GPU available even if it was built with no code for it, as its CUDA 13 builds are for a V100."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        advice = "Check it with nvidia-smi."
        if "no kernel image" in cause:
            advice = (
                f"This torch has code for {', '.join(torch.cuda.get_arch_list())} only. For a V100 or a P100, run: "
                "pip install --force-reinstall torch torchaudio torchvision "
                "--index-url https://download.pytorch.org/whl/cu126"
            )
        raise UserError(f"torch cannot compute on {device} ({cause}). {advice}") from None


def set_cpu_threads(local_ranks: int) -> None:
    """The launcher allows each process one thread, which suits only GPUs, and in a Pod torch would take the node."""
    is_launched = "ACCELERATE_MIXED_PRECISION" in os.environ
    is_chosen = _launcher_was_given_threads() if is_launched else "OMP_NUM_THREADS" in os.environ
    if not is_chosen and (is_launched or "RSC_CORES" in os.environ):
        torch.set_num_threads(max(usable_cores() // local_ranks, 1))


def _launcher_was_given_threads() -> bool:
    """It always sets OMP_NUM_THREADS for its children, so only its own environment tells whether the user did."""
    try:
        launcher = psutil.Process(os.getppid())
        options = [word.replace("-", "_") for word in launcher.cmdline()]
        return "OMP_NUM_THREADS" in launcher.environ() or any("num_cpu_threads_per" in word for word in options)
    except psutil.Error:
        return True


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{usable_cores()} {platform.machine()} CPU cores"


def versions() -> dict[str, str]:
    packages = ("torch", "torchaudio", "transformers", "accelerate", "numpy")
    return {"python": platform.python_version(), "rsc-dist": __version__} | {name: version(name) for name in packages}

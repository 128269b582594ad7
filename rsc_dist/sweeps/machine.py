"""Dividing this machine's GPUs and cores among the runs of a sweep."""

import os

from rsc_dist.stream.machine import usable_cores


def gpus() -> list[str]:
    """What CUDA_VISIBLE_DEVICES must be to give a process each of the GPUs that are really here."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1"):
        return []
    import torch

    count = torch.cuda.device_count()
    return visible.replace(" ", "").split(",")[:count] if visible else [str(number) for number in range(count)]


def environment(gpu: str, at_once: int) -> dict[str, str]:
    """The variables of one of so many runs. `gpu` is empty for a run on the CPU."""
    cores = max(usable_cores() // at_once, 1)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    threads = min(cores, int(limit)) if limit.isdecimal() and int(limit) else cores
    own = {"CUDA_VISIBLE_DEVICES": gpu, "OMP_NUM_THREADS": str(threads), "RSC_CORES": str(threads)}
    if gpu:  # there the cores are for the loader's workers, which the limit on threads does not cover
        own |= {"RSC_GPUS": "1", "RSC_CORES": str(cores)}
    # By default OpenMP's idle threads spin, on cores that another run needs.
    return {"OMP_WAIT_POLICY": "PASSIVE"} | dict(os.environ) | own

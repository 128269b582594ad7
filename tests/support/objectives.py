"""Objectives that make something happen in a chosen step. They count the steps of their own launch, from 1."""

import gc
import multiprocessing
import signal
import subprocess
import time

import torch

from rsc_dist.methods.objective import Objective


class Signals(Objective):
    """Sends this process these signals. With `workers`, its loader's workers get them first."""

    def __init__(self, setup, step: int, names: list[str], workers: bool = False):
        super().__init__()
        self.left, self.numbers, self.workers = step, [getattr(signal, name) for name in names], workers

    def forward(self, step):
        self.left -= step.model.training
        for number in self.numbers if self.left == 0 else ():
            for worker in multiprocessing.active_children() if self.workers else ():
                subprocess.run(f"kill -{number:d} {worker.pid}", shell=True, check=True)  # a parent's would be harmless
                time.sleep(0.5)
            signal.raise_signal(number)
        return {}


class Overflow(Objective):
    """A term of 0. In these steps its gradient is within fp16's range, but not once the loss is scaled."""

    def __init__(self, setup, steps: list[int]):
        super().__init__()
        self.steps, self.done = steps, 0
        self.weight = torch.nn.Parameter(torch.zeros(2, 2, 2, 2).to(memory_format=torch.channels_last))  # as in timm

    def forward(self, step):
        self.done += 1
        half = self.weight.half()
        return {"overflow": (half - half.detach()).float().sum() * (100 if self.done in self.steps else 0)}


class PrintBuckets(Objective):
    """Prints the sizes that DeepSpeed's optimiser really has."""

    def __init__(self, setup):
        super().__init__()

    def forward(self, step):
        for one in gc.get_objects():
            if type(one).__name__ == "DeepSpeedZeroOptimizer":
                print(f"buckets of {one.reduce_bucket_size} and {one.allgather_bucket_size}", flush=True)
        return {}

"""The processes of a run, and how they agree: above all, to fail together."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.utils import DistributedDataParallelKwargs, DistributedType

from rsc_dist.engine import hardware
from rsc_dist.engine.network import choose_gloo_interface
from rsc_dist.models.allocator import reuse_freed_memory
from shards.console import note
from shards.errors import Failure, require


class RankLost(Failure):
    exit_status = 75


class World:
    """Whatever `accelerate launch` set up, or else this one process."""

    def __init__(self) -> None:
        hardware.check_gpus()
        self._rendezvous = choose_gloo_interface()
        zero = os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true"
        self.accelerator = Accelerator(
            cpu=not (torch.cuda.is_available() or zero),  # or each CPU process would think itself alone
            mixed_precision="no",  # see precision.py
            kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True)],
        )
        self.device = self.accelerator.device
        self.zero = self.accelerator.distributed_type == DistributedType.DEEPSPEED
        require(self.zero == zero, "DeepSpeed did not start. Install rsc-dist[deepspeed], and leave out --cpu.")
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.is_main_process = self.rank == 0
        self.local_rank = int(os.environ.get("LOCAL_RANK", 0)) if self.size > 1 else 0
        self.local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if self.size > 1 else 1
        # Messages go between the CPUs, so that agreeing never waits for a GPU to finish its queue.
        self._group = dist.new_group(backend="gloo") if self.size > 1 else None
        if self.device.type == "cpu":
            reuse_freed_memory()
            hardware.set_cpu_threads(self.local_size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if dist.is_initialized() and error is None:
            dist.destroy_process_group()

    @property
    def backend(self) -> str:
        if self.zero:
            return f"zero{self.accelerator.state.deepspeed_plugin.zero_stage}"
        return "ddp" if self.size > 1 else "single"

    def on_each_rank[T](self, work: Callable[[], T]) -> T:
        """Do `work` on every rank. If it raises a Failure on any, all raise it."""
        try:
            result, failure = work(), None
        except Failure as error:
            failure = error
        if self.any(failure is not None):
            raise next(filter(None, self.gather(failure)))
        return result

    def on_main_process[T](self, work: Callable[[], T]) -> T:
        """Do `work` on rank 0, and give every rank its result or its Failure."""
        return self.gather(self.on_each_rank(lambda: work() if self.is_main_process else None))[0]

    def note(self, message: str) -> None:
        if self.is_main_process:
            note(message)

    def any(self, flag: bool) -> bool:
        if self.size == 1:
            return flag
        flags = torch.tensor(int(flag))
        self._talk(dist.all_reduce, flags)
        return bool(flags)

    def gather(self, value: Any) -> list[Any]:
        """Each rank's `value`, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            self._talk(dist.all_gather_object, values, value)
        return values

    def broadcast(self, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrite these tensors with rank 0's."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def _talk(self, collective: Callable[..., object], *arguments: object) -> None:
        try:
            collective(*arguments, group=self._group)
        except RuntimeError as error:
            raise RankLost(f"lost contact with another rank. Run the same command to resume. ({error})") from None

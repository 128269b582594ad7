"""What this machine offers the stream: its cores and its shard cache."""

import os
from pathlib import Path

import joblib

from rsc_dist.settings.stream import StreamConfig
from rsc_dist.stream.plan import Plan
from shards import store
from shards.cache import ShardCache, default_folder
from shards.errors import require


def open_cache(config: StreamConfig) -> ShardCache:
    return ShardCache(Path(config.cache or default_folder()).expanduser(), int(config.cache_gb * 1e9))


def check_cache(plan: Plan, lanes: int) -> None:
    """Refuse a cache that cannot hold the present and the next window of each of a node's `lanes`."""
    stream, shards = plan.stream, plan.catalog.shards
    sizes = [shards[number].size for number in plan.rows_of if not store.local_path(shards[number].url)]
    needed = min(sum(sizes), 2 * lanes * (stream.window_gb * 1e9 + max(sizes, default=0))) / 1e9
    require(
        needed <= stream.cache_gb,
        f"the shard cache of {stream.cache_gb:g} GB is too small: this node's windows need {needed:.3g} GB. "
        "Raise --stream.cache_gb, or lower --stream.window_gb.",
    )


def usable_cores() -> int:
    """A Pod, or a run beside others, sees all the cores of its machine, so RSC_CORES says how many are its own."""
    if own := os.environ.get("RSC_CORES"):
        return int(own)
    return joblib.cpu_count()  # within the affinity mask and the cgroup's limit


def worker_count(config: StreamConfig, sharing: int) -> int:
    """Loader workers for each of the processes that are `sharing` this machine."""
    return min(max(usable_cores() // sharing - 1, 1), 8) if config.workers is None else config.workers

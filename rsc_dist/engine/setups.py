"""The set-ups that train a run: hardware, ranks, precision and accumulation. A resumed run may have several."""

from typing import Any

from rsc_dist.engine import hardware
from rsc_dist.engine.checkpoints import Progress
from rsc_dist.engine.precision import resolve
from rsc_dist.engine.world import World
from rsc_dist.runs.folder import RESULT, TRAINING, RunFolder
from rsc_dist.stream.plan import Plan
from shards import store

FORMAT = 1
KEYS = ("world_size", "backend", "precision", "accumulation", "compile", "hardware", "versions")


def begin(progress: Progress, plan: Plan, world: World) -> str:
    """Record this launch's set-up if it has steps to take. Returns its precision, which a resume never changes."""
    config, before = plan.train, progress.trained_on[-1] if progress.trained_on else {}
    preferred = world.on_main_process(lambda: resolve(config.precision, world.device))
    precision = before.get("precision", preferred)
    if precision != preferred:
        world.note(f"Keeping {precision}, in which the run began. A new run here would take {preferred}.")
    devices = " and ".join(dict.fromkeys(world.gather(hardware.describe(world.device))))
    values = world.size, world.backend, precision, config.accumulation, config.compile, devices, hardware.versions()
    setup = dict(zip(KEYS, values, strict=True))
    if progress.step < plan.steps and not setup.items() <= before.items():
        for key in ("world_size", "accumulation") if before else ():
            if before[key] != setup[key]:
                world.note(
                    f"The {key.replace('_', ' ')} was {before[key]} and is now {setup[key]}. The batches stay the "
                    "same, but dropout and BatchNorm may make the result differ from an unbroken run's."
                )
        first_step = progress.step + 1
        kept = [one for one in progress.trained_on if one["first_step"] < first_step]
        progress.trained_on = [*kept, {"first_step": first_step, **setup}]
    return precision


def write(folder: RunFolder, progress: Progress) -> None:
    """At the end of training, since the run may be scored by a later launch that has no checkpoint."""
    used = progress.trained_on
    ends = [*(one["first_step"] - 1 for one in used[1:]), progress.step]
    trained_on = [one | {"last_step": end} for one, end in zip(used, ends, strict=False)]
    folder.write(TRAINING, store.json_bytes({"format": FORMAT, "trained_on": trained_on}))


def summary(folder: RunFolder) -> dict[str, Any]:
    """For result.json: the last set-up, and the list of all. A run of release 0.1 has only its earlier result."""
    trained_on = (folder.read(TRAINING) or {}).get("trained_on", [])
    last = trained_on[-1] if trained_on else folder.read(RESULT) or {}
    return {key: last.get(key, "unknown") for key in KEYS} | {"trained_on": trained_on}

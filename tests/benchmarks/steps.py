"""Training steps and scoring, against the published loop."""

import shutil

import numpy as np

from tests.benchmarks.inputs import random_weights, shards_for_training
from tests.benchmarks.measure import Row, flags, in_own_process, now, timed

STEP_MODES = {
    "eager": {"train.cuda_graph": False},
    "graph": {"train.cuda_graph": True},
    "compiled": {"train.cuda_graph": True, "train.compile": True},
}


def training(name, options):
    data, batches = shards_for_training(options), options.folder / "batches.pt"
    (weights, size, stretch), _ = in_own_process(set_up, name, options, data, batches, False)
    steps = stretch, options.repeats
    ((theirs, bare), their_gpu), their_memory = in_own_process(published_steps, name, weights, batches, *steps)
    for mode in options.modes:
        overrides = weights | STEP_MODES[mode]
        (ours, wait, gpu), memory = in_own_process(
            our_steps, name, data, overrides, size, *steps, options.folder / name
        )
        note = (
            f"{np.median(bare) / np.median(ours):.2f} without its averaging; waits for data {wait:.1%}; "
            f"memory {(their_gpu or their_memory) / 1e9:.1f} GB against {(gpu or memory) / 1e9:.1f} GB"
        )
        title = f"Step of {name}, {mode}, batch {size}, ms"
        yield Row(title, "the published loop", 1000 * theirs, 1000 * np.array(ours), note)


def scoring(options):
    data, batches = shards_for_training(options), options.folder / "batches.pt"
    (weights, size, stretch), _ = in_own_process(set_up, "bts-card", options, data, batches, True)
    for when, precision in (("after each epoch", "auto"), ("in fp32", "fp32")):
        count = 8 * size * stretch
        theirs, _ = in_own_process(published_scoring, weights, batches, precision, options.repeats)
        ours, _ = in_own_process(our_scoring, data, weights, count, precision, options.repeats)
        sides = (1000 * np.array(seconds) / count for seconds in (theirs, ours))
        yield Row(f"Scoring bts-card {when}, ms a cycle", "the published loop", *sides)


def set_up(name, options, data, target, to_score):
    """Saves our batches as the published loop takes them. Returns the weights, the batch size and steps a repeat."""
    import torch

    from tests.benchmarks import baselines
    from tests.benchmarks.setups import DEVICE, open_run

    # On a GPU, a repeat has more steps than the workers prefetch, so that waiting for data shows.
    size, stretch = (8, 1) if DEVICE.type == "cpu" else (8, 50) if name == "bts-card" else (32, 20)
    weights = random_weights(name, options.folder, full=not options.toy)
    _, parts, new_loader = open_run(name, data, weights | {"train.batch_size": size})
    with new_loader() as loader:
        rows = parts.scored["test"].rows[: 8 * size * stretch]
        ours = loader.scoring(rows, size) if to_score else next(loader.training(range(1)))
        torch.save([baselines.plain_batch(name, weights, batch) for batch in ours], target)
    return weights, size, stretch


def published_steps(name, weights, batches, stretch, repeats):
    """The seconds of each step: with the averaging of weights, and without it."""
    import torch

    from tests.benchmarks import baselines
    from tests.benchmarks.setups import DEVICE, gpu_peak, precision

    model = (baselines.BtsCard if name == "bts-card" else baselines.PcMcl)(weights).to(DEVICE).train()
    optimizer, (batch,), times = torch.optim.Adam(model.parameters(), 5e-5, weight_decay=1e-6), torch.load(batches), []
    stretch = min(stretch, 10)  # its batch is in memory, and each step is timed apart
    for _ in range(stretch * (repeats + 1)):
        started, before = now(), baselines.copy_state(model)
        bare = timed(lambda: baselines.step(model, optimizer, [part.to(DEVICE) for part in batch], precision()))
        baselines.average_state(model, before)
        times.append((now() - started, bare))
        del before
    return np.array(times[stretch:]).T, gpu_peak()


def our_steps(name, data, weights, size, stretch, repeats, out):
    """Through the command that users call, as its metrics.jsonl reports them."""
    from rsc_dist.runs.folder import RunFolder
    from tests.benchmarks.setups import gpu_peak
    from tests.support.commands import rsc

    short = {"train.batch_size": size, "train.max_steps": stretch * (repeats + 1), "train.log_every": stretch}
    rsc("train", "--recipe", name, "--data", data, "--out", out, *flags(weights | short | {"score.test": "false"}))
    lines = RunFolder(str(out)).history()[1:]
    shutil.rmtree(out)
    waits = [line["data_wait"] for line in lines]
    return [size / line["examples_per_second"] for line in lines], np.mean(waits), gpu_peak()


def published_scoring(weights, batches, kind, repeats):
    import torch

    from tests.benchmarks import baselines
    from tests.benchmarks.setups import DEVICE, precision

    model, batches = baselines.BtsCard(weights).to(DEVICE).eval(), torch.load(batches)

    def score():
        with torch.no_grad(), precision(kind):
            return [model.logits(*(part.to(DEVICE) for part in batch[:5]))[0].argmax(1).tolist() for batch in batches]

    return [timed(score) for _ in range(repeats + 1)][1:]


def our_scoring(data, weights, count, kind, repeats):
    """From the shards."""
    from rsc_dist.scoring.scorer import Scorer
    from tests.benchmarks.setups import open_run, precision

    model, parts, new_loader = open_run("bts-card", data, weights)
    with new_loader() as loader, precision(kind):
        scorer, sets = Scorer(model, loader, model.config.score.batch_size), {"test": parts.scored["test"].rows[:count]}
        return [timed(lambda: scorer.score(sets)) for _ in range(repeats + 1)][1:]

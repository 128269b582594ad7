"""The figures that only the papers' tables need: the best on test, and PC-MCL's map of pairs."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from rsc_dist.methods.classifier import Classifier
    from rsc_dist.stream.loader import Loader

MAPPED_PAIRS = 100
"""Of each kind."""


def best_on_test(history: list[dict[str, Any]]) -> dict[str, Any]:
    """For each test set, the best of all epochs and of BTS-CARD's alphas, as chosen on that set."""
    best = {}
    for name in ("test", "ood"):
        tried = [
            {"epoch": line["epoch"], "alpha": alpha and float(alpha), **scores}
            for line in history
            if name in line
            for alpha, scores in line[name].get("alphas", {None: line[name]}).items()
            if scores["score"] is not None
        ]
        if tried:
            best[name] = max(tried, key=lambda scores: scores["score"])
    return best


def pair_map(net: "Classifier", loader: "Loader", cycles: np.ndarray, batch_size: int) -> dict[str, Any]:
    """A t-SNE of the features of normal, abnormal and mixed pairs among `cycles`: points by kind."""
    import torch
    from accelerate.utils import send_to_device
    from sklearn.manifold import TSNE

    rng, cycles = np.random.default_rng(0), cycles[:5000]  # which lie in few shards
    is_normal = loader.maker.catalog.label[cycles] == 0
    normal, abnormal = cycles[is_normal], cycles[~is_normal]
    count = min(MAPPED_PAIRS, len(normal), len(abnormal))
    if count < 2:
        return {}
    kinds = {"normal": (normal, normal), "abnormal": (abnormal, abnormal), "mixed": (normal, abnormal)}
    halves = [np.stack([rng.choice(side, count, replace=False) for side in sides], axis=1) for sides in kinds.values()]
    batches = loader.scoring(rng.permuted(np.concatenate(halves), axis=1), batch_size)
    with torch.no_grad():
        features = torch.cat([net.step(send_to_device(batch, net.device)).features for batch in batches])
    tsne = TSNE(perplexity=min(30, count), init="random", random_state=0)
    points = tsne.fit_transform(features.cpu().numpy()).astype(float)
    return {kind: of_kind.round(3).tolist() for kind, of_kind in zip(kinds, np.split(points, 3), strict=True)}

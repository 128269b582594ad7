"""Worked examples: a tiny model and a batch of four, and NumPy's forms of its layers."""

import numpy as np
import torch
from scipy.special import softmax

from rsc_dist.methods.build import build_method, build_objectives
from rsc_dist.methods.classifier import Classifier
from rsc_dist.methods.objective import Setup
from rsc_dist.models.encoder import load_pretrained
from rsc_dist.settings import recipe
from rsc_dist.stream.batches import PartialTarget
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.data import model_inputs
from rsc_dist.stream.plan import Draws
from rsc_dist.tasks import ICBHI
from shards.audio import Sound
from shards.dataset import Dataset

VALUES = {"location": ["left lateral", "right lateral", "trachea"], "device": ["A", "B"]}
CLASSES = [0, 3, 1, 2]
BITS = [[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 1]]
KNOWN = {"same_patient": [None, 1, None, 0], "location": [2, 0, None, 1], "device": [1, 0, 0, 1]}


def worked_example(data, name, overrides=None):
    """`data` is only for the objectives' Setup."""
    torch.manual_seed(0)
    config, catalog = recipe.load(name, {"card.dropout": 0} | (overrides or {})), Catalog([Dataset.open(data)])
    encoders = {name: load_pretrained(name, section) for name, section in config.encoders.items()}
    setup = Setup(encoders["audio"].width, catalog, catalog.rows("train", [0]))
    model = Classifier(encoders, build_method(config, encoders, ICBHI, VALUES), build_objectives(config, setup))
    torch.nn.init.normal_(model.method.head.weight)
    rng = np.random.default_rng(0)
    sounds = [[Sound(rng.normal(0, 0.1, 3000).astype(np.float32), 4000)] for _ in CLASSES]
    metadata = [{"age": "adult", "sex": None, "location": f"place {n}", "device": "AB"[n % 2]} for n in range(4)]
    return model, model_inputs(config, model.tokenisers)(sounds, metadata)._replace(
        target=torch.tensor(CLASSES if config.labels == "classes" else BITS),
        metadata={name: partial_target(values) for name, values in KNOWN.items()},
        draws=Draws(*[np.arange(4)] * len(Draws._fields)),
    )


def partial_target(values):
    known = len(values) - values.count(None)
    weights = [0.0 if value is None else len(values) / known for value in values]
    return PartialTarget(torch.tensor([value or 0 for value in values]), torch.tensor(weights))


def array(tensor):
    return tensor.detach().double().numpy()


def encoded(model, batch, name):
    return array(
        model.audio_encoder(batch.audio).pooled if name == "audio" else model.encoder(name)(batch.tokens[name])
    )


def linear(layer, x):
    return x @ array(layer.weight).T + (0 if layer.bias is None else array(layer.bias))


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def standardised(x, axis):
    """BatchNorm or LayerNorm, as they start."""
    return (x - x.mean(axis=axis, keepdims=True)) / np.sqrt(x.var(axis=axis, keepdims=True) + 1e-5)


def cross_entropy(logits, classes):
    return np.mean([-np.log(softmax(row)[c]) for row, c in zip(logits, classes, strict=True) if c is not None])


def terms(model, batch):
    return {name: term.item() for name, term in model(batch).items()}

"""An export's README.md: what the model is, what it was trained on, how it scored, and its limits."""

from collections.abc import Sequence
from typing import Any

from rsc_dist.prediction.export.check import SOMEONE
from rsc_dist.reports import scores as tables
from rsc_dist.reports.tables import Table
from rsc_dist.runs.folder import IDENTITY, RESULT, RunFolder
from rsc_dist.runs.saved import Model
from rsc_dist.runs.seen import run_of
from rsc_dist.stream import prompts
from rsc_dist.stream.metadata import describe

Result = dict[str, Any] | None
"""A run's result.json, with each data set's `role`. A model's folder that stands alone has none."""

USAGE = """\
import json, os, pathlib
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime, soundfile
manifest = json.loads(pathlib.Path("exported/export.json").read_text())
session = onnxruntime.InferenceSession("exported/model.onnx")
samples, rate = soundfile.read("recording.wav", dtype="float32", always_2d=True)
inputs = {"audio": samples.mean(axis=1), "rate": numpy.array(rate, "int64")}
inputs |= {name: numpy.array(ids, "int64") for name, ids in manifest["prompt_ids"].items()}
verdict, probabilities = session.run(["verdict", "probabilities"], inputs)
print(verdict, dict(zip(manifest["classes"], probabilities.tolist())))
"""

_CARD = """\
---
pipeline_tag: audio-classification
tags: [onnx, respiratory-sounds, rsc-dist]
---

# Respiratory sound classifier

{what} trained with rsc-dist. It takes a stethoscope recording and gives a verdict, with a probability for each class.

{about}
## Use

With rsc-dist, run `rsc predict exported --audio recording.wav`, where `exported` is this folder or its hub name.
With only onnxruntime, numpy and soundfile:

```python
{usage}```

`audio` is one {per}, in mono with full scale at 1, and `rate` is its sample rate in Hz. `verdict` is a class, or else
`poor quality`, `silent` or `too short`; after those three, ignore the probabilities. When it was exported, `model.onnx`
differed from the trained model by at most {difference:.1g} on synthetic sounds.
{prompts}
## Scores

{scores}

## Limits

{limits}
"""


def model_card(models: Sequence[Model], runs: Sequence[str], difference: float, per: str) -> str:
    results = [_read_result(RunFolder(run_of(run))) for run in runs]
    return _CARD.format(
        what="This model was" if len(models) == 1 else f"This ensemble averages {len(models)} models that were",
        about=_about(models, results).markdown(),
        usage=USAGE,
        per=per,
        difference=difference,
        prompts="".join(dict.fromkeys(map(_prompts, models))),
        scores=_scores(models, results),
        limits="\n".join(f"- {limit}" for limit in _limits(models, results)),
    )


def _read_result(folder: RunFolder) -> Result:
    if result := folder.read(RESULT):
        trained_on = folder.read(IDENTITY)["identity"]["data"]
        for data in result["data"]:
            data["role"] = "Training data" if data["digest"][:16] in trained_on else "Data of the ood set"
    return result


def _about(models: Sequence[Model], results: Sequence[Result]) -> Table:
    each = list(map(_facts, models, results))
    header = ["", *(f"Model {number}" if len(each) > 1 else "Model" for number in range(1, len(each) + 1))]
    rows = [[name, *(one[name] for one in each)] for name in each[0] if any(one[name] for one in each)]
    return Table(header, rows, text_columns=len(header))


def _facts(model: Model, result: Result) -> dict[str, str]:
    def data(role: str) -> str:
        sets = [one for one in (result["data"] if result else ()) if one["role"] == role]
        return ", ".join(f"{one['corpus']} (digest {one['digest'][:16]})" for one in sets)

    encoders = model.config.encoders
    return {
        "Classes": ", ".join(model.task.classes),
        "Trained on": "whole recordings" if model.hears_recordings else "breathing cycles",
        "Training data": data("Training data") or "not recorded",
        "Data of the ood set": data("Data of the ood set"),
        "Fine-tuned": "from an earlier model, whose own data is not listed"
        if result and "init" in result["weights"]
        else "",
        "Backbones": ", ".join(f"{one.backbone} ({name})" for name, one in encoders.items()),
        "First weights": ", ".join(dict.fromkeys(one.weights for one in encoders.values() if one.weights)),
        "Window": f"{model.clip_seconds:g} s at {model.inputs.rate} Hz",
    }


def _prompts(model: Model) -> str:
    if not model.inputs.prompts:
        return ""
    someone, inputs = describe(SOMEONE), model.inputs
    examples = {
        "text": prompts.prompt(someone, inputs.attributes),
        "direct": prompts.direct_prompt(someone, inputs.attributes, inputs.debiased),
    }
    lines = [f"- `{name}_ids`: {examples[name]}\n" for name in inputs.prompts]
    return (
        "\nIt also reads prompts about the patient. Those in `export.json` say that everything is unknown. To give"
        f" your own, pass the token ids of sentences like these:\n\n{''.join(lines)}"
    )


def _scores(models: Sequence[Model], results: Sequence[Result]) -> str:
    scores: dict[str, Any] = {}
    notes = []
    for number, (model, result) in enumerate(zip(models, results, strict=True), 1):
        own = f"model {number}, " if len(models) > 1 else ""
        scores |= {own + name: entry for name, entry in (result or {}).get("scores", {}).items()}
        notes += [
            f"These scores are from before {f'model {number}' if own else 'it'} was set to {one.set_for} on {unit}."
            for unit, one in model.calibrations.items()
            if one.set_for
        ]
    if not scores:
        return "None were recorded with these weights. Measure them with `rsc evaluate`."
    if len(models) > 1:
        notes.append("These are the scores of each model alone. `rsc evaluate` scores the ensemble.")
    notes += ["Validation sets were used to choose or calibrate the model, so their scores are optimistic."]
    table = tables.score_table(scores)
    terms = "\n".join(f"- {line}" for line in tables.explanations(table))
    return "\n\n".join([table.markdown().rstrip(), *tables.warnings(scores), *notes, terms])


def _limits(models: Sequence[Model], results: Sequence[Result]) -> list[str]:
    limits = [
        "It is for research. It is not a medical device, and a verdict is not a diagnosis.",
        "Scores often fall with another stethoscope, age group or hospital. Measure them on your own recordings.",
        "The licences of the training data and of the first weights may restrict its use.",
    ]
    if any(data["corpus"] == "synthetic" for result in results if result for data in result["data"]):
        limits.append("It was trained or scored on synthetic sounds, which say nothing about real patients.")
    if not all(model.hears_recordings for model in models):
        limits.append("A model of breathing cycles cannot tell poor quality: it gives speech and noise a class too.")
    if unseen := sorted(set.intersection(*(set(model.unseen_classes) for model in models))):
        limits.append(f"Training had no example of {', '.join(unseen)}, so it cannot find that.")
    return limits

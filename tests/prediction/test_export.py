"""Exports, held against the runs that they were made from."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import soundfile
import torch
from huggingface_hub import constants as hub
from tokenizers import Tokenizer

from rsc_dist import api
from rsc_dist.prediction.export import graph, traced
from rsc_dist.prediction.export.check import prompt_inputs
from rsc_dist.prediction.runtime import ONE_CLIP_INPUT, open_session
from rsc_dist.runs import sources
from rsc_dist.stream.clips import resample
from rsc_dist.stream.metadata import describe
from shards import store
from shards.audio import Sound, decode
from shards.cycles import LABELS
from shards.dataset import file_sha256
from tests.prediction.said import chances, evaluated, predicted
from tests.support import runs
from tests.support.commands import refused, rsc
from tests.support.servers import ROOT

CLOSE = {"abs": 1e-3}
ENSEMBLE = ("pcmcl-tiny", "bts-card-tiny")


@pytest.fixture(scope="module")
def exported(models, tmp_path_factory):
    rsc("export", models["best-tiny"], folder := tmp_path_factory.mktemp("handed") / "exported")
    return folder


@pytest.fixture(scope="module")
def ensemble(models, tmp_path_factory):
    api.export(*(models[name] for name in ENSEMBLE), folder=(folder := tmp_path_factory.mktemp("ensemble")))
    return folder


@pytest.fixture(scope="module")
def breaths(recordings):
    return decode(recordings[10].audio.read_bytes())


def at(rate, seconds, sound):
    return resample(Sound(np.resize(sound.samples, round(seconds * sound.rate)), sound.rate), rate)


def session_of(folder):
    return open_session((folder / "model.onnx").read_bytes())


def run_graph(session, model, sound, **metadata):
    inputs = {"audio": sound.samples, "rate": np.array(sound.rate)} | prompt_inputs(model.models, describe(metadata))
    return session.run(["verdict", "probabilities"], inputs)


def assert_agrees(session, model, sound, **about):
    verdict, probabilities = run_graph(session, model, sound, **about)
    said = model.predict(*sound, **about)
    assert verdict == said.label
    if said.probabilities:
        assert probabilities == pytest.approx(list(said.probabilities.values()), **CLOSE)
    return said.label


@pytest.mark.parametrize(("rate", "seconds"), [(4000, 1), (8000, 6.01), (11025, 12), (22051, 7.3), (48000, 19)])
def test_the_graph_agrees_at_any_rate_and_length(models, exported, ensemble, breaths, rate, seconds):
    sound = at(rate, seconds, breaths)
    assert_agrees(session_of(exported), api.load_model(models["best-tiny"]), sound)
    session, both = session_of(ensemble), api.load_model(*(models[name] for name in ENSEMBLE))
    assert assert_agrees(session, both, sound) in LABELS
    assert_agrees(session, both, sound, age="6", sex="F", device="A new stethoscope with a long name")


def test_the_graph_judges_awkward_audio_as_the_run_does(models, exported, breaths):
    session, model, (samples, rate) = session_of(exported), api.load_model(models["best-tiny"]), breaths
    hum = np.sin(np.arange(8 * rate, dtype=np.float32) * 2 * np.pi * 100 / rate)
    assert assert_agrees(session, model, Sound(hum, rate)) == "poor quality"
    assert assert_agrees(session, model, Sound(np.full(8 * rate, 0.3, np.float32), rate)) == "silent"
    assert assert_agrees(session, model, Sound(samples / 8 + 0.2, rate)) in LABELS
    assert assert_agrees(session, model, Sound(np.pad(samples, (0, 20 * rate)), rate)) in LABELS
    for length in (0, 1, rate // 3):
        assert assert_agrees(session, model, Sound(samples[:length], rate)) == "too short"


def test_every_input_of_the_graph_is_required(exported, ensemble):
    prompts = ["model-2/text_ids", "model-2/direct_ids"]
    for directory, expected in [(exported, ["audio", "rate"]), (ensemble, ["audio", "rate", *prompts])]:
        session = session_of(directory)
        assert [graph_input.name for graph_input in session.get_inputs()] == expected
        assert not session.get_overridable_initializers()


def test_the_appended_bytes_declare_one_clip():
    declaration = onnx.helper.make_tensor_value_info("one_clip", onnx.TensorProto.BOOL, [])
    assert onnx.ModelProto(graph=onnx.GraphProto(input=[declaration])).SerializeToString() == ONE_CLIP_INPUT


def test_a_format_1_export_still_predicts(exported, recordings, tmp_path):
    """Its graph declares `rate` and `one_clip` as inputs that have initializers."""
    directory = shutil.copytree(exported, tmp_path / "format-1")
    model = onnx.load_from_string((directory / "model.onnx").read_bytes() + ONE_CLIP_INPUT)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(4000), "rate"))
    onnx.save(model, directory / "model.onnx")
    manifest = json.loads((directory / "export.json").read_text())
    del manifest["per"], manifest["prompt_ids"]
    manifest |= {"format": 1, "sha256": file_sha256(directory / "model.onnx")}
    (directory / "export.json").write_text(json.dumps(manifest))
    assert predicted(directory, "--audio", recordings[10].audio) == predicted(exported, "--audio", recordings[10].audio)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
def test_a_corrupt_sample_never_gets_a_class(models, exported, ensemble, breaths, tmp_path, value):
    sound = at(16_000, 9, breaths)
    sound.samples[70_000] = value
    soundfile.write(path := tmp_path / "corrupt.wav", *sound, "FLOAT")
    for directory in (exported, ensemble):
        model = api.load_model(*(models[name] for name in (ENSEMBLE if directory == ensemble else ["best-tiny"])))
        assert run_graph(session_of(directory), model, sound)[0] == "poor quality"
        for predictor in (model, api.load_model(directory)):
            with pytest.raises(api.UserError, match=r"finite|beyond full scale"):
                predictor.predict(*sound)
    for command in (["predict"], ["predict", "--per", "window"], ["embed", "--out", tmp_path / "out.parquet"]):
        assert re.search("not finite|beyond full scale", refused(*command, models["best-tiny"], "--audio", path))


@pytest.fixture(scope="module")
def cycle_export(models, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cycle-export")
    rsc("export", models["pcmcl-tiny"], directory, "--per", "cycle", "--audio-digests")
    return directory


@pytest.mark.parametrize("seconds", [0.3, 1.4, 5])
def test_an_export_per_cycle_gives_the_class_of_a_cycle(models, cycle_export, breaths, seconds):
    sound = at(8000, seconds, breaths)
    model = api.load_model(models["pcmcl-tiny"])
    expected = model.predict(*sound, cycles=[(0, seconds)]).cycles[0].prediction
    verdict, probabilities = run_graph(session_of(cycle_export), model, sound)
    assert verdict == expected.label
    assert probabilities == pytest.approx(list(expected.probabilities.values()), **CLOSE)
    prediction = api.load_model(cycle_export).predict(*sound, cycles=[(0, seconds)]).cycles[0].prediction
    assert prediction.probabilities == pytest.approx(expected.probabilities, **CLOSE)


def test_audio_digests_are_exported_only_on_request(exported, ensemble, cycle_export, data):
    assert not [*exported.rglob("*.npy"), *ensemble.rglob("*.npy")]
    assert "nothing to score it on" in refused("evaluate", cycle_export, "--data", data, "--split", "train")


JAVASCRIPT_DRIVER = """
import { readFile } from "node:fs/promises";
import { classifyAudio } from "./manual.mjs";

const samples = new Float32Array(new Uint8Array(await readFile("samples.f32")).buffer);
const results = [await classifyAudio(samples, 16000), await classifyAudio(samples.with(1234, NaN), 16000)];
console.log(JSON.stringify(results));
"""


@pytest.mark.parametrize("package", ["onnxruntime-node", "onnxruntime-web"])
@pytest.mark.parametrize("export_fixture", ["exported", "ensemble"])
def test_the_manuals_javascript_agrees_with_predict(package, export_fixture, request, models, breaths, tmp_path):
    node_modules = ROOT / "tests" / "javascript" / "node_modules"
    if not (shutil.which("node") and (node_modules / package).is_dir()):
        pytest.skip(f"{package} is not installed; `make test` installs it if you have Node.js 26 and npm")
    (tmp_path / "node_modules").symlink_to(node_modules)
    (tmp_path / "exported").symlink_to(request.getfixturevalue(export_fixture))
    code = re.search(r"```js\n(.*?)```", (ROOT / "docs" / "export.md").read_text(), re.DOTALL)[1]
    (tmp_path / "manual.mjs").write_text(code.replace("onnxruntime-node", package))
    (tmp_path / "driver.mjs").write_text(JAVASCRIPT_DRIVER)
    sound = at(16_000, 8, breaths)
    sound.samples.tofile(tmp_path / "samples.f32")
    soundfile.write(path := tmp_path / "recording.wav", *sound, "FLOAT")

    process = subprocess.run(["node", "driver.mjs"], capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert process.returncode == 0, process.stderr
    result, corrupt_result = json.loads(process.stdout)
    run_names = ENSEMBLE if export_fixture == "ensemble" else ["best-tiny"]
    (expected,) = predicted(*(models[name] for name in run_names), "--audio", path, "--per", "recording")
    assert result["verdict"] == expected["predicted"] and result["verdict"] in LABELS
    assert result["probabilities"] == pytest.approx({label: expected[label] for label in LABELS}, **CLOSE)
    assert corrupt_result["verdict"] == "poor quality"


@pytest.fixture
def cached_graph(exported, monkeypatch):
    """Skip the tracing in an export of best-tiny."""
    monkeypatch.setattr(graph, "build", lambda models, one_clip: onnx.load(exported / "model.onnx"))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def intercept_create(monkeypatch, url, callback):
    """Call `callback` once, just before the file at `url` is created."""
    create = store.create
    callbacks = [callback]

    def create_after_callback(target_url, data):
        if target_url == str(url) and callbacks:
            callbacks.pop()()
        return create(target_url, data)

    monkeypatch.setattr(store, "create", create_after_callback)


@pytest.mark.parametrize("name", ["model.onnx", "model.safetensors", "export.json"])
def test_an_interrupted_export_is_refused_until_it_is_retried(
    models, exported, recordings, cached_graph, tmp_path, monkeypatch, name
):
    intercept_create(monkeypatch, tmp_path / name, Mock(side_effect=KeyboardInterrupt))
    rsc("export", models["best-tiny"], tmp_path, status=130)
    assert "is an unfinished export" in refused("predict", tmp_path, "--audio", recordings[0].audio)
    rsc("export", models["best-tiny"], tmp_path)
    assert read_files(tmp_path) == read_files(exported)


def test_an_export_in_progress_excludes_another(models, exported, cached_graph, tmp_path, monkeypatch):
    def export_with_digests():
        assert "of other models or options" in refused("export", models["best-tiny"], tmp_path, "--audio-digests")

    intercept_create(monkeypatch, tmp_path / "config.json", callback := Mock(side_effect=export_with_digests))
    rsc("export", models["best-tiny"], tmp_path)
    assert callback.called and read_files(tmp_path) == read_files(exported)


def test_an_export_that_finishes_first_is_kept(models, exported, cached_graph, tmp_path, monkeypatch):
    marker = tmp_path / sources.UNFINISHED_MARKER
    intercept_create(monkeypatch, marker, lambda: rsc("export", models["best-tiny"], tmp_path))
    assert "is not empty" in refused("export", models["best-tiny"], tmp_path, "--audio-digests")
    assert read_files(tmp_path) == read_files(exported)


def test_predict_and_evaluate_take_an_export_or_a_copied_model(models, exported, ensemble, data, recordings, tmp_path):
    run, audio = models["best-tiny"], ["--audio", recordings[10].audio, recordings[0].audio]
    (times := tmp_path / "times.txt").write_text("0.5\t2\n2\t5.5\n")
    copied = shutil.copytree(run / "model", tmp_path / "copied")
    forms = [[*audio, "--per", per] for per in ("recording", "event")]
    for words in [*forms, [*audio, "--window", 1.3], [*audio[:2], "--cycles", times]]:
        found, expected = predicted(exported, *words), predicted(run, *words)
        assert [list(row.values())[:4] for row in found] == [list(row.values())[:4] for row in expected]
        assert chances(found) == pytest.approx(chances(expected), nan_ok=True, **CLOSE)
        assert predicted(copied, *words) == expected
    assert predicted(ensemble, *audio, "--age", 5) == predicted(*(models[one] for one in ENSEMBLE), *audio, "--age", 5)

    scores, rows = evaluated(tmp_path, exported, "--data", data)
    expected_scores, expected_rows = evaluated(tmp_path, run, "--data", data)
    assert rows == expected_rows and scores["confusion"] == expected_scores["confusion"]
    assert "leaks" in " ".join(scores["warnings"]) and "leaks" not in " ".join(expected_scores["warnings"])
    assert evaluated(tmp_path, ensemble, "--data", data)[0]["cycles"] == 105
    assert "model-1" in refused("embed", ensemble, "--data", data, "--out", tmp_path / "e.parquet")


def test_a_hub_name_is_a_run_too(models, exported, cached_graph, data, recordings, tmp_path, monkeypatch):
    repository = tmp_path / "hub" / "models--ward--lungs"
    api.export(models["best-tiny"], folder=repository / "snapshots" / (commit := "a" * 40), audio_digests=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    sources._download.cache_clear()

    assert api.load_model("ward/lungs").predict(recordings[0].audio) == api.load_model(exported).predict(
        recordings[0].audio
    )
    assert "nothing to score it on" in refused("evaluate", "ward/lungs", "--data", data, "--split", "train")
    short = "--train.max_steps", 1, "--train.lr", 1e-7, "--score.test", "false"
    said = rsc("train", "--recipe", "best-tiny", "--data", data, "--out", "tuned", "--init", "ward/lungs", *short)
    before, after = (api.load_model(run).models[0].net.method.head.weight for run in (models["best-tiny"], "tuned"))
    assert torch.allclose(before, after, atol=1e-5) and "Cannot find" not in said.err
    assert "the hub gives no export" in refused("predict", "ward/hearts", "--audio", recordings[0].audio)
    assert "no model in" in refused("predict", "tuned/typo", "--audio", recordings[0].audio)


def test_predicting_with_an_export_imports_nothing_heavy(exported, recordings):
    words = sys.executable, "-X", "importtime", "-m", "rsc_dist", "predict", exported, "--audio", recordings[0].audio
    said = subprocess.run(words, capture_output=True, text=True, check=True, cwd=ROOT)
    imported = set(re.findall(r"\| +([a-z]\w*)", said.stderr))
    assert said.stdout.startswith(f"{recordings[0].audio}: ") and "onnxruntime" in imported
    assert not imported & {"torch", "pyarrow", "scipy", "matplotlib", "jsonargparse", "huggingface_hub", "rich", "av"}


def test_the_manuals_ten_lines_run_without_this_package(models, exported, breaths):
    lines = re.search(r"```python\n(import json.*?)```", (ROOT / "docs" / "export.md").read_text(), re.DOTALL)[1]
    assert lines.count("\n") == 10 and lines in (exported / "README.md").read_text()
    soundfile.write(wav := exported.parent / "recording.wav", *at(44100, 8, breaths))
    barred = "import sys; sys.modules.update(dict.fromkeys(['rsc_dist', 'shards', 'torch', 'onnx']))\n"
    said = subprocess.run([sys.executable, "-c", barred + lines], capture_output=True, text=True, cwd=wav.parent)
    assert not said.stderr
    verdict, probabilities = re.fullmatch(r"(.+) (\{.*\})\n", said.stdout).groups()
    expected = api.load_model(models["best-tiny"]).predict(wav)
    assert verdict == expected.label
    assert json.loads(probabilities.replace("'", '"')) == pytest.approx(expected.probabilities, **CLOSE)


def test_the_card_has_the_data_the_scores_and_the_limits(models, exported, ensemble):
    card, result = (exported / "README.md").read_text(), runs.result(models["best-tiny"])
    test = result["scores"]["test"]
    assert "{:.2f} | {:.1f} to {:.1f}".format(test["score"], *test["intervals"]["score"]) in card
    assert f"synthetic (digest {result['data'][0]['digest'][:16]})" in card and "not a medical device" in card
    card = (ensemble / "README.md").read_text()
    assert "model 2, test" in card and "cannot tell poor quality" in card and "`direct_ids`: The patient's" in card


def test_an_export_has_no_patient_and_no_path(recordings, tmp_path):
    rows = [
        f"{one.audio},MRN-{one.patient},{cycle.label},{cycle.start},{cycle.end},{one.split},Dr-Who-{one.sex},"
        f"{'MRN-0 ward' if one.patient == '00001' else 'trachea'}\n"
        for one in recordings[:36]
        for cycle in one.cycles
    ]
    (tmp_path / "list.csv").write_text("audio,patient,label,start,end,split,device,location\n" + "".join(rows))
    rsc("prepare", "table", tmp_path / "list.csv", data := tmp_path / "data")
    settings = {"train.max_steps": 1, "validation.share": 0, "validation.hold_out": "location=MRN-0 ward"}
    api.train("bts-card-tiny", data, run := tmp_path / "run", settings)
    rsc("calibrate", run, "--sensitivity", 90, "--data", data, "--split", "test")
    rsc("export", run, folder := tmp_path / "exported")

    private = ["MRN-0", "Dr-Who", str(tmp_path), str(ROOT), str(Path(torch.__file__).parent)]
    assert all(word in (run / "model" / "config.json").read_text() for word in private[:2])
    assert not [(path, word) for path in folder.iterdir() for word in private if word.encode() in path.read_bytes()]
    assert not list(folder.glob("*.npy"))
    assert "from before it was set to 90% sensitivity" in (folder / "README.md").read_text()
    assert predicted(folder, "--cycles", tmp_path / "list.csv") == predicted(run, "--cycles", tmp_path / "list.csv")


def test_a_graph_that_differs_is_never_written(models, cached_graph, tmp_path):
    """Here it is the graph of a model whose calibration was slightly different."""
    copied = shutil.copytree(models["best-tiny"] / "model", tmp_path / "copied")
    calibration = json.loads((copied / "calibration.json").read_text())
    calibration["recordings"]["temperature"] *= 1.2
    (copied / "calibration.json").write_text(json.dumps(calibration))
    assert "nothing was written" in rsc("export", copied, tmp_path / "out", status=1).err
    assert not (tmp_path / "out").exists()


def test_mistakes_with_folders(models, exported, recordings, tmp_path):
    assert "is not empty" in refused("export", models["pcmcl-tiny"], exported)
    assert "trained on cycles" in refused("export", models["best-tiny"], tmp_path, "--per", "cycle")
    assert "no model in" in refused("export", tmp_path, tmp_path / "out")
    words = "predict", (damaged := shutil.copytree(exported, tmp_path / "damaged")), "--audio", recordings[0].audio
    (damaged / "model.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    assert "model.onnx is corrupt" in refused(*words)
    (damaged / "export.json").write_text('{"format": 3}')
    assert "Upgrade rsc-dist" in refused(*words)


@pytest.mark.parametrize("name", ["best", "bts-card", "pcmcl-ast", "pcmcl-beats"])
def test_the_papers_backbones_export(name, paper_weights, data, breaths, tmp_path):
    """With narrow, random weights."""
    short = {"train.max_steps": 1, "train.batch_size": 2, "validation.share": 0, "score.test": False}
    api.train(name, data, run := tmp_path / "run", paper_weights[name] | short | {"score.best_on_test": False})
    rsc("export", run, folder := tmp_path / "exported")
    assert paper_weights[name]["audio.weights"] not in (folder / "config.json").read_text()
    assert_agrees(session_of(folder), api.load_model(run), at(4000, 11, breaths))
    if name == "bts-card":
        model = api.load_model(folder).models[0]
        prompt = model.inputs([[breaths]], [describe({})]).prompts["direct"][0]
        ids = Tokenizer.from_file(str(folder / "direct-tokenizer.json")).encode(prompt).ids
        assert ids == traced.prompt_ids(model)["direct"].tolist()

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import torch

from rsc_dist import api
from tests.prediction.said import chances, evaluated
from tests.support.commands import refused, rsc


def matrix(table):
    return np.stack(table["embedding"].to_numpy())


def test_the_embeddings_are_what_the_head_reads(trained, data, tmp_path):
    run, out = trained["pcmcl-tiny"], tmp_path / "test.parquet"
    rsc("embed", run, "--data", data, "--split", "test", "--out", out)
    table, rows = pq.read_table(out), evaluated(tmp_path, run, "--data", data)[1]
    assert table.equals(api.embed(run, data=data, split="test"))
    for column in ("key", "patient", "label"):
        assert table[column].to_pylist() == [row[column] for row in rows]

    (model,) = api.load_model(run).models
    logits = model.net.method.head(torch.from_numpy(matrix(table))).detach()
    expected = model.calibrations["cycles"].apply(model.net.method.encoding.probabilities(logits).numpy())
    assert chances(rows) == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("name", ["best-tiny", "bts-card-tiny"])
@pytest.mark.parametrize("per", ["cycle", "recording"])
def test_files_get_the_embeddings_of_their_data_set(models, data, recordings, tmp_path, name, per):
    one, of_data = recordings[7], api.embed(models[name], data=data, per=per)
    assert len(of_data) == len(recordings) * (5 if per == "cycle" else 1)
    (times := tmp_path / "times.txt").write_text("".join(f"{c.start}\t{c.end}\t{c.label}\n" for c in one.cycles))
    rsc("embed", models[name], "--audio", one.audio, "--cycles", times, "--per", per, "--out", tmp_path / "e.parquet")
    of_file = pq.read_table(tmp_path / "e.parquet")
    expected = of_data.filter(np.array(of_data["recording"].to_pylist()) == one.name)
    assert matrix(of_file) == pytest.approx(matrix(expected), abs=1e-4)
    assert of_file["end"].to_pylist() == pytest.approx(expected["end"].to_pylist())
    if per == "cycle":
        assert of_file["key"].to_pylist() == [f"{one.audio}#{number}" for number in range(5)]
        assert of_file["label"] == expected["label"] and np.ptp(matrix(of_file), axis=0).max() > 0.1


def test_mistakes_write_nothing(trained, data, recordings, tmp_path):
    words = "embed", trained["pcmcl-tiny"], "--out", tmp_path / "e.parquet"
    soundfile.write(empty := tmp_path / "empty.wav", np.zeros(0), 4000)
    assert "either --data" in refused(*words)
    assert "--split with one of" in refused(*words, "--data", data, "--split", "dev")
    assert "--cycles" in refused(*words, "--audio", recordings[0].audio, "--per", "cycle")
    assert "empty.wav: the audio is empty" in refused(*words, "--audio", recordings[0].audio, empty)
    assert not (tmp_path / "e.parquet").exists()

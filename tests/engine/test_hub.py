import io
import threading
import time
from types import SimpleNamespace

import huggingface_hub.constants
import huggingface_hub.utils._http
import pytest
import torch
import transformers

from rsc_dist.models import hub
from tests.support.commands import rsc
from tests.support.mock import Mock
from tests.support.servers import free_port


def redirect_hub(monkeypatch, url, cache_directory):
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", url)
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache_directory))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DOWNLOAD_TIMEOUT", 10)
    monkeypatch.setattr(transformers.utils.hub, "_hf_api", None)  # a shared client, which keeps its endpoint


def test_a_model_with_only_a_bin_file_is_not_sent_for_conversion(tmp_path, monkeypatch):
    """The conversion is replaced by a record of it, since the real one would call a web service."""
    config = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, vocab_size=10)
    original = transformers.BertModel(config)
    torch.save(original.state_dict(), weights := io.BytesIO())
    files = {"config.json": config.to_json_string().encode(), "pytorch_model.bin": weights.getvalue()}

    def answer(request):
        name = request.path.rpartition("/")[2]
        server.headers = {"X-Repo-Commit": "a" * 40}
        server.headers |= {"ETag": f'"{len(files[name])}"'} if name in files else {"X-Error-Code": "EntryNotFound"}
        return (200, files[name]) if name in files else (404, b"")

    converted = []
    monkeypatch.setattr(transformers.modeling_utils, "auto_conversion", lambda name, **_: converted.append(name))
    with Mock(answer) as server:
        redirect_hub(monkeypatch, server.url, tmp_path)
        loaded = hub.load(transformers.BertModel, "made-up/only-bin")
        for thread in threading.enumerate():
            if "conversion" in thread.name:
                thread.join()
    assert torch.equal(loaded.embeddings.word_embeddings.weight, original.embeddings.word_embeddings.weight)
    assert not converted


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(huggingface_hub.utils._http, "time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None}))


@pytest.mark.parametrize(
    "options",
    [
        ["--recipe", "ce-small", "--audio.weights"],
        ["--recipe", "ce-ast", "--audio.weights"],
        ["--recipe", "pcmcl-tiny", "--init"],
    ],
    ids=["timm", "transformers", "export"],
)
@pytest.mark.parametrize(("status_code", "exit_status"), [(None, 75), (503, 75), (429, 75), (404, 2), (401, 2)])
def test_only_a_hub_outage_is_retryable(data, tmp_path, monkeypatch, options, status_code, exit_status):
    """With no status code, the connection is refused."""
    with Mock(lambda request: (status_code, b"")) as server:
        redirect_hub(monkeypatch, server.url if status_code else f"http://127.0.0.1:{free_port()}", tmp_path / "hub")
        output = rsc("train", "--data", data, "--out", tmp_path / "run", *options, "ward/model", status=exit_status)
    assert "ward/model" in output.err and ("the hub is unreachable" in output.err.lower()) == (exit_status == 75)


@pytest.mark.parametrize(("is_offline", "exit_status"), [(False, 75), (True, 2)])
def test_an_outage_after_the_config_was_cached_is_retryable(data, tmp_path, monkeypatch, is_offline, exit_status):
    repository = tmp_path / "hub" / "models--ward--model"
    transformers.ASTConfig().save_pretrained(repository / "snapshots" / (commit := "a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    redirect_hub(monkeypatch, f"http://127.0.0.1:{free_port()}", tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", is_offline)
    options = "--recipe", "ce-ast", "--audio.weights", "ward/model"
    rsc("train", "--data", data, "--out", tmp_path / "run", *options, status=exit_status)

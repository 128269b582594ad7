import os
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Before anything imports torch or an AWS client. Child processes inherit all of it.
for name in [name for name in os.environ if name.startswith(("AWS_", "ACCELERATE_", "RSC_GPUS"))]:
    del os.environ[name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "rsc-tests",
    "AWS_SECRET_ACCESS_KEY": "rsc-tests-secret",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_ETAG_TIMEOUT": "60",  # a huge inherited value overflows the socket's timeout
    "OMP_NUM_THREADS": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "RSC_CORES": "1",
}

# Each test gets its own XDG_CACHE_HOME, which must not take these caches with it.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
os.environ.setdefault("HF_HOME", str(CACHE / "huggingface"))
os.environ.setdefault("MPLCONFIGDIR", str(CACHE / "matplotlib"))
os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(CACHE / "torch_extensions"))

from tests.support.commands import rsc
from tests.support.servers import Minio, free_port

os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_port()}"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip is a failure in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def own_shard_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio"), os.environ["AWS_ENDPOINT_URL"]) as server:
        yield server


@pytest.fixture
def bucket(minio):
    """The URL of a bucket that does not exist yet."""
    return f"s3://test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("RSC_REAL_DATA")
    if not (folder and Path(folder).is_dir()):
        pytest.skip("RSC_REAL_DATA does not name a folder of real recordings")
    return Path(folder)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A synthetic data set in small shards: 240 cycles in train and 105 in test. Do not change it."""
    url = str(tmp_path_factory.mktemp("data"))
    rsc("prepare", "synthetic", url, "--cycles", 345, "--shard-mb", 0.7)
    return url


@pytest.fixture(scope="session")
def paper_weights(tmp_path_factory):
    """Overrides by recipe that name random weights: narrow ones, or with RSC_FULL_SIZE=1 of the real size."""
    from tests.support import weights

    return weights.write_all(tmp_path_factory.mktemp("weights"), full=bool(os.environ.get("RSC_FULL_SIZE")))


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """A finished run of each tiny recipe on `data`. Do not change them."""
    found = {}
    for name, epochs in (("pcmcl-tiny", 5), ("bts-card-tiny", 10)):
        found[name] = tmp_path_factory.mktemp(name)
        rsc("train", "--recipe", name, "--data", data, "--out", found[name], "--train.epochs", epochs)
    return found

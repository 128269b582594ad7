"""What AWS, other S3 stores and web servers do that MinIO does not, on loopback mocks."""

import json
import time

import aiohttp
import pytest
from fsspec.implementations.http import HTTPFileSystem
from s3fs import S3FileSystem

from shards import store
from shards.errors import StoreDown, UserError
from tests.support.mock import Mock, s3_error
from tests.support.servers import free_port


@pytest.fixture
def serve(monkeypatch):
    """Starts a mock. Clients read the environment when they are made, so each test gets new ones."""
    started = []

    def start(answer, variable=None):
        started.append(mock := Mock(answer))
        if variable:
            monkeypatch.setenv(variable, mock.url)
        return mock

    def forget_clients():
        S3FileSystem.clear_instance_cache()
        HTTPFileSystem.clear_instance_cache()

    monkeypatch.setenv("RSC_STORE_PATIENCE", "1")
    forget_clients()
    yield start
    forget_clients()
    for mock in started:
        mock.__exit__()


@pytest.fixture
def no_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def keys_file(name):
    return f"[default]\naws_access_key_id = {name}\naws_secret_access_key = s\naws_session_token = {name}\n"


def test_a_download_may_outlast_aiohttps_time_limit(serve, monkeypatch, tmp_path):
    def slowly():
        for _ in range(6):
            time.sleep(0.1)
            yield b"x"

    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.2))  # for its 300 s
    store.download(f"{serve(lambda request: (200, slowly())).url}/corpus.zip", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"x" * 6


def test_a_request_that_fails_late_is_still_tried_again(serve):
    def answer(request):
        if len(server.requests) > 1:
            return 200, b"1"
        time.sleep(1.1)
        return 503, b""

    server = serve(answer)
    assert store.read(f"{server.url}/a") == b"1"


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_the_proxy_variables_are_followed(serve, monkeypatch, scheme):
    closed = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", closed)
    monkeypatch.setenv("no_proxy", "")
    proxy = serve(lambda request: (200, b"1"), "http_proxy")
    assert store.read("s3://lungs/a" if scheme == "s3" else f"{closed}/lungs/a") == b"1"
    assert proxy.requests[-1].path == f"{closed}/lungs/a"


@pytest.mark.parametrize(
    ("variable", "region"),
    [("AWS_REGION", "eu-west-2"), ("AWS_DEFAULT_REGION", "eu-west-2"), ("AWS_REGION", "us-east-1")],
)
def test_a_bucket_is_created_in_the_users_region(serve, monkeypatch, variable, region):
    created = []

    def aws(request):
        if (request.method, request.path) != ("PUT", "/lungs"):
            return (200, b"") if created else s3_error(404, "NoSuchBucket")
        signed_for = request.headers["Authorization"].split("/")[2]
        named = request.body.decode().partition("<LocationConstraint>")[2].partition("<")[0]
        if named != signed_for.replace("us-east-1", ""):
            return s3_error(400, "IllegalLocationConstraintException")
        created.append(signed_for)
        return 200, b""

    monkeypatch.setenv(variable, region)
    serve(aws, "AWS_ENDPOINT_URL")
    store.write("s3://lungs/a", b"1")
    assert created == [region]


def test_an_outage_of_the_credentials_endpoint_is_no_mistake_of_the_users(serve, no_keys, monkeypatch):
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    keys = {"AccessKeyId": "a", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
    serve(lambda request: (200, b"1"), "AWS_ENDPOINT_URL")
    endpoint = serve(lambda request: (503, b""), "AWS_CONTAINER_CREDENTIALS_FULL_URI")
    with pytest.raises(StoreDown, match="the service that gives credentials"):
        store.read("s3://lungs/a")
    back = len(endpoint.requests) + 4  # botocore itself asks three times
    endpoint.answer = lambda request: (200, json.dumps(keys).encode()) if len(endpoint.requests) > back else (503, b"")
    assert store.read("s3://lungs/a") == b"1"


def test_only_a_pod_waits_for_credentials_that_it_does_not_find(serve, no_keys, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    serve(lambda request: (200, b"1"), "AWS_ENDPOINT_URL")
    with pytest.raises(UserError, match="Check the credentials"):
        store.read("s3://lungs/a")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    (tmp_path / "keys").write_text(keys_file("late"))
    assert store.read("s3://lungs/a") == b"1"


def test_an_expired_token_is_named_and_a_renewed_one_is_taken_up(serve, no_keys, monkeypatch, tmp_path):
    def aws(request):
        return (200, b"1") if request.headers["X-Amz-Security-Token"] == "new" else s3_error(400, "ExpiredToken")

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    (tmp_path / "keys").write_text(keys_file("old"))
    serve(aws, "AWS_ENDPOINT_URL")
    for action in (store.read, store.exists):
        with pytest.raises(StoreDown, match="have expired"):
            action("s3://lungs/a")
    (tmp_path / "keys").write_text(keys_file("new"))
    assert store.read("s3://lungs/a") == b"1"


def test_a_store_that_refuses_conditional_writes_is_named_for_it(serve):
    def answer(request):
        return s3_error(501, "NotImplemented") if "If-None-Match" in request.headers else s3_error(404, "NoSuchKey")

    serve(answer, "AWS_ENDPOINT_URL")
    with pytest.raises(UserError, match="must support conditional writes"):
        store.create("s3://lungs/a", b"1")


def test_a_store_that_ignores_the_condition_keeps_the_first_file(serve):
    server = serve(lambda request: (200, b"" if request.method == "PUT" else b"first"), "AWS_ENDPOINT_URL")
    assert not store.create("s3://lungs/a", b"second")
    assert "PUT" not in [request.method for request in server.requests]

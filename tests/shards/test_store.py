import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shards import store
from shards.errors import StoreDown, UserError, without_secrets
from tests.support.commands import Process, rsc_process
from tests.support.proxy import Relay, reply
from tests.support.servers import free_port


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return str(tmp_path / "folder") if request.param == "disk" else request.getfixturevalue("bucket") + "/folder"


def test_files_come_and_go(folder):
    assert store.sizes(folder) == {} and not store.exists(f"{folder}/a")
    store.write(f"{folder}/a", b"1")
    store.write(f"{folder}/a", b"22")
    store.write(f"{folder}/below/b", b"333")
    assert store.read(f"{folder}/a") == b"22"
    assert store.sizes(folder) == {"a": 2}
    store.remove(f"{folder}/a")
    assert store.sizes(folder, recursive=True) == {"below/b": 3}
    with pytest.raises(FileNotFoundError):
        store.read(f"{folder}/a")


def test_create_has_one_winner(folder):
    store.write(f"{folder}/other", b"")
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: store.create(f"{folder}/a", bytes([number])), range(8)))
    assert sum(won) == 1
    assert store.read(f"{folder}/a") == bytes([won.index(True)])


def test_create_takes_a_local_file(folder, tmp_path_factory):
    (file := tmp_path_factory.mktemp("local") / "file").write_bytes(b"1")
    assert store.create(f"{folder}/a", file) and store.create(f"{folder}/a", file)
    file.write_bytes(b"2")
    assert not store.create(f"{folder}/a", file) and store.read(f"{folder}/a") == b"1"


def test_an_outage_is_waited_out_up_to_a_limit(minio, bucket, monkeypatch):
    store.write(f"{bucket}/a", b"1")
    minio.stop()
    try:
        with monkeypatch.context() as patch, pytest.raises(StoreDown, match="no answer"):
            patch.setenv("RSC_STORE_PATIENCE", "0.5")
            store.read(f"{bucket}/a")
    finally:
        (restart := threading.Timer(1, minio.start)).start()
    assert store.read(f"{bucket}/a") == b"1"
    restart.join()


def test_a_stalled_upload_is_tried_again_though_its_status_is_400(minio, bucket):
    store.write(f"{bucket}/a", b"0")
    with Relay(minio.endpoint) as relay:
        relay.refusal = reply(400, "<Error><Code>RequestTimeout</Code></Error>")
        relay.refuse = lambda request: len(relay.requests) == 1
        script = f"from shards import store; store.write('{bucket}/a', b'1')"
        assert "trying again" in Process(sys.executable, "-c", script, env=relay.env).finish()
    assert store.read(f"{bucket}/a") == b"1"


FORKS = """
import gc, os, sys, time, warnings, fsspec.asyn
from shards import store
warnings.filterwarnings("ignore", ".*multi-threaded, use of fork")
gc.disable()
store.write(sys.argv[1], b"1")
if not os.fork():
    store.read(sys.argv[1])
    fsspec.asyn.get_loop().call_soon_threadsafe(gc.collect)  # as may happen at any time
    time.sleep(0.5)
    os._exit(0)
os.wait()
print(store.read(sys.argv[1]))
"""


def test_a_forked_worker_leaves_its_parents_connections_alone(bucket):
    assert Process(sys.executable, "-c", FORKS, f"{bucket}/a").finish().splitlines()[1:] == ["b'1'"]


def test_wrong_credentials_and_a_wrong_address_each_say_so(bucket):
    store.write(f"{bucket}/manifest.json", b"{}")
    output = rsc_process("inspect", bucket, env={"AWS_SECRET_ACCESS_KEY": "mistyped-key"}).finish(2)
    assert "Check the credentials" in output and "mistyped-key" not in output and "Traceback" not in output
    nobody = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}", "RSC_STORE_PATIENCE": "0.5"}
    assert "AWS_ENDPOINT_URL" in rsc_process("inspect", bucket, env=nobody).finish(75)


def test_an_unknown_scheme():
    with pytest.raises(UserError, match="cannot open s4://"):
        store.read("s4://bucket/a")


def test_secrets_are_taken_out_of_urls():
    text = "s3://key:se/cret@bucket/a and https://host/a.zip?X-Amz-Signature=abc failed"
    assert without_secrets(text) == "s3://bucket/a and https://host/a.zip failed"

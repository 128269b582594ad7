import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shards import store
from shards.cache import ShardCache
from shards.dataset import StoredFile, sha256
from shards.errors import UserError
from tests.support.commands import BIN, Process, rsc

SIZE = 10_000


def content(number):
    return np.random.default_rng(number).bytes(SIZE)


def stored(folder, count):
    for number in range(count):
        store.write(f"{folder}/{number}.tar", content(number))
    return [StoredFile(f"{folder}/{number}.tar", SIZE, sha256(content(number))) for number in range(count)]


def assert_reads(cache, shards, number):
    expected = content(number)[100:300]
    assert cache.read(shards[number], 100, 200, zlib.crc32(expected)) == expected


@pytest.fixture
def fetched(monkeypatch):
    urls, read = [], store.read
    monkeypatch.setattr(store, "read", lambda url: urls.append(url) or read(url))
    return urls


def test_the_least_recently_used_shard_makes_room(bucket, tmp_path, fetched):
    shards, cache = stored(bucket, 4), ShardCache(tmp_path, 3 * SIZE)
    for number in (0, 1, 2, 0, 3, 0, 2, 1):
        assert_reads(cache, shards, number)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 3 * SIZE
    assert fetched == [shards[number].url for number in (0, 1, 2, 3, 1)]


def test_readers_that_share_a_cache_fetch_once(bucket, tmp_path, fetched):
    shards = stored(bucket, 2)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: assert_reads(ShardCache(tmp_path, 2 * SIZE), shards, n % 2), range(16)))
    assert len(fetched) == 2


@pytest.mark.parametrize("damage", [bytes(SIZE), b"short"], ids=["zeroed", "truncated"])
def test_a_corrupt_copy_is_fetched_again(bucket, tmp_path, damage):
    shards, cache = stored(bucket, 1), ShardCache(tmp_path, SIZE)
    assert_reads(cache, shards, 0)
    (copy := next(tmp_path.glob("*.tar"))).write_bytes(damage)
    assert_reads(cache, shards, 0)
    assert copy.read_bytes() == content(0)


@pytest.mark.parametrize("where", ["disk", "s3"])
def test_a_damaged_original_is_named(request, tmp_path, where):
    shards = stored(tmp_path / "data" if where == "disk" else request.getfixturevalue("bucket"), 3)
    store.write(shards[0].url, bytes(SIZE))
    store.write(shards[1].url, content(1)[:200])
    store.remove(shards[2].url)
    for number, fault in enumerate(("corrupt", "truncated", "missing")):
        with pytest.raises(UserError, match=f"{number}.tar is {fault}"):
            assert_reads(ShardCache(tmp_path / "cache", SIZE), shards, number)


def test_a_full_cache_disk_says_so(bucket, tmp_path):
    if Process("sh", "-c", "unshare --map-root-user --mount true").child.wait():
        pytest.skip("a small disk takes a mount namespace, which this user cannot make")
    rsc("prepare", "synthetic", bucket, "--cycles", 200)
    on_small_disk = "unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64k x "$0" && "$@"'
    words = "preview", "--recipe", "pcmcl-tiny", "--data", bucket, "--validation.share", 0, "--stream.cache", tmp_path
    output = Process(*on_small_disk, tmp_path, BIN / "rsc", *words).finish(2)
    assert f"shard cache in {tmp_path}: No space left on device" in output and "Traceback" not in output

import itertools
import shutil
import signal
from dataclasses import replace

import pytest

from shards import store
from shards.dataset import INDEX, Dataset, from_parquet
from shards.errors import UserError
from shards.verify import verify
from tests.shards.made import noise, prepared, recording
from tests.support.commands import rsc_process
from tests.support.servers import wait_for


@pytest.fixture
def january(tmp_path):
    return [recording(tmp_path, "a1", noise(1)), recording(tmp_path, "b1", noise(2), split="test")]


@pytest.fixture
def february(tmp_path):
    return [recording(tmp_path, "a2", noise(3)), recording(tmp_path, "c1", noise(4), split="test")]


@pytest.fixture(params=["disk", "s3"])
def url(request, tmp_path):
    return str(tmp_path / "data") if request.param == "disk" else request.getfixturevalue("bucket")


def names(index):
    return sorted(index["recording"].to_pylist())


def assert_whole(url, count):
    dataset = Dataset.open(str(url))
    assert verify(dataset) == 2 * count
    listed = {*dataset.files, *dataset.recording_files, "manifest.json"}
    assert set(store.sizes(dataset.url)) == listed
    assert len(from_parquet(dataset.files[INDEX].read())) == count


def test_new_recordings_go_into_new_shards(url, january, february):
    old = prepared(url, january)
    new = prepared(url, january + february, add=True)
    assert names(new.index()) == names(new.recording_index()) == ["a1", "a2", "b1", "c1"]
    assert new.digest != old.digest and new.recordings_digest != old.recordings_digest
    assert_whole(url, 4)
    assert verify(old) == 4, "a reader that opened the data set before still sees all of it, and no more"
    assert prepared(url, february, add=True).manifest == new.manifest


def test_what_contradicts_the_data_set_is_refused(tmp_path, january):
    old = prepared(data := tmp_path / "data", january)
    later = tmp_path / "later"
    for wrong, message in (
        (recording(later, "a2", noise(3), split="test"), "patient a is in test, but in train in the data set"),
        (recording(later, "a1", noise(3)), "other audio under the name a1"),
        (recording(later, "z1", noise(1), split="test"), "same audio as a1 .* differs in: split, patient"),
        (replace(january[0], label="wheeze"), "differs in: label"),
    ):
        with pytest.raises(UserError, match=message):
            prepared(data, [wrong], add=True)
    with pytest.raises(UserError, match="icbhi cannot be added"):
        prepared(data, january, "icbhi", add=True)
    with pytest.raises(UserError, match="no data set"):
        prepared(tmp_path / "absent", january, add=True)
    assert prepared(data, [recording(later, "a-renamed", noise(1))], add=True).manifest == old.manifest


class Killed(BaseException):
    pass


def kill_at(step, patch):
    """From this step on, nothing more is written or removed."""
    steps = itertools.count()

    def dying(action):
        def act(*arguments):
            if next(steps) >= step:
                raise Killed
            return action(*arguments)

        return act

    for name in ("write", "create", "remove"):
        patch.setattr(store, name, dying(getattr(store, name)))


def test_an_addition_killed_at_any_step_shows_all_or_nothing(tmp_path, january, february, monkeypatch):
    prepared(tmp_path / "first", january)
    seen = set()
    for step in itertools.count():
        data = shutil.copytree(tmp_path / "first", tmp_path / f"killed-{step}")
        with monkeypatch.context() as patch:
            kill_at(step, patch)
            try:
                prepared(data, february[:1], add=True)
                break
            except Killed:
                pass
        dataset = Dataset.open(str(data))
        dataset.check_sizes()
        seen.add(count := len(dataset.index()))
        assert verify(dataset) == 2 * count
        prepared(abandoned := shutil.copytree(data, tmp_path / f"abandoned-{step}"), january, add=True)
        assert_whole(abandoned, count)
        prepared(data, february, add=True)
        assert_whole(data, 4)
    assert seen == {2, 3}


def test_another_source_can_follow_a_prepare_killed_at_any_step(tmp_path, january, february, monkeypatch):
    for step in range(12):
        with monkeypatch.context() as patch, pytest.raises(Killed):
            kill_at(step, patch)
            prepared(tmp_path / f"killed-{step}", january + february[:1])
        assert names(prepared(tmp_path / f"killed-{step}", february).index()) == ["a2", "c1"]
        assert_whole(tmp_path / f"killed-{step}", 2)


def test_a_prepare_overtaken_during_any_upload_loses(tmp_path, january, february, monkeypatch):
    monkeypatch.setattr("shards.prepare.MOST_THREADS", 1)
    create = store.create
    for step in range(1, 10):
        data, steps = tmp_path / f"data-{step}", itertools.count()

        def overtaken(url, content, data=data, steps=steps, step=step):
            if next(steps) == step:
                prepared(data, february)
            return create(url, content)

        monkeypatch.setattr(store, "create", overtaken)
        with pytest.raises(UserError, match="has taken over"):
            prepared(data, [*january, recording(tmp_path, "e1", noise(5))])
        assert names(Dataset.open(str(data)).index()) == ["a2", "c1"]
        assert_whole(data, 2)


def test_of_two_processes_with_different_sources_the_older_exits_2(url, january):
    with rsc_process("prepare", "synthetic", url, "--cycles", 400, "--shard-mb", 0.05) as older:
        wait_for(lambda: older.running() and len(store.sizes(f"{url}/unfinished")) > 3, pause=0.002)
        older.child.send_signal(signal.SIGSTOP)
        prepared(url, january)
        older.child.send_signal(signal.SIGCONT)
        assert "has taken over" in older.finish(2)
    assert_whole(url, 2)


def test_a_foreign_shard_beside_a_data_set_is_left_alone(tmp_path, january, february):
    prepared(data := tmp_path / "data", january)
    (data / "train-000001.tar").write_text("precious")
    with pytest.raises(UserError, match="does not list"):
        prepared(data, february, add=True)
    assert (data / "train-000001.tar").read_text() == "precious"

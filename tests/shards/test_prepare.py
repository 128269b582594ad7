import functools
import http.server
import shutil
import threading

import pytest

from shards import store
from shards.dataset import Dataset
from tests.support import corpora
from tests.support.commands import refused, rsc, rsc_process
from tests.support.servers import wait_for


@pytest.fixture
def source(tmp_path):
    return corpora.icbhi(tmp_path / "source")


def manifest(url):
    return Dataset.open(str(url)).manifest


def written(folder, pattern="*"):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob(pattern)}


def test_a_folder_a_zip_and_urls_give_the_same_data_set(source, tmp_path, bucket):
    rsc("prepare", "icbhi", source, tmp_path / "from-folder")
    archive = shutil.make_archive(tmp_path / "served" / "icbhi", "zip", source)
    for path in source.rglob("*.*"):
        store.write(f"{bucket}/source/{path.relative_to(source)}", path.read_bytes())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for number, url in enumerate([archive, f"{address}/icbhi.zip?token=hush", f"{bucket}/source"]):
            assert url.partition("?")[0] + "\n" in rsc("prepare", "icbhi", url, f"{bucket}/{number}").err
            assert manifest(f"{bucket}/{number}") == manifest(tmp_path / "from-folder")
        assert "does not exist" in refused("prepare", "icbhi", f"{address}/absent.zip", tmp_path / "none")
        server.shutdown()
    rsc("verify", f"{bucket}/0")
    assert set(store.sizes(f"{bucket}/0", recursive=True)) == set(written(tmp_path / "from-folder"))


def test_side_files_may_lie_beside_the_official_zip(source, tmp_path):
    archive = shutil.make_archive(source / "ICBHI_final_database", "zip", source, "ICBHI_final_database")
    rsc("prepare", "icbhi", archive, tmp_path / "data")
    assert len(Dataset.open(str(tmp_path / "data")).index()) == 6


def test_the_same_source_is_found_done_and_another_is_refused(source, tmp_path):
    rsc("prepare", "icbhi", source, data := tmp_path / "data")
    before = written(data)
    assert "Found a finished" in rsc("prepare", "icbhi", shutil.copytree(source, tmp_path / "moved"), data).err
    corpora.write_noise(source / "ICBHI_final_database" / "101_1b1_Al_sc_Meditron.wav", seconds=4)
    assert "another source" in refused("prepare", "icbhi", source, data)
    assert written(data) == before


def test_a_finished_data_set_that_lost_a_shard_is_not_called_done(source, tmp_path):
    rsc("prepare", "icbhi", source, data := tmp_path / "data")
    (data / "test-000000.tar").unlink()
    assert "test-000000.tar is missing" in refused("prepare", "icbhi", source, data)


def test_someone_elses_tars_are_left_alone(source, tmp_path):
    (tmp_path / "train-000000.tar").write_text("precious")
    assert "Choose an empty folder" in refused("prepare", "icbhi", source, tmp_path)
    assert (tmp_path / "train-000000.tar").read_text() == "precious"


def test_all_problems_are_reported_at_once_and_leave_no_manifest(source, tmp_path):
    folder = source / "ICBHI_final_database"
    (folder / "101_1b1_Al_sc_Meditron.wav").write_text("not audio")
    (folder / "102_1b1_Tc_mc_AKGC417L.txt").write_text("0\t1\t0\t0\n1\t9\t0\t0\n1\t2\t7\t0\n2\t1\t0\t0\nx\t1\t0\t0\n")
    (folder / "103_2b2_Pr_sc_Litt3200.txt").unlink()
    corpora.write_noise(folder / "101_9b9_Al_sc_Meditron.wav")
    (folder / "101_9b9_Al_sc_Meditron.txt").write_text("0\t1\t0\t0\n")
    (folder / "104_1b1_Al_sc_Meditron.txt").write_text("0\t1\t0\t0\n")
    (source / corpora.DEMOGRAPHICS).unlink()
    message = refused("prepare", "icbhi", source, tmp_path / "data")
    for expected in (
        "9 problems",
        "101_1b1_Al_sc_Meditron.wav: unreadable audio",
        "AKGC417L.txt:2: the cycle from 1 to 9 s lies outside its recording",
        "AKGC417L.txt:3: unknown label",
        "AKGC417L.txt:4: the cycle from 2 to 1 s does not end after it starts",
        "AKGC417L.txt:5: the start is 'x'",
        "103_2b2_Pr_sc_Litt3200.wav: has no annotation file",
        "101_9b9_Al_sc_Meditron.wav: is in no split",
        "104_1b1_Al_sc_Meditron.txt: has no audio file",
        f"{corpora.DEMOGRAPHICS}: is missing",
    ):
        assert expected in message
    assert not (tmp_path / "data").exists()


def test_a_mended_source_goes_into_the_folder_of_the_failed_try(source, tmp_path):
    wav = source / "ICBHI_final_database" / "102_1b1_Tc_mc_AKGC417L.wav"
    whole = wav.read_bytes()
    wav.write_bytes(whole[:9000])
    assert "AKGC417L.txt:2" in refused("prepare", "icbhi", source, tmp_path / "data", "--shard-mb", 0.01)
    assert not (tmp_path / "data" / "manifest.json").exists()
    wav.write_bytes(whole)
    for name in ("data", "clean"):
        rsc("prepare", "icbhi", source, tmp_path / name)
    assert manifest(tmp_path / "data") == manifest(tmp_path / "clean")
    assert written(tmp_path / "data").keys() == written(tmp_path / "clean").keys()


@pytest.mark.parametrize(("name", "expected"), [("absent", "does not exist"), ("notes.txt", "neither a folder")])
def test_a_source_that_is_no_corpus(tmp_path, name, expected):
    (tmp_path / "notes.txt").write_text("hello")
    assert expected in refused("prepare", "sprsound", tmp_path / name, tmp_path / "data")
    assert "no SPRSound recordings" in refused("prepare", "sprsound", tmp_path, tmp_path / "data")


def test_a_killed_prepare_goes_on_without_redoing_finished_shards(tmp_path):
    data = tmp_path / "data"
    words = "prepare", "synthetic", data, "--cycles", 900, "--shard-mb", 0.1
    with rsc_process(*words) as process:
        wait_for(lambda: process.running() and len(written(data, "unfinished/*.parquet")) >= 5, pause=0.002)
    assert not (data / "manifest.json").exists()
    finished = {name.removesuffix(".parquet") for name in written(data, "unfinished/*.parquet")}
    before = {name: time for name, time in written(data).items() if name in finished}
    rsc(*words)
    assert len(before) >= 5 and before.items() <= written(data).items()
    rsc("verify", data)
    assert len(Dataset.open(str(data)).index()) == 900

"""Loader workers start from any kind of main module, whatever the default start method is."""

import sys

import pytest

from tests.support.commands import Process

SCRIPT = """
import multiprocessing
multiprocessing.set_start_method("forkserver", force=True)
from rsc_dist import api

print("script started", flush=True)
loader = api.open_loader("pcmcl-tiny", {data!r}, overrides={{"stream.workers": 2}})
print("all batches:", sum(1 for batch in loader) == len(loader))
"""


@pytest.mark.parametrize("has_file", [True, False], ids=["script", "notebook"])
def test_main_module_without_a_guard_runs_once(data, tmp_path, has_file):
    source = SCRIPT.format(data=data)
    (tmp_path / "script.py").write_text(source)
    output = Process(sys.executable, *([tmp_path / "script.py"] if has_file else ["-c", source])).finish()
    assert output.count("script started") == 1
    assert "all batches: True" in output

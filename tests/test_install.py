"""The package as users install it, away from the checkout. It installs what is committed."""

import re
import subprocess
import sys

import pytest

from tests.support import corpora
from tests.support.servers import ROOT


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_a_clean_environment_prepares_trains_and_predicts(tmp_path, source):
    def run(program, *words):
        done = subprocess.run([tmp_path / "venv/bin" / program, *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("pip", "wheel", "--no-deps", package)
        package = next(tmp_path.glob("*.whl"))
    run("pip", "install", "--no-compile", package)
    corpora.write_noise(tmp_path / "new.wav")
    run("rsc", "prepare", "synthetic", "data", "--cycles", "345")
    job = "--data", "data", "--train.max_steps", "2"
    run("rsc", "train", "--recipe", "pcmcl-tiny", "--out", "one", *job)
    run("accelerate", "launch", "-m", "rsc_dist.train", "--recipe", "bts-card-tiny", "--out", "two", *job)
    verdict = run("rsc", "predict", "one", "two", "--audio", "new.wav")
    assert re.match(r"new\.wav: \w+ \(probability of abnormal [01]\.\d\d\)\n", verdict)
    assert (tmp_path / "two" / "report.html").exists()

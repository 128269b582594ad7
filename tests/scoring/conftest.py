import pytest

from tests.scoring.clinic import prepare, train, visits


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """Patients 0 to 29, of whom 6 are drawn for test. Do not change it."""
    return prepare(tmp_path_factory.mktemp("clinic") / "data", visits(range(30)))


@pytest.fixture(scope="session")
def run(clinic):
    """A model that has learnt the clinic's training cycles by heart. Do not change it."""
    options = "--train.epochs", 40, "--validation.choose_epoch", "false", "--train.batch_size", 40
    train(clinic.parent / "run", clinic, *options, steps=80)
    return clinic.parent / "run"

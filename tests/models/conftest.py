import shutil

import pytest

from tests.support import corpora
from tests.support.commands import rsc


@pytest.fixture(scope="session")
def few_real_cycles(real_data, tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in ("103_2b2_Ar_mc_LittC2SE", "110_1p1_Al_sc_Meditron", "104_1b1_Al_sc_Litt3200"):
        for path in (real_data / "originals" / "icbhi").glob(f"{name}.*"):
            shutil.copyfile(path, source / path.name)
    for path in (real_data / "icbhi-part").glob("*.txt"):
        shutil.copyfile(path, source / path.name)
    (source / corpora.SPLIT_FILE).write_text(
        "103_2b2_Ar_mc_LittC2SE test\n110_1p1_Al_sc_Meditron train\n104_1b1_Al_sc_Litt3200 train"
    )
    rsc("prepare", "icbhi", source, source / "data")
    return source / "data"

import json
import platform
import subprocess
import sys

import pytest

MEASURE = """
import json, resource, psutil
from rsc_dist.models import allocator

def faults_of_a_block():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(200_000_000)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

allocator.reuse_freed_memory()
first, second = faults_of_a_block(), faults_of_a_block()
kept = psutil.Process().memory_info().rss
allocator.release_freed_memory()
print(json.dumps([first, second, kept - psutil.Process().memory_info().rss]))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is set up")
def test_freed_memory_is_reused_until_it_is_released():
    done = subprocess.run([sys.executable, "-c", MEASURE], capture_output=True, check=True)
    first, second, released = json.loads(done.stdout)
    assert second < first / 10
    assert released > 150e6

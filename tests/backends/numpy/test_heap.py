"""Large temporaries raise glibc's thresholds for the whole process, and small ones leave them alone."""

import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np, functrans as ft
from functrans._src.backends.numpy import heap
ft.grad(lambda x: np.sum(np.sin(x)))(np.ones({size}))
print(heap._raise_thresholds.cache_info().misses)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the thresholds are glibc's")
@pytest.mark.parametrize(("size", "times"), [(10, 0), (100_000, 1)])
def test_only_large_arrays_raise_the_thresholds(size, times):
    assert int(subprocess.check_output([sys.executable, "-c", SCRIPT.format(size=size)])) == times

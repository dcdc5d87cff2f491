"""The examples run, and print what they promise."""

import re

import pytest

from tests.checkout import ROOT, run_script


def test_hessian_eigenvalues_agree_with_the_dense_ones(tmp_path):
    printed = run_script(ROOT / "examples" / "hessian_eigenvalues.py", tmp_path)
    assert "back end: native" in printed
    assert float(re.search(r"accuracy ([\d.]+)%", printed)[1]) > 95
    rows = re.findall(r"^(?:largest|smallest) +(\S+) +(\S+)", printed, re.MULTILINE)
    found, dense = ([float(row[column]) for row in rows] for column in (0, 1))
    assert dense[0] > 0 > dense[-1]
    assert found == pytest.approx(dense, rel=1e-6)

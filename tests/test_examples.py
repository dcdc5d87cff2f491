"""The examples run, and print what they promise. Each recipe is run by its own file in `recipes/`."""

import re

import pytest

from tests.checkout import ROOT, run_script

RECIPES = [script for script in sorted(ROOT.glob("examples/*.py")) if script.stem != "hessian_eigenvalues"]


def test_hessian_eigenvalues_agree_with_the_dense_ones(tmp_path):
    printed = run_script(ROOT / "examples" / "hessian_eigenvalues.py", tmp_path)
    assert "back end: native" in printed
    assert float(re.search(r"accuracy ([\d.]+)%", printed)[1]) > 95
    rows = re.findall(r"^(?:largest|smallest) +(\S+) +(\S+)", printed, re.MULTILINE)
    found, dense = ([float(row[column]) for row in rows] for column in (0, 1))
    assert dense[0] > 0 > dense[-1]
    assert found == pytest.approx(dense, rel=1e-6)


@pytest.mark.parametrize("script", RECIPES, ids=lambda script: script.stem)
def test_recipe_has_tests_and_is_listed_in_the_manual(script):
    assert script.read_text("utf-8").endswith('if __name__ == "__main__":\n    main()\n')
    assert (ROOT / "tests" / "recipes" / f"test_{script.name}").exists()
    assert f"(../examples/{script.name})" in (ROOT / "docs" / "recipes.md").read_text("utf-8")

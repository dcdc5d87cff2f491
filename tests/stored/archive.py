"""The stored pickles, and what the release that wrote them observed. This does not import functrans."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np

with zipfile.ZipFile(Path(__file__).with_name("version1.zip")) as _archive:
    OBSERVED = json.loads(_archive.read("observed.json"))
    PICKLES = {name: _archive.read(f"{name}.pickle") for name in OBSERVED}


def check(name, thing):
    """Assert that `thing` does what the sample of this name did."""
    from tests.stored.samples import observe

    found, expected = observe(name, thing), OBSERVED[name]
    assert (found["structure"], found["shapes"]) == (expected["structure"], expected["shapes"]), name
    tolerance = 1e-5 if name.endswith("float32") else 1e-9
    np.testing.assert_allclose(found["numbers"], expected["numbers"], tolerance, 1e-12, err_msg=name)


def check_stored(name):
    check(name, pickle.loads(PICKLES[name]))

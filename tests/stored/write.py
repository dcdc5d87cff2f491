"""Write the pickles of `samples.py` with a released functrans: `python tests/stored/write.py RELEASE ARCHIVE`.

RELEASE is a checkout of the release. Use the oldest NumPy and SciPy that it supports, since later ones open
their pickles, but not the other way round. `version1.zip` is from commit 0d9f5f8, NumPy 2.0.2 and SciPy 1.13.1.
"""

import importlib
import json
import pickle
import sys
import zipfile
from pathlib import Path


def main(release, archive):
    sys.path.insert(0, release)
    assert Path(importlib.import_module("functrans").__file__).is_relative_to(release)
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    samples = importlib.import_module("tests.stored.samples")
    files = {f"{name}.pickle": pickle.dumps(sample.make(), 4) for name, sample in samples.SAMPLES.items()}
    observed = {
        name: samples.observe(name, pickle.loads(files[f"{name}.pickle"])) for name in samples.SAMPLES
    }
    with zipfile.ZipFile(archive, "w") as file:
        for name, content in {**files, "observed.json": json.dumps(observed)}.items():
            file.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()), sys.argv[2])

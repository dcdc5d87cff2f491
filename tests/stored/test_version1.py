"""What version 1 pickled still opens, and gives the numbers that it gave."""

import pickle
import subprocess
import sys

import pytest

from functrans import _stored
from tests.checkout import ROOT
from tests.stored.archive import PICKLES, check_stored
from tests.stored.opcodes import own_globals

# What a fresh process imports first is decided by the first of our modules that a pickle names.
BY_FIRST_MODULE = {}
for _name, _pickled in PICKLES.items():
    for _module, _ in own_globals(_pickled)[:1]:
        BY_FIRST_MODULE.setdefault(_module, []).append(_name)


def run(script):
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert not done.returncode, done.stderr


@pytest.mark.parametrize("name", PICKLES)
def test_it_opens(name):
    check_stored(name)


@pytest.mark.parametrize("module", BY_FIRST_MODULE)
def test_it_opens_before_anything_is_imported(module):
    run(f"""
import pickle, sys
from tests.stored.archive import PICKLES, check
assert "functrans" not in sys.modules
things = {{name: pickle.loads(PICKLES[name]) for name in {BY_FIRST_MODULE[module]}}}
check(*next(iter(things.items())))
""")


def test_the_table_has_only_names_that_are_stored():
    stored = {pair for pickled in PICKLES.values() for pair in own_globals(pickled)}
    for old in _stored._HOMES:
        module, names = old.split(":")
        assert {(f"functrans.{module}", name) for name in names.split()} <= stored


def test_the_table_hides_no_real_module():
    for module in _stored._OLD_MODULES:
        path = ROOT.joinpath(*module.split("."))
        assert not path.with_suffix(".py").exists() and not (path / "__init__.py").exists(), module


def test_a_name_that_was_never_stored_is_an_ordinary_error():
    with pytest.raises(AttributeError, match="Recording"):
        pickle.loads(b"cfunctrans.api.reverse\nRecording\n.")


def test_walking_the_modules_loads_nothing():
    run("""
import contextlib, importlib.util, inspect, pickle, sys
hooks = list(sys.meta_path)
import functrans
loaded = set(sys.modules)
for name in [name for name in loaded if name.startswith("functrans.")]:
    module = sys.modules[name]
    assert importlib.util.find_spec(name).name == module.__name__ == name and repr(module)
    inspect.getmembers(module)
    assert not any(hasattr(module, probe) for probe in ("__warningregistry__", "__wrapped__", "unheard_of"))
inspect.getmodule(compile("", "nowhere", "exec"))
with contextlib.suppress(pickle.PicklingError):
    pickle.whichmodule(Ellipsis, "unheard_of")
assert set(sys.modules) == loaded and sys.meta_path == hooks
assert not {"functrans._src.core", "functrans.curvature", "functrans.numpy"} & loaded
assert not hasattr(functrans, "api")
""")

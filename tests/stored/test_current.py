"""What is pickled today names public paths alone, and opens to the same numbers as version 1's."""

import importlib
import pickle

import pytest

from tests.stored.archive import PICKLES, check
from tests.stored.opcodes import own_globals
from tests.stored.samples import SAMPLES


def assert_public(pickled):
    for module, name in own_globals(pickled):
        assert "._" not in f"{module}.{name}"
        assert hasattr(importlib.import_module(module), name.partition(".")[0])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_new_pickle(name):
    pickled = pickle.dumps(SAMPLES[name].make())
    assert_public(pickled)
    check(name, pickle.loads(pickled))


# Version 1 stored a distribution's method as a `functools.partial` of a private function, and it stays one.
@pytest.mark.parametrize("name", sorted({*PICKLES} - {"mirror.distribution_method", "mirror.frozen_method"}))
def test_an_old_pickle_that_is_stored_again(name):
    pickled = pickle.dumps(pickle.loads(PICKLES[name]))
    assert_public(pickled)
    check(name, pickle.loads(pickled))

"""NumPy's `like=`, which hands the making of an array to us. These then behave as in `functrans.numpy`."""

import functools

import numpy as np

from functrans._src.array.dispatch import FUNCTIONS
from functrans._src.functions.calls import without_hook
from functrans._src.functions.creation import OVERRIDES

_TAKE_LIKE = """
    arange array asanyarray asarray ascontiguousarray asfortranarray empty eye fromfunction fromiter full
    identity ones require tri zeros
"""

for _original in [getattr(np, name) for name in _TAKE_LIKE.split()]:
    FUNCTIONS[_original] = OVERRIDES.get(_original) or functools.partial(without_hook, _original)

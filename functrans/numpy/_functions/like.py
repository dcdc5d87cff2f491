"""NumPy's `like=`, which hands the making of an array to us. These then behave as in `functrans.numpy`."""

import functools

import numpy as np

from functrans.numpy._dispatch import FUNCTIONS
from functrans.numpy._drop_in.calls import without_hook
from functrans.numpy._drop_in.creation import OVERRIDES

_TAKE_LIKE = """
    arange array asanyarray asarray ascontiguousarray asfortranarray empty eye fromfunction fromiter full
    identity ones require tri zeros
"""

for _original in [getattr(np, name) for name in _TAKE_LIKE.split()]:
    FUNCTIONS[_original] = OVERRIDES.get(_original) or functools.partial(without_hook, _original)

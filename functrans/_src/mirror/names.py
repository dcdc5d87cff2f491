"""Choosing what stands for each of NumPy's public objects."""

import functools
import inspect
from typing import Any

import numpy as np

from functrans._src.functions.calls import Ufunc, switching, with_hook, without_hook
from functrans._src.functions.creation import OVERRIDES, Indexer
from functrans._src.mirror.classes import has_stand_in, stand_in
from functrans._src.mirror.polynomial import call_polynomial, series_class
from functrans._src.mirror.vectorize import vectorize

_HOOKED = type(np.sum)
# By the id of NumPy's object, which is kept alive here. Aliases such as `abs` and `absolute` stay one object.
_MADE: dict[int, tuple[Any, Any]] = {}


def _replacement(original: Any, module: str, name: str) -> Any:
    if module.endswith(".random"):
        from functrans._src.mirror import random  # NumPy imports its own only when asked, too

        if name in random.REPLACEMENTS:
            return random.REPLACEMENTS[name]
        if inspect.isroutine(original):
            return switching(original, functools.partial(random.draw, original))
    if isinstance(original, np.ufunc):
        return Ufunc(original)
    if original is np.vectorize:
        return vectorize
    if callable(original) and original in OVERRIDES:
        return switching(original, OVERRIDES[original])
    if isinstance(original, type) and ".polynomial" in module and hasattr(original, "mapparms"):
        return series_class(original)
    if isinstance(original, type):
        return stand_in(original) if has_stand_in(original) else original
    if name in ("r_", "c_", "mgrid", "ogrid"):
        return Indexer(original)
    if isinstance(original, _HOOKED):
        return switching(original, functools.partial(with_hook, original))
    if inspect.isroutine(original):
        call = call_polynomial if ".polynomial" in module else without_hook
        return switching(original, functools.partial(call, original))
    return original


def adapted(original: Any, module: str, name: str) -> Any:
    """What `module` offers under `name`, where NumPy has `original`."""
    if id(original) not in _MADE:
        made = _replacement(original, module, name)
        if made is original:
            return original
        made.__module__, made.__qualname__ = module, name  # where pickle finds it
        _MADE.setdefault(id(original), (original, made))
    return _MADE[id(original)][1]

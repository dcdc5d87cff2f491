"""Choosing what stands for each of NumPy's public objects."""

import functools
import inspect
from typing import Any

import numpy as np

from functrans._src.core import inside_transform
from functrans._src.functions.calls import Function, with_hook, without_hook
from functrans._src.functions.creation import OVERRIDES
from functrans._src.mirror.classes import has_stand_in, real_class, stand_in_class
from functrans._src.mirror.objects import Indexer, Ufunc
from functrans._src.mirror.polynomial import call_polynomial, series_class
from functrans._src.mirror.vectorize import vectorize

_HOOKED = type(np.sum)


def switching(original: Function, inside: Function) -> Function:
    """The function that is `inside` while a transform is running, and NumPy's `original` otherwise."""

    @functools.wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return inside(*args, **kwargs) if inside_transform() else original(*args, **kwargs)

    return call


def _on_real_classes(original: Function) -> Function:
    @functools.wraps(original)
    def call(dtype: object, kind: object) -> object:
        return original(real_class(dtype), real_class(kind))

    return call


def adapt(name: str, original: Any) -> Any:
    """What `functrans.numpy` offers for the object that NumPy has under this dotted name."""
    module, _, attribute = name.rpartition(".")
    if module.endswith(".random"):
        import functrans._src.mirror.random as random  # NumPy imports its own only when asked, too

        if attribute in random.REPLACEMENTS:
            return random.REPLACEMENTS[attribute]
        if inspect.isroutine(original):
            return switching(original, functools.partial(random.draw, original))
    if isinstance(original, np.ufunc):
        return Ufunc(name, original)
    if original is np.isdtype:  # it knows a scalar type by its identity
        return _on_real_classes(original)
    if original is np.vectorize:
        return vectorize
    if callable(original) and original in OVERRIDES:
        return switching(original, OVERRIDES[original])
    if isinstance(original, type) and ".polynomial" in module and hasattr(original, "mapparms"):
        return series_class(original)
    if isinstance(original, type):
        return stand_in_class(original) if has_stand_in(original) else original
    if attribute in ("r_", "c_", "mgrid", "ogrid"):
        return Indexer(name, original)
    if isinstance(original, _HOOKED):
        return switching(original, functools.partial(with_hook, original))
    if inspect.isroutine(original):
        call = call_polynomial if ".polynomial" in module else without_hook
        return switching(original, functools.partial(call, original))
    return original

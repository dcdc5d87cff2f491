"""What `isinstance` sees in a traced value: the class of the number or array that it stands for."""

import abc
import sys
from typing import Any, Protocol

import numpy as np

from functrans._src.usercode import is_library

_PYTHON_CLASSES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
# These ask on their caller's behalf: `isinstance(x, numbers.Real)` and `np.isscalar(x)`.
# They are known by the ids of their code, since hashing a code object reads all of it.
_GO_BETWEENS = frozenset(
    id(f.__code__) for f in (abc.ABCMeta.__instancecheck__, type(Protocol).__instancecheck__, np.isscalar)
)


def apparent_class(x: Any) -> type:
    """A handle's `__class__`, which `isinstance` consults once the real type has not matched.

    The answer depends on who asks: in our own code, `isinstance(handle, np.ndarray)` is false.
    """
    frame = sys._getframe(1)
    while id(frame.f_code) in _GO_BETWEENS and frame.f_back is not None:
        frame = frame.f_back
    if is_library(frame):  # a library would read an array's memory, or must tell a handle from an array
        return type(x)
    if x._weak:
        return _PYTHON_CLASSES[x.dtype.kind]
    return x.dtype.type if x._scalar else np.ndarray

"""What `isinstance` sees in a traced value: the class of the number or array that it stands for."""

import abc
import dis
import sys
from typing import Any, Protocol

import numpy as np

from functrans._src.usercode import is_library

_PYTHON_CLASSES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_OPERATORS = (dis.opmap["BINARY_OP"], dis.opmap["COMPARE_OP"])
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
    # A library would read an array's memory, or must tell a handle from an array. One that is written in C, as
    # CuPy's operators are, has no frame of its own.
    if is_library(frame) or frame.f_code.co_code[frame.f_lasti] in _OPERATORS:
        return type(x)
    if x._weak:
        return _PYTHON_CLASSES[x.dtype.kind]
    return x.dtype.type if x._scalar else np.ndarray

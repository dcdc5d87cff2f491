"""What `isinstance` sees in a traced value: the class of the number or array that it stands for."""

import sys
from typing import Any

import numpy as np

from functrans._src.usercode import is_library

_PYTHON_CLASSES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
# These ask on their caller's behalf: `isinstance(x, numbers.Real)` and `np.isscalar(x)`.
_GO_BETWEENS = frozenset(["__instancecheck__", "isscalar"])


def apparent_class(x: Any) -> type:
    """A handle's `__class__`, which `isinstance` consults once the real type has not matched."""
    frame = sys._getframe(1)
    while frame.f_code.co_name in _GO_BETWEENS and frame.f_back is not None:
        frame = frame.f_back
    if is_library(frame):  # a library would read an array's memory, or must tell a handle from an array
        return type(x)
    if x._weak:
        return _PYTHON_CLASSES[x.dtype.kind]
    return x.dtype.type if x._scalar else np.ndarray

"""Questions about an array's type and memory, and its text."""

from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import call_numpy, implements
from functrans._src.array.handle import Array, TracedArray, is_scalar, read, root_of, steps_to, wrap
from functrans._src.array.promotion import asarray, is_traced, kind_of, to_value, without_derivative
from functrans._src.array.views import Sliced, Strided
from functrans._src.core import concretize, peek
from functrans._src.ir import BOOL
from functrans.errors import ConcretizationError


def _blank(x: Any) -> Any:
    """What promotes as `x` does, without its values."""
    if type(x) is not TracedArray:
        return x
    kind = kind_of(x)
    return kind(0) if isinstance(kind, type) else np.zeros((), kind)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(*map(_blank, arrays_and_dtypes))


@implements(np.common_type)
def common_type(*arrays: Array) -> Any:
    return np.common_type(*[np.asarray(_blank(a)) for a in arrays])


@implements(np.can_cast)
def can_cast(from_: Array, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(_blank(from_), to, casting)


@implements(np.min_scalar_type)
def min_scalar_type(a: Array, /) -> Any:
    return a.dtype if a.ndim else np.min_scalar_type(concretize(ops.stop_gradient(to_value(a))))


@implements(np.iscomplexobj)
def iscomplexobj(x: Array) -> bool:
    return bool(asarray(x).dtype.kind == "c")


@implements(np.isrealobj)
def isrealobj(x: Array) -> bool:
    return not iscomplexobj(x)


@implements(np.iscomplex)
def iscomplex(x: Array) -> Array:
    x = asarray(x)
    return x.imag != 0 if iscomplexobj(x) else wrap(ops.zeros(x.shape, BOOL))


@implements(np.isreal)
def isreal(x: Array) -> Array:
    return ~iscomplex(x)


@implements(np.real_if_close)
def real_if_close(a: Array, tol: float = 100) -> Array:
    a = asarray(a)
    if not iscomplexobj(a):
        return a
    bound = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return a.real if np.all(np.abs(without_derivative(a).imag) < bound) else a


def _cells(a: TracedArray) -> Any:
    """Which of its root's real numbers `a` shows, counted from 1 in the order of memory."""
    root = root_of(a)
    cells: Any = np.arange(1.0, 1 + root.size * (2 if root.dtype.kind == "c" else 1))
    cells = (cells.view(complex) if root.dtype.kind == "c" else cells).reshape(root.shape)
    for step in steps_to(a):
        if isinstance(step, Sliced):
            step = Sliced(step.where._replace(starts=tuple(map(concretize, step.where.starts))))
        elif isinstance(step, Strided):
            step = step._replace(start=concretize(step.start))
        cells = getattr(step, "rearrange", step.read)(cells)
    cells = np.append(cells.real, cells.imag)
    return cells[cells > 0]


def _sharing(original: Callable[..., bool], overlap: Callable[[Any, Any], Any]) -> Callable[..., bool]:
    def shares(a: Array, b: Array, /, max_work: Any = None) -> bool:
        if not is_traced((a, b)):
            return bool(call_numpy(original, (a, b), {}))
        if not (type(a) is type(b) is TracedArray and root_of(a) is root_of(b) and not is_scalar(a)):
            return False
        first, second = _cells(a), _cells(b)
        return bool(first.size and second.size and overlap(first, second))

    return shares


implements(np.shares_memory)(_sharing(np.shares_memory, lambda a, b: np.isin(a, b).any()))
implements(np.may_share_memory)(
    _sharing(np.may_share_memory, lambda a, b: a.min() <= b.max() and b.min() <= a.max())
)


def _printer(original: Callable[..., str], name: str) -> Callable[..., str]:
    def text(*args: Any, **kwargs: Any) -> str:
        array = args[0] if args else kwargs.pop(name)
        try:
            plain = np.asarray(peek(read(array)))
        except ConcretizationError:
            return str(array)
        return original(plain, *args[1:], **kwargs)

    return text


implements(np.array2string)(_printer(np.array2string, "a"))
implements(np.array_str)(_printer(np.array_str, "a"))
implements(np.array_repr)(_printer(np.array_repr, "arr"))

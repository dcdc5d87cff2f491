"""Where Python or NumPy asks a traced array for a plain value: conversions, printing and iteration."""

import dis
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, cast

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.dispatch import as_objects
from functrans._src.array.foreign_errors import note_boxing, noting_refusals
from functrans._src.array.handle import (
    TracedArray,
    export,
    has_escaped,
    holds_tracer,
    is_scalar,
    read,
    root_of,
    wrap,
)
from functrans._src.core import Tracer, concretize, current_staging, peek
from functrans._src.interpreters.batching import Batched
from functrans._src.ir import BOOL, is_inexact
from functrans._src.usercode import Author, author_of, package_of, user_line
from functrans.errors import ConcretizationError, FunctransTypeError, FunctransValueError

_SHOWING = frozenset(
    [
        "AssertionError",
        "debug",
        "error",
        "info",
        "log",
        "print",
        "set_description",
        "warn",
        "warning",
        "write",
    ]
)


def _only_entry(x: TracedArray, wanted: str) -> Any:
    if x.size != 1:
        raise FunctransTypeError(
            f"Only an array with one entry converts to {wanted}, not {x._type} (at {user_line()})."
        )
    return ops.reshape(read(x), ())


def to_bool(x: TracedArray) -> bool:
    if x.size != 1:
        raise FunctransValueError(
            f"The truth value of a {x._type} array is ambiguous (at {user_line()}).\n"
            "Use a.any() or a.all(), or np.where to choose entry by entry."
        )
    truth, staging = ops.convert(_only_entry(x, "bool"), BOOL), current_staging()
    if staging is not None and staging.decide and isinstance(truth, Tracer) and not truth.is_known():
        return staging.decide(truth)
    return bool(concretize(truth))


def rounding_to_int(ufunc: np.ufunc) -> Callable[[TracedArray], int]:
    """Rounding to a Python int has no derivative to lose."""

    def method(x: TracedArray) -> int:
        value = _only_entry(x, "int")
        return int(concretize(ops.BY_UFUNC[ufunc](value) if is_inexact(x.dtype) else value))

    return method


def to_number(kind: type[float] | type[complex]) -> Callable[[TracedArray], complex]:
    return noting_refusals(lambda x: kind(concretize(_only_entry(x, kind.__name__))))


def to_index(x: TracedArray) -> int:
    if x.shape or x.dtype.kind not in "iu":
        raise FunctransTypeError(f"A traced {x._type} cannot be used as an integer (at {user_line()}).")
    return int(concretize(read(x)))


def to_hash(x: TracedArray) -> int:
    if not x._scalar:
        raise FunctransTypeError(f"An array is unhashable, traced or not (at {user_line()}).")
    return hash(concretize(read(x)))


def to_rounded(x: TracedArray, digits: int | None = None) -> Any:
    if digits is None:
        return rounding_to_int(np.rint)(x)
    result: Any = np.round(x, digits)
    return wrap(read(result), weak=x._weak) if type(result) is TracedArray else result


@noting_refusals
def to_array(x: TracedArray, dtype: Any = None, copy: bool | None = None) -> Any:
    if not holds_tracer(x):
        return np.array(export(x), dtype, copy=copy)
    if sys._getframe(2).f_globals.get("__name__") == "scipy.sparse._base":
        return np.array(None)  # SciPy's sign to leave the operator to us
    if not is_inexact(x.dtype):  # as an index or a mask of a plain array
        plain = np.array(concretize(read(x)), dtype)
        plain.flags.writeable = bool(copy)
        return plain
    # np.array([a, b]) holds traced scalars as objects, and they stay traced. Complex ones would give wrong
    # values, since NumPy takes an object array to be its own real part.
    if not x.shape and x.dtype.kind == "f" and (dtype is None or np.dtype(dtype).kind == "O"):
        note_boxing()
        return as_objects(x)
    ops.stop_gradient(read(x))  # an escaped value has an error of its own
    if sys._getframe(2).f_globals.get("__name__") == "numpy.ma.core":
        raise ConcretizationError(
            f"A traced {x._type} cannot become part of a masked array (at {user_line()}).\n"
            "Use `a.filled(0)`, and np.where with its mask."
        )
    if package_of(sys._getframe(2).f_globals) == "pandas":  # `traceable` does not reach in there
        raise ConcretizationError(
            f"A traced {x._type} cannot become a plain NumPy array, which pandas asks for (at {user_line()}).\n"
            "A plain table cannot hold traced values. Work on its array, as in `table.to_numpy() @ x`."
        )
    raise ConcretizationError(
        f"A traced {x._type} cannot become a plain NumPy array (at {user_line()}).\n"
        "NumPy has no hook for np.array, np.asarray, assigning into a plain array or a plain array's "
        "methods, nor for most of SciPy.\n"
        "- Wrap the function in `functrans.traceable`. Copy an array from outside it before writing to it.\n"
        "- Or use `import functrans.numpy as np` and `functrans.scipy`. What those lack needs a custom rule.\n"
        "- If no derivative is needed there, pass stop_gradient(x), outside jit and vmap."
    )


def printable(x: TracedArray) -> Any:
    """The plain value to print, or a description if there is none."""
    value = root_of(x)._value
    if isinstance(value, Tracer) and not value.interpreter.alive and x._root is not None:
        return f"<escaped {x._type}>"
    value, prefix = read(x), ""
    try:
        while isinstance(value, Batched):
            value, prefix = value.batch, "batch of "
        plain = peek(value)
    except ConcretizationError:
        return f"<traced {x._type}>"
    return f"{prefix}{plain}" if prefix else plain.item() if x._weak else plain


def _is_only_shown(frame: FrameType) -> bool:
    """Whether text is made by other code than the user's, or in a statement that prints or logs."""
    if author_of(frame.f_globals) is not Author.USER:
        return True
    # The statement is taken to start after the last instruction that ends one.
    earlier = [i for i in dis.get_instructions(frame.f_code) if i.offset < frame.f_lasti]
    statement = itertools.takewhile(
        lambda i: not i.opname.startswith(("STORE", "POP_TOP")), reversed(earlier)
    )
    return any(
        i.argval in _SHOWING for i in statement if isinstance(i.argval, str) and i.opcode in dis.hasname
    )


def to_text(x: TracedArray, spec: str | None = None) -> str:
    """Text that the function may go on to use, as a key or a result, depends on the value as an `if` does."""
    value = None if has_escaped(x) or (current_staging() is None and x.dtype.kind == "f") else read(x)
    if (
        isinstance(value, Tracer)
        and (x.dtype.kind == "i" or value.is_known())
        and not _is_only_shown(sys._getframe(1))
    ):
        concretize(ops.stop_gradient(value))
    shown = printable(x)
    return str(shown) if isinstance(shown, str) or spec is None else format(shown, spec)


def length(x: TracedArray) -> int:
    if not x.shape:
        raise FunctransTypeError(
            f"A traced scalar has no length, and cannot be iterated over (at {user_line()})."
        )
    return x.shape[0]


class _NoLength(FunctransTypeError, AttributeError):
    """A TypeError for `len`, and an AttributeError for `hasattr`."""


def length_method(x: TracedArray) -> Callable[[], int]:
    """A number has no `__len__`, which is how much code tells it from an array."""
    if not x.shape and is_scalar(x):
        raise _NoLength(f"A traced scalar has no length, and cannot be iterated over (at {user_line()}).")
    return functools.partial(length, x)


def iterate(x: Any) -> Iterator[Any]:
    return (x[i] for i in range(length(x)))


def to_item(x: Any, *index: Any) -> Any:
    if index:
        index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
        x = x.reshape(-1)[index[0], ...] if len(index) == 1 else x[(*index, ...)]
    return concretize(_only_entry(x, "a Python number")).item()


def to_pickle(x: TracedArray, protocol: Any) -> Any:
    if holds_tracer(x):
        raise ConcretizationError(
            f"A traced {x._type} cannot be pickled (at {user_line()}).\nReturn it from the transform first."
        )
    return export(x).copy().__reduce_ex__(protocol)


def to_list(x: TracedArray) -> Any:
    """A traced entry stays traced, as a Python number."""
    if x.shape and holds_tracer(x):
        return [row.tolist() for row in cast(Iterable[Any], x)]
    value = read(x)
    return wrap(value, weak=True) if isinstance(value, Tracer) else value.tolist()

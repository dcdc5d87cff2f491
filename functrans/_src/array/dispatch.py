"""NumPy's dispatch protocols: from a NumPy function or ufunc to our implementation of it."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import (
    Array,
    TracedArray,
    export,
    is_weak,
    new_array,
    read,
    root_of,
    wrap,
    write,
)
from functrans._src.array.labelled import Labelled, is_table, with_labels
from functrans._src.array.layout import doubted, following
from functrans._src.array.nan_checks import call_discarding
from functrans._src.array.promotion import (
    FLOAT32,
    as_dtype,
    as_python_ints,
    cast,
    foreign_error,
    is_supported,
    is_traced,
    kind_of,
    nesting_error,
    operands_of,
    to_value,
    with_floats,
)
from functrans._src.array.selected import Selected
from functrans._src.array.shortcuts import by_shortcut, find_elementwise, untraced
from functrans._src.core import Tracer, Value, bind, inside_transform
from functrans._src.core.device import is_on_device
from functrans._src.ir import BOOL, is_bfloat16
from functrans._src.ir.types import MAX_DIMENSIONS
from functrans._src.primitives.operators import COMPARISONS
from functrans._src.usercode import package_name, user_line
from functrans.errors import ConcretizationError, FunctransValueError, UnsupportedError, unsupported

F = TypeVar("F", bound=Callable[..., Any])

# By NumPy function or ufunc. An elementwise primitive needs no entry.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
# By the name of a ufunc's method, such as "reduce". Each takes the ufunc first.
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
# By another library's module: what registers its ufuncs. It runs when an unknown ufunc is seen, if the user has
# imported that module.
FOREIGN_UFUNCS: dict[str, Callable[[], None]] = {}
USUAL_OPERANDS = frozenset([TracedArray, float, int, np.ndarray, np.float64])
# The results of other functions follow the order in memory of their operands.
_IN_C_ORDER = frozenset([np.dot, np.inner, np.outer, np.repeat, np.reshape, np.take, np.tensordot, np.tile])
# Their operands meet in products, so Python too would round an exact number among them.
_MULTIPLYING = frozenset(
    [np.convolve, np.correlate, np.dot, np.inner, np.kron, np.outer, np.polyval, np.vdot]
)
_IN_ANY_ORDER = frozenset([np.apply_along_axis, np.delete, np.einsum])


def implements(*targets: Any) -> Callable[[F], F]:
    """Register the decorated function for these NumPy functions or ufuncs, with NumPy's own signature.

    A string names a function that some releases of NumPy lack. For a function with a parameter `out`, the
    registry stores the result there, so the function itself ignores it. An elementwise ufunc's
    implementation takes its inputs alone.
    """

    def register(function: F) -> F:
        for target in targets:
            if isinstance(target, str):
                try:
                    target = pkgutil.resolve_name(f"numpy:{target}")
                except AttributeError:
                    continue
            if target is not None:
                FUNCTIONS[target] = function if isinstance(target, np.ufunc) else _storing_in_out(function)
        return function

    return register


def _storing_in_out(function: Callable[..., Any]) -> Callable[..., Any]:
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if "out" not in names:
        return function
    position = names.index("out") if names.index("out") < code.co_argcount else None

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        out = args[position] if position is not None and position < len(args) else kwargs.get("out")
        result = function(*args, **kwargs)
        if out is not None and np.shape(out) != np.shape(result):
            raise FunctransValueError(
                f"`out` has shape {np.shape(out)}, but the result has shape {np.shape(result)} (at {user_line()})."
            )
        return result if out is None else store(out, result, casting=kwargs.get("casting", "unsafe"))

    return call


def store(out: Array, result: Array, *, where: Array = True, casting: str = "same_kind") -> Array:
    """Write `result` into `out` where the mask is true, and return `out`."""
    if type(out) is not TracedArray:
        if not isinstance(out, np.ndarray) or (out.dtype != object and is_traced((result, where))):
            raise plain_destination_error()
        if out.dtype == object:
            out[...] = np.where(_plain(where), as_objects(np.broadcast_to(result, out.shape)), out)
        else:
            np.copyto(out, _plain(result), casting, _plain(where))  # type: ignore[arg-type]
        return out
    value = ops.broadcast(cast(result, out.dtype, casting), out.shape)
    if where is not True:
        value = ops.broadcast(ops.select(cast(where, BOOL, "safe"), value, read(out)), out.shape)
    write(out, value)
    return out


def as_objects(x: Array) -> Any:
    """An object array of the entries of `x`."""
    entries = np.empty(np.shape(x), object)
    for index in np.ndindex(entries.shape):
        entries[index] = x[index]
    return entries


def plain_destination_error() -> ConcretizationError:
    return ConcretizationError(
        f"A traced value cannot be written into a plain NumPy array (at {user_line()}).\n"
        "Wrap the function in `functrans.traceable`, and make the array inside it. Or write `a = a + x` in place of "
        "`a += x`, make the array with np.zeros_like(x), or use `import functrans.numpy as np`."
    )


def _plain(item: Any, depth: int = 0) -> Any:
    """`item`, which holds no tracer, with NumPy arrays in place of handles."""
    if type(item) is TracedArray:
        return export(item)
    if depth > 2 * MAX_DIMENSIONS:
        raise nesting_error()
    if type(item) in (list, tuple):
        return type(item)([_plain(entry, depth + 1) for entry in item])
    return {key: _plain(value, depth + 1) for key, value in item.items()} if type(item) is dict else item


def adopt(result: Any) -> Any:
    """A result of NumPy's, with arrays that accept traced values while a transform is running."""
    if type(result) is np.ndarray:
        return new_array(to_value(result)) if is_supported(result.dtype) and inside_transform() else result
    if isinstance(result, tuple) and hasattr(result, "_make"):
        return result._make(map(adopt, result))
    return type(result)(map(adopt, result)) if type(result) in (list, tuple) else result


def call_numpy(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """NumPy's own function, for arguments that hold no tracer."""
    result = function(*_plain(tuple(args)), **_plain(kwargs))
    out = kwargs.get("out")
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    return adopt(result) if out is None else out


def name_of(function: Any) -> str:
    module = getattr(function, "__module__", None) or (
        "numpy" if hasattr(np, function.__name__) else "the ufunc"
    )
    return f"{module}{' ' if ' ' in module else '.'}{function.__name__}"


def _call(
    name: Callable[[], str],
    ours: Callable[..., Any] | None,
    numpys: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    """Our implementation where there is one. NumPy's own serves what holds no tracer and we cannot."""
    if ours is not None and (inside_transform() or is_traced((args, kwargs))):
        try:
            return ours(*args, **kwargs)
        except TypeError as error:
            mismatch = _signature_mismatch(ours, args, kwargs)
            if (mismatch or isinstance(error, UnsupportedError)) and not is_traced((args, kwargs)):
                return call_numpy(numpys, args, kwargs)
            if mismatch:
                raise unsupported(f"This call of {name()}", f"It {mismatch}.") from None
            raise
    if is_traced((args, kwargs)):
        raise unsupported(name())
    return call_numpy(numpys, args, kwargs)


def _signature_mismatch(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> str | None:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        return str(error) if str(error).startswith("got") else f"has the wrong arguments: {error}"
    return None


def array_function(
    self: TracedArray, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    if len(types) > 1 and (Labelled in types or Selected in types):
        return NotImplemented
    if function in _MULTIPLYING:
        args = with_floats(args)
    result = _call(lambda: name_of(function), FUNCTIONS.get(function), function, args, kwargs)
    if type(result) is not TracedArray or len(result._type.shape) < 2 or function in _IN_C_ORDER:
        return result
    if (
        result._root is not None
        and type(args[0] if args else None) is TracedArray
        and root_of(args[0]) is result._root
    ):
        return result
    names_order = any(type(x) is str and x in ("C", "F") for x in (*args, *kwargs.values()))
    return (
        result if names_order else doubted(result) if function in _IN_ANY_ORDER else following(result, args)
    )


def with_foreign(ufunc: Callable[..., Array], inputs: Sequence[Array]) -> Array | None:
    """The result if an operand is a table. Any other type that has its own ufuncs is refused."""
    if any(map(is_table, inputs)):
        return with_labels(ufunc, inputs)
    for x in inputs:
        if type(x) is Selected:
            return x.__array_ufunc__(ufunc, "__call__", *inputs)  # type: ignore[arg-type]
        is_foreign = not isinstance(x, TracedArray | np.ndarray) and hasattr(type(x), "__array_ufunc__")
        # An Index and a column's own array mean what NumPy's arrays do, and so do CuPy's.
        if is_foreign and package_name(type(x).__module__) != "pandas" and not is_on_device(x):
            raise foreign_error(x)
    return None


def apply_elementwise(primitive: ops.Elementwise, inputs: Sequence[Array]) -> Array:
    try:
        if (found := by_shortcut(find_elementwise, primitive, inputs)) is not None:
            return found
        operands = primitive.promote(*operands_of(inputs, exact=primitive.ufunc in COMPARISONS.values()))
    except OverflowError:  # a Python int beyond the dtype compares as an infinity does
        if primitive.ufunc not in COMPARISONS.values():
            raise
        beyond = [(np.inf if x > 0 else -np.inf) if type(x) is int else x for x in as_python_ints(inputs)]
        operands = primitive.promote(*operands_of(beyond))
    result = bind(primitive, operands, {})
    if result.dtype == FLOAT32:
        result = _narrowed(result, inputs)
    return TracedArray(result, not result.type.shape) if isinstance(result, Tracer) else untraced(result)


def _narrowed(result: Value, inputs: Sequence[Array]) -> Value:
    """As in ml_dtypes, an elementwise function of bfloat16 is computed in float32 and then rounded."""
    dtypes = {getattr(x, "dtype", FLOAT32) for x in inputs if not is_weak(x)} - {BOOL}
    return ops.convert(result, *dtypes) if len(dtypes) == 1 and is_bfloat16(*dtypes) else result


def ufunc_implementation(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """The function of a ufunc's inputs, if there is one."""
    if (
        ufunc not in FUNCTIONS
        and ufunc not in ops.BY_UFUNC
        and getattr(np, ufunc.__name__, None) is not ufunc
    ):
        for module, register in FOREIGN_UFUNCS.items():
            if module in sys.modules:
                register()
    if ufunc in FUNCTIONS:
        return FUNCTIONS[ufunc]
    primitive = ops.BY_UFUNC.get(ufunc)
    return None if primitive is None else lambda *inputs: apply_elementwise(primitive, inputs)


def _call_ufunc(
    ufunc: np.ufunc,
    implementation: Callable[..., Any],
    *inputs: Array,
    out: tuple[Array, ...] = (),
    where: Array = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
    **options: Any,
) -> Any:
    if options and (ufunc.signature is None or _signature_mismatch(implementation, inputs, options)):
        raise unsupported(f"{name_of(ufunc)} with `{next(iter(options))}=`", "Leave that keyword out.")
    if dtype is not None or casting in ("no", "equiv"):
        wanted = (None,) * ufunc.nin + (None if dtype is None else as_dtype(dtype),) * ufunc.nout
        kinds = (*map(kind_of, inputs), *[None] * ufunc.nout)
        loop = ufunc.resolve_dtypes(kinds, signature=wanted, casting=casting)
        inputs = tuple(wrap(cast(x, loop_dtype)) for x, loop_dtype in zip(inputs, loop, strict=False))
    if where is True:
        results = implementation(*inputs, **options)
    else:  # NumPy does not compute the masked entries, so they cannot warn
        results = call_discarding(implementation, *inputs, **options)
    finished = []
    for result, target in zip(
        results if ufunc.nout > 1 else [results], out or [None] * ufunc.nout, strict=True
    ):
        if target is not None:
            result = store(target, result, where=where, casting=casting)
        elif where is not True:
            result = wrap(ops.select(cast(where, BOOL, "safe"), to_value(result), result.dtype.type(0)))
        finished.append(result)
    return tuple(finished) if ufunc.nout > 1 else finished[0]


def array_ufunc(self: TracedArray, ufunc: np.ufunc, method: str, *inputs: Array, **kwargs: Any) -> Any:
    if not USUAL_OPERANDS.issuperset(map(type, inputs)):
        call = functools.partial(ufunc, **kwargs) if kwargs else ufunc
        if method == "__call__" and (result := with_foreign(call, inputs)) is not None:
            return result
    result = _apply_ufunc(ufunc, method, inputs, kwargs)
    if (
        type(result) is not TracedArray
        or len(result._type.shape) < 2
        or ufunc is np.matmul
        or "out" in kwargs
    ):
        return result
    if (order := kwargs.get("order", "K")) != "K":
        return result if order == "C" else doubted(result)
    return following(result, inputs, is_elementwise=method == "__call__")


def _apply_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Array], kwargs: dict[str, Any]) -> Any:
    if method == "__call__" and not kwargs:
        composed = FUNCTIONS.get(ufunc)
        try:
            if composed is None and ufunc in ops.BY_UFUNC:
                return apply_elementwise(ops.BY_UFUNC[ufunc], inputs)
            if composed is not None and ufunc.nout == 1 and inside_transform():
                return composed(*inputs)
        except UnsupportedError:  # a dtype that only plain arrays can have
            if is_traced(inputs):
                raise
            return call_numpy(ufunc, inputs, kwargs)
    implementation, ours = ufunc_implementation(ufunc), None
    if implementation is not None and method == "__call__":
        ours = functools.partial(_call_ufunc, ufunc, implementation)
    elif implementation is not None and method in UFUNC_METHODS:
        ours = functools.partial(UFUNC_METHODS[method], ufunc)
    suffix = "" if method == "__call__" else f".{method}"
    return _call(lambda: name_of(ufunc) + suffix, ours, getattr(ufunc, method), inputs, kwargs)

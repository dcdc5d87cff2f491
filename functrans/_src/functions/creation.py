"""The functions that make arrays, for which NumPy has no hook. These run only inside a transform."""

import itertools
import math
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, TracedArray, base_of, is_contiguous, is_scalar, new_array, wrap
from functrans._src.array.indexing import fit
from functrans._src.array.layout import following, is_doubted, twin_of
from functrans._src.array.promotion import as_dtype, cast, is_supported, is_traced, result_type, to_value
from functrans._src.functions.calls import Function, accepting, lowered, without_hook
from functrans._src.functions.views import read_only_view
from functrans._src.ir import INDEX
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError, unsupported

OVERRIDES: dict[Any, Function] = {}


def _overrides(original: Any) -> Function:
    return lambda function: OVERRIDES.setdefault(original, function)


def _new(x: Array, dtype: Any, order: str | None) -> Array:
    value = to_value(x) if dtype is None else cast(x, as_dtype(dtype))
    if order in ("F", "f") and value.ndim > 1:
        return new_array(ops.transpose(value, tuple(range(value.ndim))[::-1])).T
    return new_array(value)


def _has_order(x: TracedArray, order: str | None) -> bool:
    letter = (order or "K").upper()
    return letter in "KA" or is_contiguous(x.T if letter == "F" else x)


@_overrides(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
    **newer: Any,
) -> Array:
    is_ours = type(object) is TracedArray or is_traced(object)
    if not is_ours or (dtype is not None and not is_supported(np.dtype(dtype))):
        options = {"copy": copy, "order": order, "subok": subok, "ndmin": ndmin, **newer}
        return without_hook(np.array, object, dtype, **options)
    if newer:
        raise unsupported(f"np.array with `{next(iter(newer))}=`", "Leave that keyword out.")
    result: Array = object
    copy = None if copy is np._CopyMode.IF_NEEDED else copy if copy is None else bool(copy)  # type: ignore[comparison-overlap]
    fits = type(object) is TracedArray and not is_scalar(object) and _has_order(object, order)
    if copy or not fits or (dtype is not None and np.dtype(dtype) != object.dtype):
        if copy is False:
            raise FunctransValueError(
                f"This array needs a copy, but copy=False was given (at {user_line()})."
            )
        keeps_fortran = fits and order in ("K", "A", None) and not is_contiguous(object)
        result = _new(object, dtype, "F" if keeps_fortran and _has_order(object, "F") else order)
        if (
            order in ("K", "A", None)
            and type(object) is TracedArray
            and (is_doubted(object) or is_contiguous(result))
        ):
            following(result, [object])
    elif is_doubted(object) and order not in ("K", "A", None):
        result = twin_of(object, to_value(object))
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def _converter(subok: bool) -> Function:
    def convert(
        a: Any,
        dtype: Any = None,
        order: Any = None,
        *,
        device: Any = None,
        copy: Any = None,
        like: Any = None,
    ) -> Array:
        np.empty(0, device=device)  # NumPy's own check of the device
        return array(a, dtype, copy=copy, order=order or "K", subok=subok)

    return convert


OVERRIDES[np.asarray] = asarray = _converter(subok=False)
OVERRIDES[np.asanyarray] = _converter(subok=True)


@_overrides(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@_overrides(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@_overrides(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Array:
    result = asarray(a, dtype, order)
    if result.dtype.kind in "fc" and not np.all(np.isfinite(result)):
        raise FunctransValueError(f"The array holds an inf or a NaN (at {user_line()}).")
    return result


@_overrides(np.require)
def require(a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None) -> Array:
    if type(a) is not TracedArray and not is_traced(a):
        return without_hook(np.require, a, dtype, requirements)
    # NumPy reads the requirements; a strided, read-only probe shows which of them ask for a copy.
    probe = np.require(np.broadcast_to(0.0, (2, 2)), None, requirements)
    order = "F" if probe.flags.fnc else "C" if probe.flags.c_contiguous else "K"
    letters = {name[0].upper() for name in requirements or ()}
    is_view = type(a) is TracedArray and base_of(a) is not None
    return array(a, dtype, copy=True if is_view and "O" in letters else None, order=order)


@_overrides(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
) -> Array:
    if not is_traced(fill_value):
        fill = np.asarray(lowered(fill_value))
        if fill.ndim or not is_supported(fill.dtype if dtype is None else np.dtype(dtype)) or order != "C":
            return without_hook(np.full, shape, fill_value, dtype, order, device=device)
        fill_value = np.full((), lowered(fill_value), dtype, device=device)
    sizes = np.broadcast_shapes(lowered(shape))
    value = to_value(fill_value) if dtype is None else cast(fill_value, as_dtype(dtype))
    if isinstance(value, np.generic):  # a Program holds this as one number, and not as an array
        return new_array(ops.full(sizes, value, value.dtype))
    return _new(wrap(fit(value, sizes)), None, order)


def _filled(original: Function, entry: int) -> Function:
    def make(
        shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
    ) -> Array:
        if not is_supported(np.dtype(dtype)):
            return without_hook(original, shape, dtype, order, device=device)
        return full(shape, entry, np.dtype(dtype), order, device=device)

    return make


OVERRIDES |= {np.zeros: _filled(np.zeros, 0), np.empty: _filled(np.empty, 0), np.ones: _filled(np.ones, 1)}


@_overrides(np.arange)
def arange(*args: Any, like: Any = None, **kwargs: Any) -> Array:
    args, kwargs = lowered((args, kwargs))
    if not is_traced((args, kwargs)):
        return accepting(np.arange(*args, **kwargs))
    return _traced_range(*args, **kwargs)


def _traced_range(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Array:
    if stop is None:
        start, stop = None, start
    start, step = 0 if start is None else start, 1 if step is None else step
    dtype = as_dtype(np.result_type(INDEX, result_type(start, stop, step)) if dtype is None else dtype)
    count = max(math.ceil((stop - start) / step), 0)
    first, second = (wrap(cast(x, dtype)) for x in (start, start + step))
    return accepting(first + (second - first) * np.arange(count, dtype=dtype))


@_overrides(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Array:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if not is_traced(items) or len(items) < count:  # NumPy reports an iterator that is too short
        return without_hook(np.fromiter, items if len(items) >= count else [], dtype, count)
    return array(items, np.dtype(dtype).base)


@_overrides(np.isscalar)
def isscalar(element: Any) -> bool:
    return is_scalar(element) if type(element) is TracedArray else np.isscalar(element)


@_overrides(np.ndenumerate)
def ndenumerate(arr: Any) -> Any:
    if not is_traced(arr):
        return np.ndenumerate(arr)
    arr = asarray(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


@_overrides(np.lib.stride_tricks.as_strided)
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Array:
    if type(x) is not TracedArray and not is_traced(x):
        return without_hook(np.lib.stride_tricks.as_strided, x, shape, strides, subok, writeable)
    x = asarray(x)
    shape = x.shape if shape is None else tuple(lowered(shape))
    if strides is None:
        strides = [x.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    offsets = np.zeros(shape, INDEX)
    for grid, stride in zip(np.indices(shape, sparse=True), lowered(strides), strict=True):
        offsets += grid * stride
    if not is_contiguous(x) or np.any((offsets < 0) | (offsets >= x.nbytes) | (offsets % x.itemsize != 0)):
        raise unsupported(
            "as_strided beyond the whole entries of a contiguous array",
            "Use sliding_window_view, or an index array.",
        )
    entries = offsets // x.itemsize
    return read_only_view(x.reshape(-1), lambda value: ops.gather(value, [entries], [0]), shape)

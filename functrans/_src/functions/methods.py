"""All the operators, methods and attributes of a traced array. Most are the NumPy function of the same name."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src.array import conversions, resizing
from functrans._src.array.dispatch import array_function, array_ufunc, ufunc_implementation
from functrans._src.array.handle import (
    TracedArray,
    array_type,
    base_of,
    export,
    holds_tracer,
    is_scalar,
    is_weak,
)
from functrans._src.array.indexing import getitem, setitem
from functrans._src.array.operators import OPERATORS
from functrans._src.array.promotion import copy_of
from functrans._src.functions import attributes, basics, flat, limiting, sorting
from functrans._src.usercode import user_line
from functrans.errors import UnsupportedAttributeError

_SAME_AS_FUNCTION = """
    all any argmax argmin argpartition argsort conj conjugate cumprod cumsum diagonal dot max mean
    min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""


def _function(name: str) -> Callable[..., Any]:
    function = getattr(np, name)
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _sequence(items: tuple[Any, ...]) -> Any:
    """Both `x.reshape(2, 3)` and `x.reshape((2, 3))`."""
    return items[0] if len(items) == 1 else items


def _copy(self: TracedArray, order: str = "C") -> Any:
    return self if is_scalar(self) else np.copy(self, order)  # type: ignore[call-overload]


def _missing_attribute(self: TracedArray, name: str) -> Any:
    ufunc = getattr(np, name, None)
    if isinstance(ufunc, np.ufunc) and is_scalar(self) and ufunc_implementation(ufunc):
        return functools.partial(ufunc, self)  # on an object array, np.sin calls each entry's `sin`
    if name == "is_integer" and is_scalar(self) and self.dtype.kind != "c":
        return lambda: bool(np.isfinite(self) & (np.floor(self) == self))
    if name in ("bit_length", "bit_count") and is_weak(self) and self.dtype.kind == "i":
        return getattr(int(self), name)
    if not hasattr(np.ndarray, name):
        raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")
    if not holds_tracer(self):
        return getattr(export(self), name)
    raise UnsupportedAttributeError(
        f"ndarray.{name} does not work on traced values (at {user_line()}).\n"
        "Use it on stop_gradient(x) if it needs no derivative."
    )


def _assign_part(name: str) -> Callable[[Any, Any], None]:
    return lambda self, value: getattr(self, name).__setitem__(..., value)


class Fallback(property):
    """An attribute that few traced arrays have. A `__getattr__` would slow down reading all the others."""


_METHODS: dict[str, object] = {
    **OPERATORS,
    **{name: _function(name) for name in _SAME_AS_FUNCTION.split()},
    # NumPy's protocols
    "__array__": conversions.to_array,
    "__array_function__": array_function,
    "__array_namespace__": attributes.array_namespace,
    "__array_ufunc__": array_ufunc,
    "__cupy_override_elementwise_kernel__": attributes.for_cupy_ufunc,
    "__dlpack__": attributes.dlpack,
    "__dlpack_device__": lambda self: np.empty(0).__dlpack_device__(),
    # As a container
    "__contains__": lambda self, item: bool(np.any(self == item)),
    "__delitem__": attributes.delete_item,
    "__getitem__": getitem,
    "__iter__": conversions.iterate,
    "__len__": property(conversions.length_method),
    "__setitem__": setitem,
    # As a number
    "__bool__": conversions.to_bool,
    "__ceil__": conversions.rounding_to_int(np.ceil),
    "__complex__": conversions.to_number(complex),
    "__float__": conversions.to_number(float),
    "__floor__": conversions.rounding_to_int(np.floor),
    "__hash__": conversions.to_hash,
    "__index__": conversions.to_index,
    "__int__": conversions.rounding_to_int(np.trunc),
    "__round__": conversions.to_rounded,
    "__trunc__": conversions.rounding_to_int(np.trunc),
    # Copies and text
    "__copy__": _copy,
    "__deepcopy__": lambda self, memo: _copy(self),
    "__format__": conversions.to_text,
    "__reduce_ex__": conversions.to_pickle,
    "__repr__": lambda self: shown if isinstance(shown := conversions.printable(self), str) else repr(shown),
    "__str__": conversions.to_text,
    # Attributes
    "T": property(np.transpose),
    "base": property(base_of),
    "device": "cpu",
    "dtype": vars(TracedArray)["dtype"].setter(attributes.no_setter("dtype", "Use view or astype.")),
    "flags": property(attributes.Flags),
    "flat": property(flat.FlatIterator, flat.assign_flat),
    "imag": property(np.imag, _assign_part("imag")),
    "itemsize": property(lambda self: self.dtype.itemsize),
    "mT": property(np.matrix_transpose),
    "nbytes": property(lambda self: array_type(self).nbytes),
    "real": property(np.real, _assign_part("real")),
    "shape": vars(TracedArray)["shape"].setter(resizing.set_shape),
    "strides": property(
        attributes.strides, attributes.no_setter("strides", "Use slices or sliding_window_view.")
    ),
    # Methods that differ from the function of their name, or have none
    "astype": basics.astype_method,
    "choose": lambda self, *choices, **options: np.choose(self, _sequence(choices), **options),
    "clip": limiting.clip_method,
    "compress": lambda self, condition, *args, **kwargs: np.compress(condition, self, *args, **kwargs),
    "copy": _copy,
    "fill": lambda self, value: setitem(self, ..., value),
    "flatten": lambda self, order="C": copy_of(np.ravel(self, order)),
    "item": conversions.to_item,
    "partition": sorting.partition_in_place,
    "reshape": lambda self, *shape, **options: np.reshape(self, _sequence(shape), **options),
    "resize": resizing.resize,
    "setflags": attributes.setflags,
    "sort": sorting.sort_in_place,
    "to_device": attributes.to_device,
    "tobytes": attributes.tobytes,
    "tolist": conversions.to_list,
    "transpose": lambda self, *axes: np.transpose(self, _sequence(axes) if axes else None),
    "view": attributes.view,
}


def _fallbacks() -> dict[str, Fallback]:
    ufuncs = [name for name, item in vars(np).items() if isinstance(item, np.ufunc)]
    names = {*ufuncs, *dir(np.ndarray), "is_integer", "bit_length", "bit_count"} - set(dir(TracedArray))
    return {n: Fallback(functools.partial(_missing_attribute, name=n)) for n in names if n[0] != "_"}


for _name, _method in (_fallbacks() | _METHODS).items():
    setattr(TracedArray, _name, _method)

"""Device arrays, which are no NumPy arrays and do not mix with them. NumPy does their arithmetic."""

import functools
import math
import types

import numpy as np

from cupy._device import STATISTICS, Memory, MemoryPointer, get_current_stream

_METHODS = "all any astype copy diagonal max mean min ravel reshape sum take transpose view __getitem__"
_FUNCTIONS = (
    "argsort ascontiguousarray concatenate copyto cumsum einsum eye flip max may_share_memory mean min ravel reshape "
    "shares_memory sort stack sum transpose vdot zeros zeros_like"
)
_ABSENT_UFUNCS = ("matvec", "vecdot", "vecmat")
_SCALARS = (bool, int, float, complex, np.generic)


def _before_transfer(direction, size):
    stream = get_current_stream()
    if stream.is_capturing():
        raise RuntimeError(f"the current stream is capturing, so {direction} transfers are disallowed")
    STATISTICS[direction] += size
    return stream


def by_numpy(function):
    """NumPy's function, for device arrays alone. An entry is an array with no axes, and never a scalar."""

    def call(*args, **kwargs):
        operands = []

        def host(x):
            if isinstance(x, np.ndarray):
                raise TypeError(f"Unsupported type {type(x)}")
            if isinstance(x, ndarray):
                operands.append(x)
                return x._host
            return type(x)(map(host, x)) if type(x) in (list, tuple) else x

        def device(y):
            if isinstance(y, tuple):
                return tuple(map(device, y))
            if not isinstance(y, np.ndarray | np.generic):
                return y
            for x in operands if isinstance(y, np.ndarray) else ():
                if y is x._host:
                    return x
                if x.data.mem.pages.start <= y.ctypes.data < x.data.mem.pages.end:
                    return ndarray(y.shape, y.dtype, x.data + (y.ctypes.data - x.data.ptr), y.strides)
            result = ndarray(y.shape, y.dtype)
            result._host[...] = y
            return result

        if "where" in kwargs or "initial" in kwargs:
            raise TypeError("Wrong arguments: CuPy's functions take neither `where` nor `initial`")
        args, kwargs = host(args), {name: host(x) for name, x in kwargs.items()}
        get_current_stream().synchronize()
        with np.errstate(all="ignore"):
            return device(function(*args, **kwargs))

    return call


def _assign(array, index, value):
    if isinstance(value, list | tuple):
        raise ValueError("Only a scalar or a device array can be assigned")
    target = array[index]
    if isinstance(value, np.ndarray) and np.shares_memory(target, value):
        is_memcpy = target.flags.c_contiguous and (target.shape, target.strides) == (
            value.shape,
            value.strides,
        )
        if is_memcpy and target.ctypes.data != value.ctypes.data:
            raise RuntimeError("cudaMemcpy is undefined for ranges that overlap")
    array[index] = value


FUNCTIONS = {name: by_numpy(getattr(np, name)) for name in _FUNCTIONS.split()}
FUNCTIONS["empty_like"] = lambda prototype: ndarray(prototype.shape, prototype.dtype)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"
    __hash__ = None
    __array_priority__ = 100

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.shape = (shape,) if isinstance(shape, int) else tuple(shape)
        self.dtype, self.ndim, self.size = np.dtype(dtype), len(self.shape), math.prod(self.shape)
        self.itemsize, self.nbytes = self.dtype.itemsize, self.size * self.dtype.itemsize
        self.data = memptr or MemoryPointer(Memory(self.nbytes), 0)
        pages = self.data.mem.pages
        self._host = np.ndarray(self.shape, self.dtype, pages.buffer, self.data.ptr - pages.base, strides)
        self.strides = self._host.strides
        self.flags = types.SimpleNamespace(c_contiguous=self._host.flags.c_contiguous)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if ufunc.__name__ in _ABSENT_UFUNCS or not all(
            isinstance(x, (ndarray, np.ndarray, *_SCALARS)) for x in inputs
        ):
            return NotImplemented
        return by_numpy(getattr(ufunc, method))(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        if function in (np.shape, np.ndim, np.size):
            return function(args[0]._host)
        if (
            not all(issubclass(cls, ndarray | np.ndarray) for cls in types)
            or function.__name__ not in FUNCTIONS
        ):
            return NotImplemented
        return FUNCTIONS[function.__name__](*args, **kwargs)

    def __setitem__(self, index, value):
        by_numpy(_assign)(self, index, value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __reduce__(self):
        return asarray, (self.get(),)

    T = property(by_numpy(np.transpose))
    imag = property(by_numpy(np.imag))

    def get(self):
        _before_transfer("D2H", self.nbytes).synchronize()
        return self._host.copy("C")

    def set(self, arr):
        if not isinstance(arr, np.ndarray):
            raise TypeError("Only numpy.ndarray can be set to cupy.ndarray")
        if arr.dtype != self.dtype:
            raise TypeError(f"{arr.dtype} array cannot be set to {self.dtype} array")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        if not self._host.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        _before_transfer("H2D", self.nbytes).submit(functools.partial(np.copyto, self._host, arr.copy()))


for _name in _METHODS.split():
    setattr(ndarray, _name, by_numpy(getattr(np.ndarray, _name)))


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def asarray(a, dtype=None, order="K"):
    if isinstance(a, ndarray):
        return by_numpy(np.asarray)(a, dtype, order)
    a = np.asarray(a, dtype)
    if a.dtype.char not in "?bBhHiIlLqQeEfdFD":
        raise ValueError(f"Unsupported dtype {a.dtype}")
    is_fortran = order == "K" and a.flags.fnc
    result = ndarray(a.shape[::-1], a.dtype).T if is_fortran else ndarray(a.shape, a.dtype)
    result.set(a)
    return result

"""What the watch knows about types and packages. A missing entry here costs speed, and a wrong one is a hole."""

import collections
import ctypes
import functools
import io
import operator
import random
import re
import sys
import threading
import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from functrans._src.usercode import LIBRARIES, package_name

# Packages that take values in, or arrange work, and give nothing back that a result depends on.
SINKS = frozenset(
    [
        "_frozen_importlib",
        "_frozen_importlib_external",
        "_py_warnings",
        "importlib",
        "linecache",
        "logging",
        "tqdm",
        "traceback",
        "warnings",
    ]
)
WITHOUT_STATE = SINKS | {"concurrent", "distributed", "multiprocessing", "typing"}
# Packages whose C functions depend on their arguments alone.
_PURE = LIBRARIES | frozenset(
    [
        "_abc",
        "_ast",
        "_bisect",
        "_codecs",
        "_collections",
        "_contextvars",
        "_functools",
        "_hashlib",
        "_heapq",
        "_json",
        "_operator",
        "_pickle",
        "_random",
        "_sre",
        "_statistics",
        "_string",
        "_struct",
        "_thread",
        "_typing",
        "_warnings",
        "_weakref",
        "binascii",
        "builtins",
        "cmath",
        "collections",
        "functools",
        "gc",
        "itertools",
        "math",
        "operator",
        "re",
        "sys",
        "types",
        "unicodedata",
        "weakref",
        "zlib",
    ]
)
_IMPURE = frozenset(["fromfile", "input", "start_joinable_thread", "start_new_thread"])
_OUTPUT = frozenset(["flush", "fspath", "sleep", "write", "writelines"])

# With one of these, code can read attributes or globals that it does not name.
REFLECTION = frozenset(
    [
        "__dict__",
        "__getattribute__",
        "__getstate__",
        "attrgetter",
        "dir",
        "dumps",
        "getattr",
        "getmembers",
        "hasattr",
        "methodcaller",
        "vars",
    ]
)
# With one of these, code can read the state of a generator without advancing it.
COPYING = frozenset(["bit_generator", "deepcopy", "get_state", "getstate"])
EVALUATION = frozenset(["eval", "exec", "globals", "locals"])

# These hold nothing that can change.
ATOMS: tuple[type, ...] = (
    *(type(None), bool, int, float, complex, str, bytes, range, np.number, np.bool_, np.dtype, re.Pattern),
    *(types.EllipsisType, types.NotImplementedType, types.CodeType, types.GenericAlias, types.UnionType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType, type(np.sum), type(threading.Lock())),
    *(type(threading.RLock()), threading.Barrier, threading.Condition, threading.Semaphore, threading.Thread),
)
# These never change, but what they hold may.
FROZEN: tuple[type, ...] = (
    *(tuple, frozenset, slice, property, staticmethod, classmethod, np.ufunc, functools.partial),
    *(types.MethodType, types.MappingProxyType, types.MethodWrapperType, type(functools.cache(len))),
    *(operator.itemgetter, operator.attrgetter, operator.methodcaller, type({}.keys()), type({}.values())),
    *(type({}.items()), type(vars(collections.namedtuple("Pair", "first second"))["first"])),
)
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
NUMPY_GLOBAL: np.random.RandomState = vars(np.random.mtrand)["_rand"]
PYTHON_GLOBAL: random.Random = vars(random)["_inst"]

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_written_in_c(cls: type) -> bool:
    flags = cls.__flags__
    return (
        not flags & _HEAP_TYPE or bool(flags & _IMMUTABLE_TYPE) or type(vars(cls).get("__new__")) is type(len)
    )


def c_base(cls: type) -> type:
    return next(filter(is_written_in_c, cls.__mro__))


def is_pure(function: Any) -> bool:
    """Whether a call of this C function tells nothing of the world outside its arguments."""
    owner, name = getattr(function, "__self__", None), function.__name__
    cls = owner if isinstance(owner, type) else type(owner)
    module = getattr(function, "__module__", None) or c_base(cls).__module__
    return name in _OUTPUT or (package_name(module) in _PURE and name not in _IMPURE)


def is_output(obj: object) -> bool:
    """Whether it is a stream that is only written to."""
    return obj is sys.stdout or obj is sys.stderr or (isinstance(obj, io.IOBase) and not obj.readable())


def draws_on_device(module: object) -> bool:
    return str(module).startswith("cupy.random")


def state_of(generator: Any, *, roughly: bool = False) -> Hashable:
    """Taken `roughly`, it leaves out the spare normal draw that a RandomState may hold, which is slow to ask for."""
    if draws_on_device(type(generator).__module__):  # it shows no state, so it may always have drawn
        return object()
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    bits = getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", generator)
    spawned = getattr(bits.seed_seq, "n_children_spawned", 0)
    if isinstance(generator, np.random.RandomState) and not roughly:
        return state_of(bits), np.random.RandomState.get_state(generator, legacy=False)["has_gauss"]
    if type(bits) is np.random.MT19937:  # its `state` takes a hundred times as long
        return ctypes.string_at(bits.ctypes.state_address, 625 * 4), spawned
    return repr(bits.state), spawned

"""What recompiled code asks at each call, attribute, subscript and operator. Outside a transform, nothing changes."""

import ast
import copy
import functools
import itertools
import operator
import sys
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from functrans._src.array.handle import TracedArray, holds_tracer, is_scalar, is_weak
from functrans._src.array.promotion import handles_in, has_handle, is_traced, to_value
from functrans._src.array.selected import Selected
from functrans._src.core import inside_transform
from functrans._src.core.guards import is_flexible
from functrans._src.functions.calls import Function, accepting, lowered
from functrans._src.functions.views import read_only_view
from functrans._src.mirror.numbers import check_domain, python_number
from functrans._src.mirror.table import method_for, stand_in_for
from functrans._src.mirror.vectorize import vectorize
from functrans._src.recompiling.session import SESSION, note_store
from functrans._src.recompiling.source import recompiled
from functrans._src.recompiling.syntax import WithHooks
from functrans._src.usercode import (
    Author,
    author_of,
    author_of_class,
    original_code,
    package_name,
    package_of,
)
from functrans._src.watch.kinds import SINKS

# These call the functions that they are given.
_CALLERS = frozenset(
    map(id, (map, filter, sorted, min, max, functools.reduce, itertools.accumulate, itertools.starmap))
)
_READING_METHODS = frozenset(["choose", "clip", "compress", "dot", "repeat", "searchsorted", "take"])
_STORING_METHODS = frozenset(
    ["add", "append", "appendleft", "extend", "insert", "pop", "setdefault", "update"]
)
# They get plain arrays wherever that is possible, since their compiled code asks for no hook.
_FOREIGN = frozenset(["matplotlib", "pandas", "scipy"])
_ARRAYS = (TracedArray, float, int, np.float64, np.ndarray)
_CACHED = type(functools.cache(len))
_DISPATCHING = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
_CONVERSIONS = {id(f): f.__name__ for f in (abs, complex, float)}


def _holders(x: object) -> int:
    return sys.getrefcount(x)


def _fresh(x: Any) -> Any:
    """An array of floats that nothing else holds becomes one that accepts traced values."""
    is_new = type(x) is np.ndarray and _holders(x) <= _ALONE and x.ndim and x.dtype.kind in "fc"
    return accepting(x) if is_new and x.flags.owndata and x.flags.forc and inside_transform() else x


_ALONE = (lambda x: _holders(x))(np.empty(1))


def _converter(kind: type[float] | type[complex]) -> Function:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not any(type(x) is TracedArray and holds_tracer(x) for x in args):
            return kind(*args, **kwargs)
        return python_number(args[0] + 1j * args[1] if args[1:] else args[0], kind)

    return convert


def _type(*args: Any, **kwargs: Any) -> Any:
    x = args[0]
    if type(x) is not TracedArray or args[1:]:
        return type(*args, **kwargs)
    return type(x.dtype.type(0).item()) if is_weak(x) else x.dtype.type if is_scalar(x) else np.ndarray


def _asked(f: object, *args: Any) -> tuple[Any, ...]:
    """The arguments of a question about what an object is. A traced scalar answers as a plain one does."""
    if len(args) < 2 or type(x := args[0]) is not TracedArray or not is_scalar(x):
        return args
    plain, about = _type(x)(0), args[1]
    if f is isinstance:
        is_plain = TracedArray not in (about if type(about) is tuple else [about])
    else:
        is_plain = (f is hasattr or (f is getattr and len(args) == 3)) and not hasattr(plain, about)
    return (plain, *args[1:]) if is_plain else args


def _is_shortcut(f: Any) -> bool:
    """Whether it is a cache that can be done without. A recursion could take exponential time."""
    if type(f) is not _CACHED or type(f.__wrapped__) is not FunctionType:
        return False
    code = f.__wrapped__.__code__
    return code.co_name not in (*code.co_names, *code.co_freevars)


def _item(x: Any, *index: Any) -> Any:
    if not holds_tracer(x) or x.dtype.kind not in "fc" or (x.size != 1 and not index):
        return x.item(*index)
    index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
    return python_number(x.reshape(-1)[index[0]] if len(index) == 1 else x[index])


_BUILT_IN: dict[int, Function] = {
    id(float): _converter(float),
    id(complex): _converter(complex),
    id(type): _type,
    id(len): lambda x: x.shape[0] if type(x) is Selected else len(x),
}


def _with_plain_arrays(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = lowered((args, kwargs)) if has_handle((args, kwargs)) else (args, kwargs)
    return f(*args, **kwargs)


def _readable(array: Any) -> Any:
    """A handle on a plain array, which would not see a write."""
    return read_only_view(TracedArray(to_value(array)), lambda value: value, array.shape)


def _array_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    method = getattr(_readable(method.__self__), method.__name__) if is_traced((args, kwargs)) else method
    return method(*args, **kwargs)


class _Table:
    """A plain array, which a traced index can read."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        if not any(type(item) is TracedArray for item in items):
            return _fresh(self._array[key])
        is_looked_up = is_traced(items) and self._array.dtype.kind in "biufc"
        if not is_looked_up:
            return _fresh(self._array[lowered(key)])
        is_flexible()  # notes that this line now needs no guard
        return _readable(self._array)[key]


class _Through:
    """An object whose properties and items are reached through recompiled methods."""

    def __init__(self, hooks: "Hooks", obj: object) -> None:
        object.__setattr__(self, "parts", (hooks, obj))

    def __getattribute__(self, name: str) -> Any:
        hooks, obj = object.__getattribute__(self, "parts")
        found = getattr(type(obj), name)
        if isinstance(found, property):
            return hooks.call(found.fget)(obj)
        if name not in vars(obj):
            vars(obj)[name] = hooks.call(found.func)(obj)
            note_store(vars(obj))
        return vars(obj)[name]

    def __setattr__(self, name: str, value: object) -> None:
        hooks, obj = object.__getattribute__(self, "parts")
        setter = getattr(getattr(type(obj), name), "fset", None)
        hooks.call(setter)(obj, value) if setter else setattr(obj, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(object.__getattribute__(self, "parts")[1], name)

    def __getitem__(self, key: object) -> Any:
        hooks, obj = object.__getattribute__(self, "parts")
        return hooks.special(obj, "getitem", key) if hasattr(obj, "__getitem__") else obj[key]

    def __setitem__(self, key: object, value: object) -> None:
        hooks, obj = object.__getattribute__(self, "parts")
        hooks.special(obj, "setitem", key, value)

    def __delitem__(self, key: object) -> None:
        del object.__getattribute__(self, "parts")[1][key]


class Hooks:
    """Those for the code of users and of installed packages, and for that of the `libraries` too."""

    def __init__(self, *libraries: str) -> None:
        self._libraries = libraries

    def rewrite(self, statement: ast.stmt) -> ast.stmt:
        rewritten: ast.stmt = WithHooks().visit(statement)
        return rewritten

    def _is_recompiled(self, f: object) -> bool:
        if type(f) is not FunctionType or original_code(f.__code__) is not f.__code__:
            return False
        if (package := package_of(f.__globals__)) in self._libraries:
            return True
        return author_of(f.__globals__) in (Author.USER, Author.INSTALLED) and package not in SINKS | _FOREIGN

    def call(self, f: Any) -> Any:
        """What to call in the place of `f`."""
        if not inside_transform():
            return f
        kind, ours = type(f), _BUILT_IN.get(id(f)) or stand_in_for(f)
        if id(f) in _CONVERSIONS:
            return functools.partial(self._converting, ours, _CONVERSIONS[id(f)])
        is_own_function = self._is_recompiled(f)
        if ours is not f and not is_own_function:
            return ours if id(f) in _BUILT_IN else functools.partial(self._calling, ours)
        if is_own_function:
            return self._function(f)
        if id(f) in _CALLERS:
            return functools.partial(self._calling, f)
        if kind is MethodType or kind is BuiltinMethodType:
            return self._method(f)
        if kind is np.vectorize or _is_shortcut(f) or (kind is FunctionType and f.__code__ is _DISPATCHING):
            return functools.partial(self._unwrapping, f)
        if kind is functools.partial:
            return functools.partial(self.call(f.func), *f.args, **f.keywords)
        if (
            isinstance(f, type)
            and type(f).__call__ is type.__call__
            and author_of_class(f) is not Author.OURS
        ):
            if self._is_recompiled(f.__init__) or self._is_recompiled(f.__new__):  # type: ignore[misc]
                return functools.partial(self._construct, f)
        elif self._is_recompiled(getattr(kind, "__call__", None)):  # noqa: B004
            return self.call(f.__call__)
        elif (method := method_for(f, "__call__")) is not None:
            return method
        is_foreign = package_name(getattr(f, "__module__", None)) in _FOREIGN
        return functools.partial(_with_plain_arrays, f) if is_foreign else f

    def _function(self, f: FunctionType) -> Function:
        if (code := recompiled(f, self, self.rewrite)) is None:
            if (session := SESSION.get()) is not None:
                session.as_they_are.add(f.__code__)
            return f
        new = FunctionType(code, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        new.__kwdefaults__ = f.__kwdefaults__
        return new

    def _method(self, f: Any) -> Any:
        obj, name = f.__self__, getattr(f, "__name__", "")
        if type(obj) is TracedArray:
            return functools.partial(_item, obj) if f.__func__ is vars(TracedArray)["item"] else f
        if type(obj) is np.ndarray:
            return functools.partial(_array_method, f) if name in _READING_METHODS else f
        if self._is_recompiled(getattr(f, "__func__", None)):
            return MethodType(self._function(f.__func__), obj)
        if name in _STORING_METHODS and type(f) is BuiltinMethodType and hasattr(obj, "__len__"):
            note_store(obj)
        return method_for(obj, name) or f

    def _calling(self, f: Function, /, *args: Any, **kwargs: Any) -> Any:
        """`f` of arguments among which functions are recompiled."""

        def prepared(x: object) -> object:
            is_conversion = x is float and f is map  # elsewhere it is a dtype
            return (
                self.call(x)
                if is_conversion or type(x) in (FunctionType, MethodType, BuiltinMethodType)
                else x
            )

        return f(*map(prepared, args), **{key: prepared(x) for key, x in kwargs.items()})

    def _converting(self, f: Function, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """A built-in function that calls a special method."""
        if len(args) == 1 and not kwargs and self._is_recompiled(getattr(type(args[0]), f"__{name}__", None)):
            return self.special(args[0], name)
        return f(*args, **kwargs)

    def _unwrapping(self, f: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A function behind `np.vectorize`, `functools.cache` or `functools.singledispatch`."""
        if type(f) is np.vectorize:
            if not is_traced((args, kwargs)):
                return _with_plain_arrays(f, *args, **kwargs)
            ours = copy.copy(f)
            ours.__class__, ours.pyfunc = vectorize, self.call(f.pyfunc)
            return ours(*args, **kwargs)
        if type(f) is _CACHED:
            is_key = not any(x.dtype.kind in "fc" and holds_tracer(x) for x in handles_in((args, kwargs)))
            return (f if is_key else self.call(f.__wrapped__))(*args, **kwargs)
        if not args:
            return f(**kwargs)  # raises
        kind = _type(args[0]) if type(args[0]) is TracedArray else args[0].__class__
        return self.call(f.dispatch(kind))(*args, **kwargs)

    def _construct(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        obj = (
            object.__new__(cls)
            if cls.__new__ is object.__new__
            else self.call(cls.__new__)(cls, *args, **kwargs)
        )
        if not isinstance(obj, cls) or type(obj).__init__ is object.__init__:
            return obj
        # A dataclass's own `__init__` has no source, but it finds the second method on the instance first.
        later = getattr(obj, "__post_init__", None) if hasattr(obj, "__dict__") else None
        if later is not None:
            vars(obj)["__post_init__"] = self.call(later)
        self.call(obj.__init__)(*args, **kwargs)
        if later is not None:
            del vars(obj)["__post_init__"]
        return obj

    asked = staticmethod(_asked)
    fresh = staticmethod(_fresh)

    def owner(self, obj: Any, name: str, stores: bool) -> Any:
        """What to take the attribute of, or set it on."""
        if stores:
            note_store(obj if type(obj) is TracedArray else getattr(obj, "__dict__", None))
        elif name.startswith("from_") and inside_transform():  # a library's other constructors
            obj = stand_in_for(obj)
        found = getattr(type(obj), name, None)
        getter = (
            found.fget
            if type(found) is property
            else found.func
            if type(found) is functools.cached_property
            else None
        )
        return _Through(self, obj) if getter is not None and self._is_recompiled(getter) else obj

    def container(self, obj: Any, stores: bool) -> Any:
        """What to subscript."""
        kind = type(obj)
        if kind is TracedArray or not inside_transform():
            return obj
        if stores:
            note_store(obj)
        if kind is np.ndarray:
            return obj if stores else _Table(obj)
        if self._is_recompiled(getattr(kind, "__setitem__" if stores else "__getitem__", None)):
            return _Through(self, obj)
        return obj if kind in (list, tuple, dict) or isinstance(obj, type) else stand_in_for(obj)

    def rebinds(self) -> None:
        """For a `global` or `nonlocal` statement."""
        note_store(sys._getframe(1).f_globals)

    def special(self, obj: object, name: str, *args: object) -> Any:
        method = getattr(type(obj), f"__{name}__", None)
        return NotImplemented if method is None else self.call(method)(obj, *args)

    def operate(self, name: str, *operands: Any) -> Any:
        """An arithmetic operator, as Python's own but for the user's special methods."""
        plain: Callable[..., Any] = getattr(operator, name)
        a, b, base = operands[0], operands[-1], name.removeprefix("i")
        if type(a) in _ARRAYS and type(b) in _ARRAYS:
            if base in ("truediv", "floordiv", "mod", "pow") and is_weak(a) and is_weak(b):
                check_domain(plain, [a, b], {})
            return _fresh(plain(*operands))
        if type(a) is list and name != base:
            note_store(a)
        tries = [(a, own, operands[1:]) for own in dict.fromkeys([name, base])]
        if type(b) is not type(a):
            tries += [(b, f"r{base}", (a,))]
        is_own = [self._is_recompiled(getattr(type(x), f"__{own}__", None)) for x, own, _ in tries]
        if (
            not any(is_own)
            or (type(b) is not type(a) and issubclass(type(b), type(a)))
            or type(a) in (list, tuple, str)
        ):
            return _fresh(plain(*operands))
        for x, own, others in tries:
            if (result := self.special(x, own, *others)) is not NotImplemented:
                return result
        return plain(*operands)  # raises


HOOKS = Hooks()

"""Noting all that some code can read: its globals and closures, and what they hold under the names that it uses."""

import collections
import contextvars
import ctypes
import gc
import itertools
import mmap
import operator
import os
import sys
import threading
import types
import weakref
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from functrans._src.array.handle import VERSION_SLOT, TracedArray, has_escaped, plain_buffer, root_of
from functrans._src.core.device import is_on_device
from functrans._src.ir import Concrete
from functrans._src.tree.kinds import KINDS
from functrans._src.usercode import (
    Author,
    author_of,
    author_of_class,
    original_code,
    package_name,
    package_of,
)
from functrans._src.watch import checks, kinds
from functrans._src.watch.checks import MISSING, Check, Watch
from functrans._src.watch.uses import WHOLE, End, Use, Uses, uses_of

# Our objects outside these packages hold arrays of the user's. Those inside hold only copies.
_ENGINE = "functrans._src."
_WITH_USERS_DATA = tuple([_ENGINE + name for name in ("functions", "mirror", "scipy")])
# A larger memory-mapped array is a file, which cannot be copied for comparison.
_LARGEST_FILE = 2**26
_BULKY = 2**20
_PLAIN_DICTS = (dict, collections.defaultdict, collections.Counter, collections.OrderedDict)
_COUNTS = frozenset([Use((), End.COUNT)])
_LOGS = frozenset([Use((), End.APPEND)])
_OPENED = (Author.USER, Author.INSTALLED)


class _Space(NamedTuple):
    """The attributes of an object, a class or a module."""

    entries: Mapping[Any, Any]
    label: str
    is_ahead: bool
    is_users: bool
    first_keys: frozenset[object]


class Reach:
    """Code that `starts` is opened, and so is all the user's code that is reached `ahead` of its running.

    A `brief` one is compared once, straight after a run. It leaves out what only others can change.
    """

    def __init__(self, *, brief: bool = False, arguments: Iterable[object] = ()) -> None:
        self.names: dict[str, Uses] = {}  # of the attributes that the code uses
        self.generators: list[tuple[str, object, Hashable]] = []  # with their labels and states
        self.suspended: dict[types.FrameType | None, str] = {}  # the frames of Python's generators
        self.unwatchable = ""  # something that cannot be compared
        self.catches_overflow = False
        self.is_partial = False  # whether code has been reached ahead that it cannot see through
        self._is_brief, self._may_write, self._reflects = brief, not brief, False
        # What is assigned to the attributes of an argument is no mere side effect.
        self._arguments = [
            x for x in arguments if author_of_class(type(x)) in _OPENED and not isinstance(x, type)
        ]
        self._first: dict[Hashable, Check] = {}  # by place, as it was first seen
        self._read: dict[Hashable, Check] = {}
        self._arrays: list[Concrete] = []
        self._todo: list[tuple[Any, str, bool]] = []
        self._globals: set[str] = set()
        self._seen: dict[tuple[int, bool], object] = {}
        self._done: set[Hashable] = set()
        self._spaces: list[_Space] = []
        self._bulky: list[tuple[Any, str]] = []
        self._counted: dict[int, set[object]] = collections.defaultdict(set)  # keys, by their dict
        self._waiting: dict[int, list[types.FunctionType]] = collections.defaultdict(list)  # by their code
        self._started: dict[int, types.CodeType] = {}

    def add(self, roots: Iterable[object], *, ahead: bool = False) -> None:
        self._todo += [(root, f"<{type(root).__name__}>", ahead) for root in roots]
        self._settle()

    def add_cell(self, name: str, cell: types.CellType) -> None:
        self._note((id(cell), None), checks.binding(name, "contents({0})", cell, None, checks.contents(cell)))

    def reads_attributes(self, names: Iterable[str]) -> None:
        self.names.update({name: WHOLE for name in names if not name.startswith("__")})
        self._settle()

    def starts(self, frame: types.FrameType) -> None:
        code = original_code(frame.f_code)
        is_known = id(code) in self._started or id(code) in self._waiting
        self._code(code, frame.f_globals, False)
        for f in self._waiting.pop(id(code), ()):
            self._closure(f, False)
        if code.co_freevars and not is_known:  # it has come from somewhere that we cannot see
            self._todo += [(frame.f_locals.get(name), name, False) for name in code.co_freevars]
        self._settle()

    def changed(self) -> str:
        """The name of something that is no longer as it was first seen, if there is any."""
        self._settle()
        return next((check.label for check in self._read.values() if not check.holds()), "")

    def watch(self) -> Watch:
        self._settle()
        found = list(self._read.values())
        if not kinds.COPYING.isdisjoint(self._globals | self.names.keys()):
            found += [
                Check(label, "{0}({1}) == {2}", (kinds.state_of, *rest)) for label, *rest in self.generators
            ]
        for entries, label, _, is_users, _ in self._spaces:
            if is_users:  # an attribute that appears later may hide another
                absent = {name for name in self.names if (id(entries), name) not in self._first}
                if self._reflects or type(entries) is not dict:
                    found.append(Check(label, "len({0}) == {1}", (entries, len(entries))))
                elif absent := absent - entries.keys():
                    found.append(Check(label, "{0}.isdisjoint({1})", (entries.keys(), absent)))
        return Watch(found, self._arrays)

    def _settle(self) -> None:
        while True:
            while self._todo:
                obj, label, is_ahead = self._todo.pop()
                if not issubclass(type(obj), kinds.ATOMS) and (id(obj), is_ahead) not in self._seen:
                    self._seen[id(obj), is_ahead] = obj
                    try:
                        self._visit(obj, label, is_ahead)
                    except Exception:
                        self.unwatchable = f"`{label}`, a {type(obj).__name__}"
            while self._may_write and self._bulky:
                self._bulk(*self._bulky.pop())
            for entries, label, is_ahead, is_users, first_keys in self._spaces:
                every = self._reflects and is_users
                for name in list(entries) if every else self.names.keys() & entries.keys():
                    if name not in first_keys:
                        absent = checks.binding(
                            f"{label}.{name}", "{0}.get({1}, MISSING)", entries, name, MISSING
                        )
                        self._note((id(entries), name), absent, is_read=False)
                    if not (every and name in ("__builtins__", "__loader__", "__spec__")):
                        self._entry(
                            entries, name, WHOLE if every else self.names[name], f"{label}.{name}", is_ahead
                        )
            if not self._todo:
                return

    # Code.

    def _code(self, code: types.CodeType, space: dict[str, Any], is_ahead: bool) -> None:
        self._started[id(code)] = code
        self._started.update({id(inner): inner for inner in code.co_consts if type(inner) is types.CodeType})
        found = uses_of(code)
        self._may_write |= found.may_write
        if found.asks_the_time and author_of(space) is Author.USER:
            self.unwatchable = "the time"
        for obj, name in itertools.product(self._arguments, found.stores):
            if (entries := getattr(obj, "__dict__", None)) is not None:
                self._entry(entries, name, WHOLE, f"<{type(obj).__name__}>.{name}", is_ahead)
        self.catches_overflow |= "FloatingPointError" in found.globals and author_of(space) is Author.USER
        self._reflects |= not kinds.REFLECTION.isdisjoint([*found.globals, *found.attributes])
        self._globals.update(found.globals)
        for name, uses in found.attributes.items():
            self.names[name] = uses | self.names.get(name, uses)
        if self._is_brief and author_of(space) is Author.INSTALLED:
            return
        every = not kinds.EVALUATION.isdisjoint(found.globals)
        named = {name: WHOLE for name in space if not name.startswith("__")} if every else found.globals
        for name, uses in named.items():
            self._entry(space, name, uses, name, is_ahead)
        for name in found.imports:
            for module in {name, package_name(name), f"{space.get('__package__')}.{name}".rstrip(".")}:
                self._entry(sys.modules, module, WHOLE, module, is_ahead)

    def _closure(self, f: types.FunctionType, is_ahead: bool) -> None:
        found = uses_of(f.__code__)
        every = not kinds.EVALUATION.isdisjoint(found.globals)
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
            value = checks.contents(cell)
            reader = "contents({0})" if value is MISSING else "{0}.cell_contents"
            if uses := WHOLE if every else found.cells.get(name):
                self._bind(checks.binding(name, reader, cell, None, value), uses, is_ahead)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if value := getattr(f, name):
                self._bind(
                    checks.binding(f"{f.__name__}.{name}", f"{{0}}.{name}", f, name, value), WHOLE, is_ahead
                )

    def _function(self, f: types.FunctionType, label: str, is_ahead: bool) -> None:
        author = author_of(f.__globals__)
        if package_of(f.__globals__) in kinds.SINKS:
            return
        self.is_partial |= author is Author.INSTALLED
        if author not in _OPENED:  # its globals hold nothing of the user's
            held = [*map(checks.contents, f.__closure__ or ()), f.__defaults__]
            self._hold([*held, os.environ if f.__module__ == "os" else None], label, is_ahead)
        elif is_ahead and author is Author.USER:
            self._code(original_code(f.__code__), f.__globals__, True)
            self._closure(f, True)
        elif id(original_code(f.__code__)) in self._started:
            self._closure(f, is_ahead)
        else:
            self._waiting[id(original_code(f.__code__))].append(f)
        if vars(f):
            self._space(vars(f), label, is_ahead, author is Author.USER)

    # Places.

    def _note(self, place: Hashable, check: Check, *, is_read: bool = True) -> None:
        first = self._first.setdefault(place, check)
        if is_read:
            self._read[place] = first

    def _space(self, entries: Mapping[Any, Any], label: str, is_ahead: bool, is_users: bool) -> None:
        self._spaces.append(_Space(entries, label, is_ahead, is_users, frozenset(entries)))

    def _hold(self, objects: Iterable[object], label: str, is_ahead: bool) -> None:
        self._todo += [(obj, label, is_ahead) for obj in objects if type(obj) not in (float, int, str)]

    def _bind(self, check: Check, uses: Uses, is_ahead: bool) -> None:
        """One binding, and what these uses reach through it."""
        owner, key, value = check.operands
        cls = type(value)
        is_counted = uses == _COUNTS and (cls in (int, float) or value is MISSING)
        is_logged = value is MISSING and uses == _LOGS
        self._note((id(owner), key), check, is_read=not (is_counted or is_logged))
        obj: Any = value
        for keys, end in uses:
            if keys and (cls in _PLAIN_DICTS or (cls is list and keys[0] in range(len(obj)))):
                self._counted[id(obj)].add(keys[0])
                self._entry(
                    obj, keys[0], frozenset([Use(keys[1:], end)]), f"{check.label}[{keys[0]!r}]", is_ahead
                )
                self._hold([getattr(obj, "default_factory", None)], check.label, is_ahead)
            elif not keys and end is End.APPEND and cls in (list, collections.deque):
                self._note((id(obj), list), checks.items(check.label, obj), is_read=False)
            elif keys or end is not End.STORE or cls not in (*_PLAIN_DICTS, list):
                self._todo.append((obj, check.label, is_ahead))

    def _entry(self, entries: Any, key: Any, uses: Uses, label: str, is_ahead: bool) -> None:
        if (mark := (id(entries), key, uses, is_ahead)) not in self._done:
            self._done.add(mark)
            value = entries[key] if type(entries) is list else entries.get(key, MISSING)
            is_there = value is not MISSING and type(entries) is not collections.defaultdict
            reader = "{0}[{1}]" if is_there else "{0}.get({1}, MISSING)"
            self._bind(checks.binding(label, reader, entries, key, value), uses, is_ahead)

    def _attribute(self, obj: object, name: str, label: str, is_ahead: bool) -> None:
        value = getattr(obj, name, MISSING)
        self._bind(
            checks.binding(f"{label}.{name}", "getattr({0}, {1}, MISSING)", obj, name, value), WHOLE, is_ahead
        )

    # Objects that are used as a whole.

    def _visit(self, obj: Any, label: str, is_ahead: bool) -> None:
        cls = type(obj)
        if cls is types.FunctionType:
            self._function(obj, label, is_ahead)
        elif cls in (np.ndarray, np.memmap):
            self._array(obj, label, is_ahead)
        elif cls is memoryview:
            self._array(np.asarray(obj), label, is_ahead)
        elif is_on_device(obj):
            self._bulky.append((obj, label))
        elif cls in (tuple, list, dict):
            if obj is not sys.modules:
                self._container(obj, label, is_ahead)
        elif cls is TracedArray:
            if not has_escaped(obj):
                self._attribute(root_of(obj), VERSION_SLOT, label, is_ahead)
                self._hold([plain_buffer(obj)], label, is_ahead)
        elif issubclass(cls, type | types.ModuleType):
            self._namespace(obj, label, is_ahead)
        elif issubclass(cls, kinds.GENERATORS) or kinds.draws_on_device(cls.__module__):
            self.generators.append((label, obj, kinds.state_of(obj)))
        elif (names := getattr(cls, "_watched", None)) is not None and author_of_class(cls) is Author.OURS:
            later = getattr(cls, "_watched_ahead", ())
            for name in (*names, *later):
                self._attribute(obj, name, label, is_ahead or name in later)
        elif not self._is_inert(cls) and not kinds.is_output(obj):
            self._instance(obj, label, is_ahead)

    @staticmethod
    def _is_inert(cls: type) -> bool:
        module = str(cls.__module__)
        is_engine = module.startswith(_ENGINE) and not module.startswith(_WITH_USERS_DATA)
        return (
            cls is object
            or is_engine
            or package_name(module) in kinds.WITHOUT_STATE
            or cls.__name__ == "_lru_list_elem"
        )

    def _namespace(self, obj: Any, label: str, is_ahead: bool) -> None:
        is_class = isinstance(obj, type)
        name, author = (
            (obj.__module__, author_of_class(obj)) if is_class else (obj.__name__, author_of(vars(obj)))
        )
        self.is_partial |= author is Author.INSTALLED or "random" in name
        if package_name(name) in ("decimal", "_decimal"):
            self.unwatchable = "the context of `decimal`"
        if author in (Author.OURS, Author.LIBRARY) or package_name(name) in kinds.WITHOUT_STATE:
            return
        if is_class and (author is Author.STANDARD or kinds.is_written_in_c(obj)):
            self.is_partial |= package_name(name) in ("datetime", "_io", "pathlib")
            return
        entries = vars(obj)
        self._space(entries, label, is_ahead, author is Author.USER)
        if is_class:
            self._hold([*obj.__mro__[1:-1], type(obj)], label, is_ahead)
        for key, value in list(entries.items()) if author in _OPENED else ():
            # Python calls special methods without naming them. That for annotations closes over the whole class.
            is_special = str(key).startswith("__") and not str(key).startswith("__annotate")
            if is_special and isinstance(value, types.FunctionType | property | classmethod):
                self._entry(
                    entries, key, WHOLE, f"{label}.{key}", is_ahead and key not in ("__eq__", "__repr__")
                )

    def _instance(self, obj: Any, label: str, is_ahead: bool) -> None:
        cls = type(obj)
        base, author = kinds.c_base(cls), author_of_class(cls)
        if package_name(cls.__module__) == "pandas":  # its attributes are full of caches
            return self._bulky.append((obj, label))
        if cls is not base:
            self._todo.append((cls, cls.__name__, is_ahead))
            if author in _OPENED:
                self._note((id(obj), type), Check(label, "type({0}) is {1}", (obj, cls)))
            for owner in cls.__mro__[: cls.__mro__.index(base)] if hasattr(cls, "__slots__") else ():
                for name, member in vars(owner).items():
                    if type(member) is types.MemberDescriptorType:
                        self._attribute(obj, name, label, is_ahead)
        if (cls.__dictoffset__ or base is threading.local) and not issubclass(base, kinds.FROZEN[5:]):
            entries = vars(obj)
            self._note((id(obj), vars), Check(label, "{0}.__dict__ is {1}", (obj, entries)))
            # Code that is not observed may read any attribute of its own objects, or of a tree.
            is_named = all(map(_is_observed, cls.__mro__[: cls.__mro__.index(base)]))
            if is_named:
                self._space(entries, label, is_ahead, True)
                for name in entries.keys() - _only_written(cls) if KINDS[cls] is not None else ():
                    self._entry(entries, name, WHOLE, f"{label}.{name}", is_ahead)
            else:
                self._note((id(entries), len), Check(label, "len({0}) == {1}", (entries, len(entries))))
                for name in list(entries):
                    self._entry(entries, name, WHOLE, f"{label}.{name}", is_ahead)
        self._core(obj, base, label, is_ahead)

    def _core(self, obj: Any, base: type, label: str, is_ahead: bool) -> None:
        """The part of an object that is written in C."""
        if base is np.ndarray:
            self._array(obj, label, is_ahead)
        elif issubclass(base, dict | list | set | collections.deque):
            self._container(obj, label, is_ahead)
        elif base is types.BuiltinFunctionType or base.__name__.endswith(("function_or_method", "fortran")):
            owner = getattr(obj, "__self__", None)
            self._hold([] if isinstance(owner, types.ModuleType) else [owner], label, is_ahead)
            self._reflects |= obj.__name__ in kinds.REFLECTION
            self.is_partial |= not kinds.is_pure(obj) or "random" in str(getattr(obj, "__module__", ""))
            if base is not types.BuiltinFunctionType and not kinds.is_pure(
                obj
            ):  # no event tells of its calls
                self.unwatchable = f"the compiled function `{label}`"
        elif issubclass(base, kinds.FROZEN):
            self._reflects |= base in (operator.attrgetter, operator.methodcaller)
            held = [] if base is np.ufunc and hasattr(np, obj.__name__) else gc.get_referents(obj)
            self._hold(held, label, is_ahead)
            if any(type(item) is types.BuiltinFunctionType and not kinds.is_pure(item) for item in held):
                self.unwatchable = f"the compiled function in `{label}`"
        elif base in (weakref.ProxyType, weakref.CallableProxyType):
            self._hold([obj.__getattribute__.__self__], label, is_ahead)
        elif base is weakref.ref:
            self._bind(
                checks.binding(label, "{1}({0})", obj, base.__call__, base.__call__(obj)), WHOLE, is_ahead
            )
        elif base is contextvars.ContextVar:
            self._bind(
                checks.binding(label, "{0}.get(MISSING)", obj, None, obj.get(MISSING)), WHOLE, is_ahead
            )
        elif base is types.GeneratorType:
            self.suspended[obj.gi_frame], self.is_partial = label, True
        elif base in (itertools.count, itertools.repeat) or isinstance(obj, ctypes.Array):
            reader = bytes if isinstance(obj, ctypes.Array) else repr
            self._note((id(obj), repr), Check(label, "{2}({0}) == {1}", (obj, reader(obj), reader)))
        elif base not in (object, types.SimpleNamespace, threading.local):
            self._note((id(obj), repr), checks.pickled(label, obj))

    def _container(self, obj: Any, label: str, is_ahead: bool) -> None:
        if isinstance(obj, dict):
            base: Any = kinds.c_base(type(obj))
            self._note((id(obj), dict), checks.items(label, base.keys(obj)))
            self._note((id(obj), list), checks.items(label, base.values(obj)))
            self._hold(
                [
                    *base.values(obj),
                    obj.default_factory if isinstance(obj, collections.defaultdict) else None,
                ],
                label,
                is_ahead,
            )
        elif type(obj) is not tuple:
            self._note((id(obj), list), checks.items(label, obj))
        for key in self._counted.get(id(obj), set()).copy():  # as it was before any count
            self._entry(obj, key, WHOLE, label, is_ahead)
        self._hold(obj, label, is_ahead)

    def _array(self, array: Concrete, label: str, is_ahead: bool) -> None:
        if array.dtype.hasobject:
            self._hold(np.asarray(array).flat, label, is_ahead)
        if array.nbytes > _BULKY:
            self._bulky.append((array, label))
        else:
            self._bulk(array, label)

    def _bulk(self, obj: Any, label: str) -> None:
        """What takes long to compare."""
        root = obj
        while isinstance(root, np.ndarray):
            root = root.base
        if isinstance(root, mmap.mmap) and obj.nbytes > _LARGEST_FILE:
            self.unwatchable = f"the memory-mapped file `{label}`"
        elif is_on_device(obj):
            self._arrays.append(obj)
            self._note((id(obj), repr), checks.device_bits(label, obj))
        elif not isinstance(obj, np.ndarray):
            try:
                self._note((id(obj), repr), checks.pickled(label, obj))
            except Exception:
                self.unwatchable = f"`{label}`, a {type(obj).__name__}"
        elif type(root) is not bytes and (id(obj), repr) not in self._first:
            self._arrays.append(obj)
            self._note((id(obj), repr), checks.bits(label, obj))


def _only_written(cls: type) -> set[str]:
    """The attributes that a class's methods count in or append to, and never read."""
    methods = [
        f for f in vars(cls).values() if type(f) is types.FunctionType and not f.__name__.startswith("__")
    ]
    methods += [f for f in [vars(cls).get("__call__")] if type(f) is types.FunctionType]
    found = [item for f in methods for item in uses_of(f.__code__).attributes.items()]
    return {name for name, _ in found} - {
        name for name, uses in found if any(use.end is End.READ for use in uses)
    }


def _is_observed(cls: type) -> bool:
    return author_of_class(cls) in _OPENED or cls.__module__ in ("abc", "argparse", "typing")


def watch_ahead(root: object) -> Watch:
    """The watch on all that the user's code can reach from `root`, whether or not it runs."""
    reach = Reach()
    reach.add([root], ahead=True)
    return reach.watch()

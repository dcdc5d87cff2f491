"""Finding everything that a function reaches by name. No code of the user's runs here.

A path such as `config["rate"]` reaches that item alone. An object that is used as a whole, by being passed
on or given a local name, reaches all its items, and those attributes whose names occur in any reached code.
"""

import functools
import keyword
import random
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Hashable, Iterable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from functrans._src.array.handle import VALUE_SLOT, TracedArray, root_of
from functrans._src.transforms.boundary.transformed import Transformed
from functrans._src.transforms.jit.watch.bytecode import Step, reads_of
from functrans._src.transforms.jit.watch.checks import (
    ATOMS,
    MISSING,
    Check,
    all_items,
    array_contents,
    binding,
    cell_contents,
    members,
)
from functrans._src.tree.kinds import KINDS
from functrans._src.usercode import LIBRARIES, is_installed, package_of

MAX_OBJECTS = 50_000
MAX_ITEMS = 10_000  # that are looked into, of one container
_FEW_ITEMS = 32

_ONLY_WRITE = frozenset(["add", "append", "appendleft", "clear", "extend"])
# With one of these, code can read attributes that it does not name.
_REFLECTION = frozenset(["__dict__", "asdict", "astuple", "attrgetter", "getattr", "vars"])
_CONSTRUCTORS = frozenset(["__init__", "__new__", "__post_init__"])
_NEVER_COMPUTE = frozenset(
    ["__delattr__", "__getstate__", "__hash__", "__repr__", "__setattr__", "__setstate__"]
)


def _attributes(obj: Any) -> Any:
    try:
        return object.__getattribute__(obj, "__dict__")
    except AttributeError:
        return {}


def _classes(obj: Any) -> tuple[type, ...]:
    return obj.__mro__ if isinstance(obj, type) else type(obj).__mro__


def _definitions(obj: Any, name: str) -> list[Any]:
    return [vars(cls)[name] for cls in _classes(obj) if name in vars(cls)]


def _package(obj: Any) -> str:
    return str(getattr(obj, "__module__", "")).partition(".")[0]


def _innermost(f: Any) -> Any:
    for _ in range(100):
        inner = f.func if isinstance(f, functools.partial) else _attributes(f).get("__wrapped__")
        if inner is None:
            break
        f = inner
    return f


class Walk:
    """The checks and random generators that `f` and its static arguments reach. `ignored` places are left out."""

    def __init__(self, f: Any, statics: Iterable[Any], ignored: frozenset[Hashable] = frozenset()) -> None:
        self.checks: dict[Hashable, Check] = {}
        self.generators: list[tuple[str, Any]] = []
        self.names: set[str] = set()
        self._ignored = ignored
        # The package that `f` comes from is the user's own, even if it is installed.
        self._home = {_package(_innermost(f))} - {*LIBRARIES, *sys.stdlib_module_names}
        self._seen: dict[Hashable, Any] = {}
        self._pending: deque[Callable[[], None]] = deque()
        self._objects: list[tuple[Any, str, set[str]]] = []  # used as a whole, with the names followed so far
        self._use(f, "the function")
        for static in statics:
            self._use(static, f"<{type(static).__name__} argument>")
        while self._pending:
            while self._pending:
                self._pending.popleft()()
            for obj, label, followed in self._objects:
                self._follow_names(obj, label, followed)

    def _is_users(self, namespace: Any) -> bool:
        return package_of(namespace) in self._home or not is_installed(namespace)

    def _is_users_class(self, cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        return module is None or self._is_users(vars(module))

    def _add(self, check: Check) -> bool:
        if check.place in self._ignored:
            return False
        self.checks[check.place] = check
        return True

    def _later(self, visit: Callable[..., None], label: str, *objects: Any) -> None:
        key = (visit.__name__, *map(id, objects))
        if key not in self._seen and len(self._seen) < MAX_OBJECTS:
            self._seen[key] = objects
            self._pending.append(functools.partial(visit, *objects, label))

    def _use(self, obj: Any, label: str) -> None:
        if obj is not MISSING and type(obj) not in ATOMS:
            self._later(self._visit, label, obj)

    def _bound(self, reader: str, owner: Any, key: Any, value: Any, label: str) -> Any:
        """Watch one binding, and give its value. Nothing is reached through an ignored one."""
        return value if self._add(binding(reader, owner, key, value, label)) else MISSING

    def _entry(self, mapping: Any, key: Any, label: str) -> Any:
        value = dict.get(mapping, key, MISSING) if isinstance(mapping, dict) else mapping.get(key, MISSING)
        if type(mapping) is dict and value is not MISSING:
            return self._bound("{0}[{1}]", mapping, key, value, label)
        reader = "dict.get({0}, {1}, MISSING)" if isinstance(mapping, dict) else "{0}.get({1}, MISSING)"
        return self._bound(reader, mapping, key, value, label)

    def _follow(self, obj: Any, steps: Iterable[Step], label: str, is_used: bool = True) -> None:
        for step in steps:
            if obj is MISSING or type(obj) in ATOMS:
                return
            if isinstance(step, str):
                obj, label = self._attribute(obj, step, label), f"{label}.{step}"
            elif type(obj) is dict:
                label = f"{label}[{step[0]!r}]"
                obj = self._entry(obj, step[0], label)
            elif type(obj) in (list, tuple) and type(step[0]) is int and -len(obj) <= step[0] < len(obj):
                label = f"{label}[{step[0]}]"
                obj = self._bound("{0}[{1}]", obj, step[0], obj[step[0]], label)
            else:
                is_used = True
                break
        if is_used:
            self._use(obj, label)

    def _attribute(self, obj: Any, name: str, label: str) -> Any:
        """The stored value of an attribute. For one that is computed, this follows the code, and gives MISSING."""
        full, cls = f"{label}.{name}", type(obj)
        if issubclass(cls, ModuleType):
            return self._entry(vars(obj), name, full) if self._is_users(vars(obj)) else MISSING
        if cls in (list, set, deque) and name in _ONLY_WRITE:
            return MISSING
        is_class = issubclass(cls, type)
        if is_class and not self._is_users_class(obj):
            return MISSING
        own = {} if is_class else _attributes(obj)
        definitions = _definitions(obj, name)
        found = definitions[0] if definitions else MISSING
        if type(found) is MemberDescriptorType and not is_class and _package(cls) != "builtins":
            value = getattr(obj, name, MISSING)
            return self._bound("getattr({0}, {1}, MISSING)", obj, name, value, full)
        if name in own and not hasattr(type(found), "__set__"):
            found = own[name]
        elif found is MISSING or hasattr(type(found), "__get__"):
            self._computed(obj, name, found, label)
            return MISSING
        is_plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
        return self._bound(f"{{0}}.{name}" if is_plain else "getattr({0}, {1})", obj, name, found, full)

    def _computed(self, obj: Any, name: str, definition: Any, label: str) -> None:
        """A method, a property, or an attribute that is not there."""
        is_class = isinstance(obj, type)
        if not is_class and type(own := _attributes(obj)) is dict and self._is_users_class(type(obj)):
            self._entry(own, name, f"{label}.{name}")  # it may be set on the instance later
        for cls in filter(self._is_users_class, _classes(obj)):
            if self._entry(vars(cls), name, f"{label}.{name}") is not MISSING:
                break
        self._call(definition, obj, label)

    def _call(self, definition: Any, obj: Any, label: str) -> None:
        """Follow what a class defines, as it runs on `obj`."""
        if isinstance(definition, staticmethod):
            return self._use(definition.__func__, label)
        if isinstance(definition, classmethod):
            definition, obj = definition.__func__, _classes(obj)[0]
        elif isinstance(definition, property):
            definition = definition.fget
        if type(definition) is FunctionType and self._is_users(definition.__globals__):
            return self._later(self._function, label, definition, obj)
        if not isinstance(obj, type) and _attributes(definition):  # a decorated method, or a descriptor
            self._use(definition, label)
            self._wrapped_functions(definition, label)
        self._use(obj, label)

    def _function(self, f: FunctionType, receiver: Any, label: str) -> None:
        code, reads = f.__code__, reads_of(f.__code__)
        self.names |= reads.names
        self._bound("{0}.__code__", f, None, code, f.__name__)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(f, name):
                default = f"<default of {f.__name__}>"
                self._use(self._bound(f"{{0}}.{name}", f, None, defaults, default), default)
        cells = dict(zip(code.co_freevars, f.__closure__ or (), strict=True))
        first = code.co_varnames[0] if code.co_argcount else None
        if first is None or "super" in reads.names:
            self._use(receiver, label)
        for is_global, name, steps, is_used in reads.paths:
            if is_global:
                self._follow(self._entry(f.__globals__, name, name), steps, name, is_used)
            elif name in cells:
                value = cell_contents(cells[name])
                reader = "contents({0})" if value is MISSING else "{0}.cell_contents"
                self._follow(self._bound(reader, cells[name], None, value, name), steps, name, is_used)
            elif name == first:
                self._follow(receiver, steps, name, is_used)
        for name in reads.names & f.__globals__.keys() if "globals" in reads.names else ():
            self._use(self._entry(f.__globals__, name, name), name)
        package = f.__globals__.get("__package__")
        for name in reads.imports:
            for module in (name, name.partition(".")[0], f"{package}.{name}".rstrip(".")):
                self._use(sys.modules.get(module), name)

    def _visit(self, obj: Any, label: str) -> None:
        """An object that is used as a whole."""
        cls = type(obj)
        if issubclass(
            cls, np.random.Generator | np.random.RandomState | np.random.BitGenerator | random.Random
        ):
            self.generators.append((label, obj))
        elif cls is TracedArray:
            root = root_of(obj)
            value = self._bound(f"{{0}}.{VALUE_SLOT}", root, None, getattr(root, VALUE_SLOT), label)
            self._use(value if isinstance(value, np.ndarray) else None, label)
        elif cls is FunctionType and self._is_users(obj.__globals__):
            self._later(self._function, label, obj, MISSING)
            if vars(obj):
                self._objects.append((obj, label, set()))
        elif cls is MethodType:
            self._call(obj.__func__, obj.__self__, label)
            self._use(None if type(obj.__func__) is FunctionType else obj.__func__, label)
        elif issubclass(cls, BuiltinFunctionType):
            self._attribute(obj.__self__, obj.__name__, label)
        elif issubclass(cls, functools.partial):
            self._use(obj.func, label)
            self._use(obj.args, f"{label}.args")
            self._use(obj.keywords, f"{label}.keywords")
        elif issubclass(cls, Transformed):
            self._use(obj.__wrapped__, label)
        elif issubclass(cls, ModuleType | type):
            if self._is_users_class(obj) if issubclass(cls, type) else self._is_users(vars(obj)):
                self._objects.append((obj, label, set()))
        elif not issubclass(cls, ATOMS):
            self._contents(obj, label)
            if not self._is_users_class(cls) and (callable(obj) or _package(cls) == "functrans"):
                self._wrapped_functions(obj, label)
            if _package(cls) not in ("builtins", "functrans", "numpy", "pandas"):
                self._objects.append((obj, label, set()))

    def _contents(self, obj: Any, label: str) -> None:
        if isinstance(obj, np.ndarray):
            self._add(array_contents(obj, label))
            self._use(list(obj.flat[:MAX_ITEMS]) if obj.dtype == object else None, label)
            self._stored(obj, ["_mask"], label)
        elif isinstance(obj, dict | list | tuple | deque | set | frozenset):
            self._items(obj, label)
        elif isinstance(obj, UserDict | UserList | ChainMap):
            self._stored(obj, ["data", "maps"], label)
        elif isinstance(obj, MappingProxyType):
            for key in list(obj)[:MAX_ITEMS]:
                self._use(self._entry(obj, key, f"{label}[{key!r}]"), label)
        elif isinstance(obj, bytearray | memoryview) or _package(type(obj)) == "array":
            self._add(Check((id(obj), "contents"), label, "bytes({0}) == {1}", (obj, bytes(obj))))
        elif any(_package(cls) == "pandas" for cls in type(obj).__mro__):
            # The way from a table to its arrays. Its public interface would cost microseconds for each column.
            names = ["_mgr", "axes", "blocks", "values", "_ndarray", "_data", "_mask", "_pa_array"]
            self._stored(obj, ["_mgr"] if "_mgr" in _attributes(obj) else names, label)
        elif type(obj).__module__.startswith("scipy.sparse"):
            self._stored(obj, ["data", "indices", "indptr", "coords"], label)
        elif _package(type(obj)) == "numpy":  # its polynomials
            self._stored(obj, ["coef", "coeffs", "domain", "window"], label)

    def _stored(self, obj: Any, names: list[str], label: str) -> None:
        """Attributes in which a library's container keeps its data."""
        for name in names:
            kinds = [type(definition).__name__ for definition in _definitions(obj, name)]
            if name in _attributes(obj) or kinds[:1] in (["getset_descriptor"], ["member_descriptor"]):
                self._use(self._bound(f"{{0}}.{name}", obj, name, getattr(obj, name), label), label)

    def _items(self, container: Any, label: str) -> None:
        is_dict, is_fixed = isinstance(container, dict), isinstance(container, tuple | frozenset)
        if not is_fixed and not self._add(members(container, label)) and not is_dict:
            return
        items = dict.values(container) if is_dict else container
        pairs = list(dict.items(container) if is_dict else enumerate(container))
        if not is_fixed and not isinstance(container, set):
            if len(pairs) > _FEW_ITEMS:
                self._add(all_items(items, container, label))
            elif is_dict:
                pairs = [(key, self._entry(container, key, f"{label}[{key!r}]")) for key, _ in pairs]
            else:
                pairs = [(i, self._bound("{0}[{1}]", container, i, x, f"{label}[{i}]")) for i, x in pairs]
        pairs = [pair for pair in pairs if type(pair[1]) not in ATOMS]
        for key, item in pairs[:: len(pairs) // (MAX_ITEMS + 1) + 1]:
            self._use(item, f"{label}[{key!r}]")

    def _wrapped_functions(self, wrapper: Any, label: str) -> None:
        """Inside a library's function or object, only the functions that it was given."""
        held = [] if isinstance(wrapper, Transformed) else [*_attributes(wrapper).values()]
        if type(wrapper) is FunctionType:
            held += map(cell_contents, wrapper.__closure__ or ())
        for item in held:
            if callable(item) or _package(type(item)) == "functrans":
                self._use(item, label)

    def _follow_names(self, obj: Any, label: str, followed: set[str]) -> None:
        own = set(vars(obj) if isinstance(obj, ModuleType) else _attributes(obj))
        classes = [] if isinstance(obj, ModuleType) else list(filter(self._is_users_class, _classes(obj)))
        defined = {name for cls in classes for name in vars(cls)}
        wanted = (own | defined) & self.names
        # Python calls special methods without naming them. An instance has been constructed already.
        unnamed = defined - _NEVER_COMPUTE - (frozenset() if isinstance(obj, type) else _CONSTRUCTORS)
        wanted |= {name for name in unnamed if name.startswith("__") and callable(_definitions(obj, name)[0])}
        if KINDS[type(obj)] is not None or self.names & _REFLECTION:
            wanted |= {name for name in own | defined if isinstance(name, str) and not name.startswith("__")}
        for name in wanted - followed:
            followed.add(name)
            self._follow(obj, [name], label)
            for overridden in _definitions(obj, name)[1:] if "super" in self.names else ():
                self._call(overridden, obj, label)

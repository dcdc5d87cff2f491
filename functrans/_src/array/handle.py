"""The user's array: a mutable handle on an immutable value.

A write rebinds the root handle to a new value. A view holds its parent and the step from there; it is
read when it is used, and again after its root has changed. `functions/methods.py` lists the operators
and methods. Only this package touches the slots: other code asks the functions here.
"""

import operator
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.apparent_class import apparent_class
from functrans._src.array.views import (
    MOVES,
    Computed,
    Part,
    Reshaped,
    Sliced,
    Step,
    Strided,
    Transposed,
    Update,
    ViewPath,
    is_identity,
    merged,
    shortened,
    starts_of,
    strides_after,
)
from functrans._src.core import Interpreter, Tracer, Value, bind, current_staging, inside_transform, type_of
from functrans._src.core.device import is_on_device
from functrans._src.core.interpreter import running
from functrans._src.interpreters import overwrite
from functrans._src.ir import ArrayType, Concrete, DType, Shape
from functrans._src.ir.types import MAX_DIMENSIONS, contiguous_strides, dimensions_error
from functrans._src.primitives.indexing.slicing import window_shape
from functrans._src.primitives.pointwise import WEAK_KINDS
from functrans._src.usercode import user_line
from functrans.errors import FunctransValueError, UnsupportedError

# Anything that NumPy takes as an array, or a TracedArray. Composed functions treat them all alike.
Array: TypeAlias = Any
# The slot of a root's number of writes, for generated code that watches it.
VERSION_SLOT = "_version"
# Each use of a view follows its steps, so a longer run of moves is replaced by a short one.
_MAX_MOVES = 8


class TracedArray:
    """Stands in for a NumPy array or scalar inside a transform."""

    __slots__ = (
        "__weakref__",
        "_doubt",  # None in a root that NumPy would surely lay out in C order; see `layout`
        "_exclusive",  # nothing else holds the value's buffer, so a write may reuse it
        "_parent",
        "_root",  # None in a root itself, which would otherwise be a cycle
        "_scalar",  # it behaves as a NumPy scalar: it cannot be written to, and has no views
        "_scope",  # the staging that it was made under
        "_step",
        "_type",
        "_value",
        "_version",  # a root's number of writes; in a view, the number at which `_value` was read
        "_weak",  # it stands for a Python number
    )
    __array_priority__ = 1000
    __pandas_priority__ = 5000
    __class__ = property(apparent_class)

    _parent: "TracedArray"
    _step: Any  # a Step

    def __init__(
        self, value: Value, scalar: bool = False, weak: bool = False, exclusive: bool = False
    ) -> None:
        self._value = value
        if isinstance(value, Tracer):
            self._type: ArrayType = value.type
            if len(value.type[0]) > MAX_DIMENSIONS:
                raise dimensions_error(value.ndim)
        else:
            self._type = type_of(value)
        self._root: TracedArray | None = None
        self._version = 0
        self._doubt: dict[int, weakref.ref[TracedArray]] | None = None
        self._scalar = scalar
        self._weak = weak
        self._exclusive = exclusive
        self._scope = (inner := running()) and inner.staging

    # These are read all the time, and `attrgetter` spares a Python call.
    shape: Shape = property(operator.attrgetter("_type.shape"))  # type: ignore[assignment]
    dtype: DType = property(operator.attrgetter("_type.dtype"))  # type: ignore[assignment]

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def size(self) -> int:
        return self._type.size

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Composite:
    """An object of ours, such as a sparse matrix, that is traced if one of its `parts` is."""

    def parts(self) -> list[Array]:
        raise NotImplementedError


def wrap(value: Value, *, weak: bool = False) -> Array:
    """A computed value for the user. Like NumPy's results, one without axes is a scalar."""
    if isinstance(value, Tracer):
        return TracedArray(value, not value.type.shape, weak)
    if not value.ndim:
        return value.item() if weak else value[()]
    return new_array(value)


def new_array(value: Value) -> Array:
    """An array that can be written to, even without axes, and that shares nothing with a plain `value`."""
    if isinstance(value, Tracer):
        return TracedArray(value)
    if not inside_transform():
        return np.array(value, order="C")
    if isinstance(value, np.generic) or isinstance(value.base, bytes):  # immutable, as from `ops.full`
        return TracedArray(value)
    return TracedArray(value.copy(), exclusive=True)


def make_view(parent: TracedArray, step: Step, type: ArrayType) -> TracedArray:
    if parent._scalar:
        return TracedArray(step.read(parent._value))
    if len(type.shape) > MAX_DIMENSIONS and holds_tracer(parent):
        raise dimensions_error(type.ndim)
    if parent._root is not None and (shorter := _by_shorter_way(parent, step, type)) is not None:
        return shorter
    return _new_view(parent, step, type)


def _by_shorter_way(parent: TracedArray, step: Step, type: ArrayType) -> TracedArray | None:
    """The view of a view, if there is a better way to it than one more step."""
    before, last = parent._parent, parent._step
    if not isinstance(step, MOVES):
        # A view in another dtype, and then one in the first, make a reshape.
        other = before if isinstance(last, Reshaped) else parent
        is_return = other._root is not None and other._parent.dtype == type.dtype != other.dtype
        is_pair = is_return and other._step.__class__ is step.__class__
        return make_view(other._parent, Reshaped(type.shape), type) if is_pair else None
    if (both := merged(last, step)) is not None:
        return make_view(before, both, type)
    if is_identity(step, parent.shape):
        return _new_view(before, last, type)
    if isinstance(last, Part):
        # Taking the part last lets a write to it touch only the entries that it changes.
        return _new_view(make_view(before, step, ArrayType(type.shape, before.dtype)), last, type)
    if isinstance(step, Sliced) and isinstance(last, Transposed):
        # Slicing first lets a write reach the root in the root's own layout, and merges with other slices.
        step, after = last.sliced_first(step)
        sliced = ArrayType(window_shape(before.shape, step.where.window), type.dtype)
        return make_view(make_view(before, step, sliced), after, type)
    if before._root is None:
        return None
    moves: list[Step] = [step]
    base = parent
    while base._root is not None and isinstance(base._step, MOVES):
        moves.append(base._step)
        base = base._parent
    if len(moves) <= _MAX_MOVES and not isinstance(last, Strided):
        return None
    if (path := shortened(base._type, moves[::-1])) is None:
        return None
    for move, moved in path:
        base = _new_view(base, move, moved)
    return base


def _new_view(parent: TracedArray, step: Step, type: ArrayType) -> TracedArray:
    view = TracedArray.__new__(TracedArray)
    view._parent, view._step, view._type = parent, step, type
    view._root = root_of(parent)
    view._version = -1  # it has no value until it is read
    view._scalar = view._weak = view._exclusive = False
    view._scope = current_staging()
    return view


def root_of(array: TracedArray) -> TracedArray:
    return array if array._root is None else array._root


def base_of(array: TracedArray) -> TracedArray | None:
    """A view's root, and None for a root itself, like `ndarray.base`."""
    return array._root


def array_type(array: TracedArray) -> ArrayType:
    return array._type


def is_scalar(x: object) -> bool:
    """Whether a number or array, traced or not, is a scalar: one that cannot be written to, and has no views."""
    return x._scalar if type(x) is TracedArray else not (isinstance(x, np.ndarray) or is_on_device(x))


def is_weak(x: object) -> bool:
    """Whether it is a Python number or stands for one, and so takes its precision from other operands."""
    return type(x) in WEAK_KINDS or (type(x) is TracedArray and x._weak)


def is_written(array: TracedArray) -> bool:
    return root_of(array)._version > 0


def steps_to(array: TracedArray) -> list[Step]:
    """The steps from its root to a view."""
    steps = []
    while array._root is not None:
        steps.append(array._step)
        array = array._parent
    return steps[::-1]


def path_to(array: TracedArray) -> ViewPath | None:
    """None if it holds traced positions, which do not last."""
    path: ViewPath = []
    while array._root is not None:
        path.append((array._step, array._type))
        array = array._parent
    return None if any(_has_traced_start(step) for step, _ in path) else path[::-1]


def replay(path: ViewPath, array: TracedArray) -> TracedArray:
    for step, type in path:
        array = make_view(array, step, type)
    return array


def _has_traced_start(step: Step) -> bool:
    return any(isinstance(i, Tracer) for i in starts_of(step))


def holds_tracer(array: TracedArray) -> bool:
    """Whether it depends on a traced value. If not, it converts to a plain array."""
    if isinstance(value := root_of(array)._value, Tracer) and value.untraced() is None:
        return True
    return any(map(_has_traced_start, steps_to(array)))


def has_escaped(array: TracedArray) -> bool:
    """Whether the transform that made it has returned, so that using it raises."""
    value = root_of(array)._value
    is_over = isinstance(value, Tracer) and not value.interpreter.alive
    return is_over and (type(value) is _Undecided or holds_tracer(array))


def plain_buffer(array: TracedArray) -> Concrete | None:
    """The array behind a handle that holds no tracer."""
    return value if isinstance(value := root_of(array)._value, np.ndarray) else None


def strides_of(array: TracedArray) -> Shape | None:
    """Its strides in entries, with every root in C order. None for a read-only view."""
    return None if _is_computed(array) else strides_after(root_of(array)._type, steps_to(array))


def is_contiguous(a: TracedArray) -> bool:
    """Whether NumPy would find it C-contiguous."""
    strides = strides_of(a)
    pairs = zip(a.shape, strides or (), contiguous_strides(a.shape), strict=False)
    return strides is not None and (
        not a.size or all(size == 1 or own == dense for size, own, dense in pairs)
    )


def _is_computed(array: TracedArray) -> bool:
    while array._root is not None and type(array._step) is not Computed:
        array = array._parent
    return array._root is not None


def is_writable(array: TracedArray) -> bool:
    return not array._scalar and not _is_computed(array)


def may_be_permuted(array: TracedArray) -> bool:
    """Whether a step to this view may have changed the order of the axes. A long chain is not followed."""
    for _ in range(4 * _MAX_MOVES):
        if array._root is None or type(array._step) in (Transposed, Strided):
            return array._root is not None
        array = array._parent
    return True


def read(array: TracedArray) -> Value:
    """The current value. A plain one may change later, like any array of the user's."""
    root = array._root
    if root is None:
        if array._exclusive and isinstance(array._value, Tracer):
            array._exclusive = False
        return array._value
    if array._version == root._version:
        return array._value
    return _read_view(array, root)


def replace_tracer(array: TracedArray, equal: Callable[[Tracer], Value]) -> None:
    """Give a root another value with the same entries, without a write. One that owns its buffer keeps it."""
    if array._root is None and not array._exclusive and isinstance(value := array._value, Tracer):
        owner = value.interpreter
        if owner.alive and owner.staging is array._scope:
            array._value = equal(value)


def _may_borrow(root: TracedArray) -> bool:
    """Whether it has a traced buffer that stays exclusive if nothing keeps what is read from it."""
    return root._exclusive and isinstance(root._value, Tracer) and current_staging() is root._scope


def _follow(view: TracedArray, value: Value) -> Value:
    """What the view shows of this value of its root."""
    for step in steps_to(view):
        value = step.read(value)
    return value


def _read_view(view: TracedArray, root: TracedArray) -> Value:
    staging = current_staging()
    if _may_borrow(root) and view.size < root.size:
        # A copy of the part keeps the buffer exclusive, so that a loop of reads and writes stays linear.
        return ops.copy(_follow(view, root._value))
    stale = []
    while view._root is not None and view._version != root._version:
        stale.append(view)
        view = view._parent
    value = read(view)
    for view in reversed(stale):
        value = view._step.read(value)
        # What is read inside a later staging ends with it. A plain root may be written behind our back.
        if staging is view._scope and isinstance(root._value, Tracer):
            view._value, view._version = value, root._version
    return value


def read_entries(array: TracedArray) -> Value:
    """The value, for a `gather` alone. That copies and keeps nothing, so the buffer stays exclusive."""
    root = root_of(array)
    return _follow(array, root._value) if _may_borrow(root) else read(array)


class _Loan:
    """The base of the NumPy arrays that show a handle's buffer, so it lives exactly as long as they do."""

    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer
        self.__array_interface__ = buffer.__array_interface__


_LOANS: weakref.WeakValueDictionary[int, _Loan] = weakref.WeakValueDictionary()  # by the buffer's id


def export(array: TracedArray) -> Any:
    """A handle that holds no tracer as a NumPy array, which shares its memory as NumPy's would."""
    root = root_of(array)
    if isinstance(root._value, Tracer):
        root._value, root._exclusive = root._value.peek(), False
        root._version += 1  # its views read it again
    if root._scalar:
        return np.asarray(root._value)
    if not (root._exclusive and np.asarray(root._value).flags.c_contiguous):
        root._value, root._exclusive = np.array(root._value, order="C"), True
    loan = _LOANS.get(id(root._value)) or _LOANS.setdefault(id(root._value), _Loan(root._value))
    return np.asarray(_follow(array, np.asarray(loan)))


def write(array: TracedArray, change: Value | Update) -> None:
    """Give `array` a new value of its own type, or apply an Update to it. Its root and all views follow."""
    root, steps = root_of(array), steps_to(array)
    _check_writable(array, root)
    values, reusable = [root._value], [root._exclusive]
    for step in steps if isinstance(change, Update) else steps[:-1]:
        values.append(step.read(values[-1]))
        is_whole = (
            step.where.is_whole if isinstance(step, Sliced) else isinstance(step, Reshaped | Transposed)
        )
        reusable.append(reusable[-1] and is_whole)

    exclusive = False
    if isinstance(change, Update):
        change, exclusive = _apply(change, values.pop(), reusable.pop()), True
    for step in reversed(steps):
        parent, may_reuse = values.pop(), reusable.pop()
        change = step.write(parent, change)
        if isinstance(change, Update):
            change, exclusive = _apply(change, parent, may_reuse), True

    if not isinstance(change, Tracer):
        if root._exclusive and isinstance(root._value, np.ndarray):
            root._value[...] = change  # an exported array must see this; NumPy skips a copy onto itself
            change = root._value
        elif not exclusive:
            change = np.array(change, order="C")
        exclusive = True
    elif root._exclusive and not isinstance(root._value, Tracer) and id(root._value) in _LOANS:
        raise FunctransValueError(
            f"A traced value is written into an array that a plain NumPy array still shows (at {user_line()}), "
            "and the plain one cannot follow.\nMake that one with np.array, which copies, in place of np.asarray; "
            "or use `import functrans.numpy as np`."
        )
    root._value, root._exclusive = change, exclusive and isinstance(change, np.ndarray | Tracer)
    root._version += 1
    for twin in [ref() for ref in root._doubt.values()] if root._doubt else ():
        if twin is not None and twin is not root:
            twin._value, twin._exclusive = _Undecided(twin._type), False
            twin._version += 1


class _Undecided(Tracer):
    """The value of an array that may or may not show one that has been written to. Any use raises."""

    def __init__(self, type: ArrayType) -> None:
        self.interpreter, self.type, self._line = Interpreter("write"), type, user_line()

    def untraced(self) -> NoReturn:
        raise UnsupportedError(
            f"Whether the write at {self._line} reaches this array (at {user_line()}) depends on an order in "
            "memory that traced arrays do not follow: a reshape between the two may or may not be a copy.\n"
            "Call `.copy()` before the reshape to make it a view, or after it to make it a copy."
        )

    peek = untraced


def _apply(update: Update, value: Value, may_reuse: bool) -> Value:
    args = (value, *update.operands)
    # A plain buffer may have been exported, so it must not become part of a traced value.
    if may_reuse and (isinstance(value, Tracer) or not any(isinstance(x, Tracer) for x in args)):
        return overwrite(update.primitive, args, update.params)
    return bind(update.primitive, args, update.params)


def _check_writable(array: TracedArray, root: TracedArray) -> None:
    if not is_writable(array):
        what = "a scalar" if array._scalar else "a read-only view"
        raise FunctransValueError(
            f"The assignment's destination is {what} (at {user_line()}).\nWrite to a copy: `np.copy(x)`."
        )
    staging = current_staging()
    if staging is not None and staging is not root._scope:
        raise FunctransValueError(
            f"The body of {staging.name} writes to a traced array from outside it (at {user_line()}).\n"
            "Pass the array in as an argument, and return the new value."
        )

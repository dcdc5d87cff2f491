"""Compiled products on one batch. Linearizing the field does the work that no vector affects, once."""

import math
import threading
import uuid
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from functrans import jit, jvp, linearize, trace, tree, vmap
from functrans.curvature._fields import FIELDS, Function
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._vectors import Array
from functrans.data._batch import size_in_bytes
from functrans.data._worker import Recent
from functrans.errors import FunctransValueError

# From this many vectors on, linearizing a batch only for them is faster than a whole product for each.
_WORTH_LINEARIZING = 4
# Vectors go through `vmap` in blocks of one width, since each width is compiled anew.
_BLOCK = 16


class Linearized(NamedTuple):
    push: Function
    signature: Hashable  # of its batch
    size: int  # the bytes that it holds
    # Whether most of the work is to read a large batch, as in a linear model, so that vectors should share
    # one reading. Elsewhere a block is no faster than a loop, and needs more memory.
    likes_blocks: bool

    def multiply(self, rows: Array) -> Array:
        products = np.empty_like(rows)
        blocked = len(rows) - len(rows) % _BLOCK if self.likes_blocks else 0
        for start in range(0, blocked, _BLOCK):
            products[start : start + _BLOCK] = vmap(self.push)(rows[start : start + _BLOCK])
        for i in range(blocked, len(rows)):
            products[i] = self.push(rows[i])
        return products


class Point:
    """Flat parameters, and the batches' linearizations there if they all fit in `room` bytes.

    Keeping all or none means that one product never mixes two states of what the loss captures.
    """

    def __init__(self, params: Array, room: int, token: str | None = None) -> None:
        self.params, self.room, self.token = params, room, token or uuid.uuid4().hex
        self.kept: dict[Hashable, Linearized] = {}
        self._used = 0

    def keep(self, key: Hashable, linearized: Linearized) -> None:
        self.kept[key] = linearized
        self._used += linearized.size
        if self._used > self.room:
            self.give_up()

    def give_up(self) -> None:
        self.room = 0
        self.kept.clear()

    def __reduce__(self) -> tuple[object, ...]:
        return _Visitor, (self.params, self.room, self.token)


# In a worker: the last points that it was sent, whose linearizations later products use.
_POINTS: Recent[Point] = Recent(2)


class _Visitor(NamedTuple):
    """A pickled Point. Only the process that computes with it turns it into one, not a scheduler on the way."""

    params: Array
    room: int
    token: str


class BatchJob:
    """The job that multiplies vectors on one batch. It pickles without its compiled code."""

    _watched = ("functions",)

    def __init__(self, kind: str, functions: tuple[Function, ...], layout: TreeLayout) -> None:
        self.kind, self.functions, self.layout = kind, functions, layout
        self.name, field = FIELDS[kind]

        def flat_field(params: Tree, batch: Tree) -> Tree:
            value = field(*functions, tree.unflatten(layout.structure, layout.split(params)), batch)
            return tree.ravel(value)[0].astype(layout.dtype)

        def product(params: Tree, v: Tree, batch: Tree) -> Tree:
            return jvp(lambda params: flat_field(params, batch), (params,), (v,))[1]

        flat_field.__name__ = product.__name__ = self.name
        self._field, self._product = jit(flat_field), jit(product)
        self._sizes: dict[Hashable, int] = {}
        self._compiled: set[Hashable] = set()
        self._compiling = threading.RLock()

    def __reduce__(self) -> tuple[object, ...]:
        return BatchJob, (self.kind, self.functions, self.layout)

    def __call__(
        self, argument: tuple[Point | _Visitor, Array], batch: Tree, index: int | None, key: Hashable | None
    ) -> Array:
        """The products of a Point and some rows. With a `key`, the batch's linearization may be kept."""
        given, rows = argument
        point = _POINTS.get(given.token, lambda: Point(*given)) if isinstance(given, _Visitor) else given
        linearized = point.kept.get(key)
        keeps = key is not None and point.room > 0
        is_linear = linearized is not None or keeps or len(rows) >= _WORTH_LINEARIZING
        signature = _signature(batch) if linearized is None else linearized.signature
        with self._first_alone((signature, is_linear, len(rows) >= _BLOCK)):
            if linearized is None and is_linear:
                linearized = self.linearize(point.params, batch)
                if keeps:
                    point.keep(key, linearized)
            if linearized is None:
                products = np.stack([self._product(point.params, row, batch) for row in rows])
            else:
                products = linearized.multiply(rows)
        if not np.isfinite(products).all():
            raise not_finite(self.name, "" if index is None else f" on batch {index} (counting from 0)")
        return products

    def linearize(self, params: Array, batch: Tree) -> Linearized:
        push = linearize(lambda params: self._field(params, batch), params)[1]
        signature, data = _signature(batch), size_in_bytes(batch)
        if signature not in self._sizes:
            self._sizes[signature] = _constant_bytes(push, params)
        size = self._sizes[signature]
        return Linearized(push, signature, size + params.nbytes, data >= 2**18 and size <= 1.25 * data)

    @contextmanager
    def _first_alone(self, kind: Hashable) -> Iterator[None]:
        """Make other threads wait for the first product of a kind, so that they do not compile it too."""
        if kind not in self._compiled:
            with self._compiling:
                if kind not in self._compiled:
                    yield
                    self._compiled.add(kind)
                    return
        yield


def _signature(batch: Tree) -> Hashable:
    return tuple([(leaf.shape, leaf.dtype) for leaf in tree.leaves(batch) if isinstance(leaf, np.ndarray)])


def _constant_bytes(push: Function, v: Array) -> int:
    """What a pushforward holds: the operands in its Program that no equation computes."""
    equations = trace(push)(v).equations
    computed = {id(output) for equation in equations for output in equation.outputs}
    types = {id(x): x.type for equation in equations for x in equation.inputs if id(x) not in computed}
    return sum(math.prod(t.shape) * t.dtype.itemsize for t in types.values())


def not_finite(name: str, where: str) -> FunctransValueError:
    return FunctransValueError(
        f"The {name} product is not finite{where}.\n"
        "Look for a NaN or an infinity in the data, and for an overflow in the loss; debug_nans finds the line."
    )

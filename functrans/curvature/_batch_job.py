"""Compiled products on one batch. Linearizing the field does the work that no vector affects, once."""

import functools
import itertools
import math
import threading
import uuid
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from functrans import jit, jvp, linearize, tree, vmap
from functrans._src.array.promotion import is_traced
from functrans._src.core.constants import snapshot
from functrans._src.core.device import is_on_device
from functrans._src.ir import Program, programs_in
from functrans._src.primitives.contraction import contract_p
from functrans._src.rewrites import linearize_program
from functrans._src.rewrites.masks import Mask, omit, pick
from functrans._src.transforms.boundary.transformed import name_of
from functrans._src.transforms.jit.jitted import program_of
from functrans._src.usercode import user_line
from functrans.curvature._fields import NAMES, Function, field
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._vectors import Array, is_finite, library
from functrans.data._batch import size_in_bytes, uploaded
from functrans.data._worker import Recent, dropped, report_when_dropped
from functrans.errors import ConcretizationError, FunctransValueError

# From this many vectors on, linearizing a batch only for them is faster than a whole product for each.
_WORTH_LINEARIZING = 4
# Vectors go through `vmap` in blocks of one width, since each width is compiled anew.
_BLOCK = 16
# From this many parameters on, machine code gains less than it takes to compile, and holds more memory.
_LARGE = 2**22
# A linearization pays if it is small, or saves this many multiplications for each byte that it holds.
_TRIFLING_BYTES, _WORK_PER_BYTE = 2**25, 3
# A job remembers a few numbers for each of so many shapes of batch.
_MOST_SHAPES = 1024


class Cost(NamedTuple):
    """Of a batch's linearization."""

    size: int  # the bytes that it holds
    pays: bool  # whether it saves enough arithmetic to be worth those


class Linearized(NamedTuple):
    push: Function
    signature: Hashable  # of its batch
    size: int
    # Whether most of the work is to read a large batch, as in a linear model, so that vectors should share
    # one reading. Elsewhere a block is no faster than a loop, and needs more memory.
    likes_blocks: bool


class Point:
    """Flat parameters, and the batches' linearizations there if they all fit in `room` bytes.

    Keeping all or none means that one product never mixes two states of what the loss captures.
    """

    def __init__(self, params: Array, room: int, token: str | None = None) -> None:
        self.params = params if is_on_device(params) else snapshot(params)
        self.room, self.token = room, token or uuid.uuid4().hex
        self.kept: dict[Hashable, Linearized] = {}
        self.used, self._was_sent = 0, False

    def keep(self, key: Hashable, linearized: Linearized) -> None:
        self.kept[key] = linearized
        self.used += linearized.size
        if self.used > self.room:
            self.give_up()

    def give_up(self) -> None:
        self.room = self.used = 0
        self.kept.clear()

    def __reduce__(self) -> tuple[object, ...]:
        if not self._was_sent:
            self._was_sent = True
            report_when_dropped(self, self.token)
        return _Visitor, (self.params, self.room, self.token, dropped())


# In a worker: the last points that it was sent, whose linearizations later products use.
_POINTS: Recent[Point] = Recent(2)


class _Visitor(NamedTuple):
    """A pickled Point. Only the process that computes with it turns it into one, not a scheduler on the way."""

    params: Array
    room: int
    token: str
    obsolete: Sequence[str] = ()  # the tokens of points that its sender has dropped

    def point(self) -> Point:
        _POINTS.forget(self.obsolete)
        return _POINTS.get(self.token, lambda: Point(self.params, self.room, self.token))


class BatchJob:
    """The job that multiplies vectors on one batch. It pickles without its compiled code.

    The matrix is that in the `varied` leaves. With `is_thrifty`, it linearizes only where that pays. On a GPU
    it never does, since only `jit` takes CuPy arrays.
    """

    _watched = ("functions",)

    def __init__(
        self,
        kind: str,
        functions: tuple[Function, ...],
        layout: TreeLayout,
        varied: Mask = (),
        is_thrifty: bool = True,
        backend: str = "auto",
    ) -> None:
        self.backend, self.is_on_device = backend, backend == "cuda"
        self.kind, self.functions, self.layout, self.is_thrifty = kind, functions, layout, is_thrifty
        self.name, self.varied = NAMES[kind], varied or (True,) * len(layout.shapes)
        self.vectors = layout.block(list(map(np.asarray, self.varied)))
        # A small model's leaves are cut and joined in machine code. A large one's are views, and its time goes to BLAS.
        is_large, vectors, mask = layout.size > _LARGE and not self.is_on_device, self.vectors, self.varied

        def flat_varied(params: Array) -> Array:
            return params if all(mask) else vectors.joined(pick(layout.split(params), mask))

        self._open: Function = vectors.split if is_large else _same
        self._open_fixed: Function = (lambda params: omit(layout.split(params), mask)) if is_large else _same
        self._open_varied: Function = (
            (lambda params: pick(layout.split(params), mask)) if is_large else flat_varied
        )

        def of_leaves(x: Tree, fixed: Tree, batch: Tree) -> Tree:
            rest = fixed if is_large else omit(layout.split(fixed), mask)
            value = field(
                kind, functions, rebuilder(layout, mask, rest), x if is_large else vectors.split(x), batch
            )
            return value if is_large else vectors.joined(value)

        def product(x: Tree, fixed: Tree, v: Tree, batch: Tree) -> Tree:
            return jvp(lambda x: of_leaves(x, fixed, batch), (x,), (v,))[1]

        of_leaves.__name__ = product.__name__ = name_of(functions[0])
        self._field, self._product = (
            jit(f, backend="numpy" if is_large and backend == "auto" else backend)
            for f in (of_leaves, product)
        )
        self._costs: dict[Hashable, Cost] = {}
        self._compiled: set[Hashable] = set()
        self._compiling = threading.RLock()

    def __reduce__(self) -> tuple[object, ...]:
        return BatchJob, (self.kind, self.functions, self.layout, self.varied, self.is_thrifty, self.backend)

    def __call__(
        self, argument: tuple[Point | _Visitor, Array], batch: Tree, index: int | None, key: Hashable | None
    ) -> Array:
        """The products of a Point and some rows. With a `key`, the batch's linearization may be kept."""
        given, rows = argument
        point = given.point() if isinstance(given, _Visitor) else given
        linearized = point.kept.get(key)
        keeps = key is not None and point.room > 0
        is_linear = linearized is not None or keeps or len(rows) >= _WORTH_LINEARIZING
        if self.is_on_device:
            batch, is_linear = uploaded(batch), False
        signature = _signature(batch) if linearized is None else linearized.signature
        with self._first_alone((signature, is_linear, len(rows) >= _BLOCK)):
            if linearized is None and is_linear and self.cost(point.params, batch).pays:
                linearized = self.linearize(point.params, batch)
                if keeps:
                    point.keep(key, linearized)
                    _POINTS.resize(point.token, point.params.nbytes + point.used)
            elif linearized is None and keeps:
                point.give_up()
            products = self._products(point.params, rows, batch, linearized)
        if not is_finite(products):
            raise not_finite(self.name, "" if index is None else f" on batch {index} (counting from 0)")
        return products

    def _products(self, params: Array, rows: Array, batch: Tree, linearized: Linearized | None) -> Array:
        products: Array = library(rows).empty(rows.shape, self.vectors.dtype)
        blocked = 0
        if linearized is None:
            push = functools.partial(
                self._product, self._open_varied(params), self._open_fixed(params), batch=batch
            )
        else:
            push = functools.partial(linearized.push)
            blocked = len(rows) - len(rows) % _BLOCK if linearized.likes_blocks and self._open is _same else 0
        for start in range(0, blocked, _BLOCK):
            products[start : start + _BLOCK] = _plain(vmap(push)(rows[start : start + _BLOCK]))
        for row, out in zip(rows[blocked:], products[blocked:], strict=True):
            parts = _plain(push(self._open(row)))
            np.concatenate(
                [np.ravel(part) for part in (parts if isinstance(parts, list) else [parts])], out=out
            )
        return products

    def cost(self, params: Array, batch: Tree) -> Cost:
        """From the Program alone, before any memory is spent."""
        if (cost := self._costs.get(signature := _signature(batch))) is None:
            x = self._open_varied(params)
            program = program_of(self._field, x, self._open_fixed(params), batch)
            size, work = (0, 0) if program is None else _linearization(program, len(tree.leaves(x)))
            pays = not self.is_thrifty or size <= _TRIFLING_BYTES or work >= _WORK_PER_BYTE * size
            if len(self._costs) >= _MOST_SHAPES:
                self._costs.clear()
            cost = self._costs[signature] = Cost(size + size_in_bytes(batch), pays)
        return cost

    def linearize(self, params: Array, batch: Tree) -> Linearized:
        size, data = self.cost(params, batch).size, size_in_bytes(batch)
        push = linearize(
            lambda x: self._field(x, self._open_fixed(params), batch), self._open_varied(params)
        )[1]
        return Linearized(push, _signature(batch), size, data >= 2**18 and size <= 1.25 * data)

    @contextmanager
    def _first_alone(self, kind: Hashable) -> Iterator[None]:
        """Make other threads wait for the first product of a kind, so that they do not compile it too."""
        if kind not in self._compiled:
            with self._compiling:
                if kind not in self._compiled:
                    yield
                    if len(self._compiled) >= _MOST_SHAPES:
                        self._compiled.clear()
                    self._compiled.add(kind)
                    return
        yield


def _signature(batch: Tree) -> Hashable:
    return tuple([(leaf.shape, leaf.dtype) for leaf in tree.leaves(batch) if isinstance(leaf, np.ndarray)])


def _plain(product: Tree) -> Tree:
    if is_traced(product):
        raise ConcretizationError(
            f"The loss of a curvature operator closes over a traced value (at {user_line()}).\n"
            "Put it in params, and take `H.block` of the other leaves. Or use stop_gradient."
        )
    return product


def _same(x: Tree) -> Tree:
    return x


def rebuilder(layout: TreeLayout, varied: Mask, fixed: list[Tree]) -> Function:
    """The function from the varied leaves to the parameters."""

    def rebuild(leaves: list[Tree]) -> Tree:
        parts = iter(fixed), iter(leaves)
        return layout.params([next(parts[flag]) for flag in varied])

    return rebuild


def _work(program: Program) -> int:
    """The multiplications in its matrix products."""
    total = 0
    for primitive, inputs, _, params in program.equations:
        total += (
            params.get("length", 1) * sum(map(_work, bodies)) if (bodies := list(programs_in(params))) else 0
        )
        if primitive is contract_p:
            labels = zip(
                itertools.chain(*params["labels"][:2]),
                inputs[0].type.shape + inputs[1].type.shape,
                strict=True,
            )
            total += math.prod(dict(labels).values())
    return total


def _linearization(program: Program, count: int) -> tuple[int, int]:
    """The bytes that linearizing in the first inputs keeps beside the inputs, and the work that it saves."""
    forward, residuals, _, _ = linearize_program(
        program, tuple([i < count for i in range(len(program.inputs))])
    )
    views = {
        v for e in forward.equations if e.primitive.view for v in e.outputs if e.inputs[0] in forward.inputs
    }
    kept = [forward.outputs[i - len(program.inputs)] for i in residuals if i >= len(program.inputs)]
    return sum(atom.type.nbytes for atom in kept if atom not in views), _work(forward)


def not_finite(name: str, where: str) -> FunctransValueError:
    return FunctransValueError(
        f"The {name} product is not finite{where}.\n"
        "Look for a NaN or an infinity in the data, and for an overflow in the loss; debug_nans finds the line."
    )

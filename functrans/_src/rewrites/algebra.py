"""The table of small rewrites. None changes a result, apart from the sign of a zero in a sum of cotangents."""

import functools
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.ir import ArrayType, Atom, Declaration, Equation, Literal, Shape
from functrans._src.primitives.arithmetic import imag_p
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.indexing.gathering import scatter_add_p
from functrans._src.primitives.indexing.slicing import add_slice_p
from functrans._src.primitives.pointwise import convert_p, real_p
from functrans._src.primitives.shape import broadcast_p, inverse_permutation, reshape_p, transpose_p
from functrans._src.rewrites.builder import Builder, Rewrite

_MAX_SPARSE_STEPS = 8
_LARGE_PRODUCT, _THIN = 2**20, 256


def _reshape(b: Builder, x: Atom, shape: Shape) -> Atom:
    return b.emit(reshape_p, x, shape=shape)


def _broadcast(b: Builder, x: Atom, shape: Shape) -> Atom:
    return b.emit(broadcast_p, x, shape=shape)


def _unbroadcast(b: Builder, x: Atom) -> Atom:
    maker = b.maker(x, broadcast_p)
    return x if maker is None else maker.inputs[0]


def _unmoved(b: Builder, x: Atom) -> Atom:
    while maker := b.maker(x, reshape_p) or b.maker(x, transpose_p):
        x = maker.inputs[0]
    return x


def _number(atom: Atom) -> Any:
    """The value of a scalar literal, or None."""
    return atom.value if isinstance(atom, Literal) and not atom.type.shape else None


def merge_reshapes(b: Builder, result: ArrayType, x: Atom, *, shape: Shape) -> Atom | None:
    if x.type == result:
        return x
    if inner := b.maker(x, reshape_p):
        return _reshape(b, inner.inputs[0], shape)
    source = _unbroadcast(b, x)
    if source is not x and source.type.size == 1:
        return _broadcast(b, _reshape(b, source, ()), shape)
    return None


def merge_transposes(b: Builder, result: ArrayType, x: Atom, *, order: tuple[int, ...]) -> Atom | None:
    moved = [axis for axis in order if x.type.shape[axis] != 1]
    if moved == sorted(moved):
        return _reshape(b, x, result.shape)
    if inner := b.maker(x, transpose_p):
        return b.emit(
            transpose_p, inner.inputs[0], order=tuple(inner.params["order"][axis] for axis in order)
        )
    return None


def turn_product(b: Builder, result: ArrayType, x: Atom, *, order: tuple[int, ...]) -> Atom | None:
    """A large product of thin factors is made in its new order for less than it costs to rearrange it."""
    product = b.maker(x, contract_p)
    if product is None or len(order) != 2 or result.size < _LARGE_PRODUCT:
        return None
    if product.inputs[0].type.size * product.inputs[1].type.size > _THIN**2 * result.size:
        return None
    left, right, made = product.params["labels"]
    return b.emit(contract_p, *product.inputs, **product.params | {"labels": (left, right, made[::-1])})


def merge_broadcasts(b: Builder, result: ArrayType, x: Atom, *, shape: Shape) -> Atom | None:
    if x.type.size == result.size != 0 or x.type == result:
        return _reshape(b, x, shape)
    source = _unbroadcast(b, x)
    return None if source is x else _broadcast(b, source, shape)


def broadcast_last(primitive: Declaration) -> Rewrite:
    """Compute on the operands as they were before broadcasting, and broadcast only the result."""

    def rewrite(b: Builder, result: ArrayType, *operands: Atom, **params: Any) -> Atom | None:
        sources = [_unbroadcast(b, x) for x in operands]
        if sources == list(operands):
            return None
        return _broadcast(b, b.emit(primitive, *sources, **params), result.shape)

    return rewrite


def multiply_by_one(b: Builder, result: ArrayType, x: Atom, y: Atom) -> Atom | None:
    if result.dtype.kind == "c":  # NumPy's (1 + 0j) * inf has a NaN in it
        return None
    return y if _number(x) == 1 else x if _number(y) == 1 else None


def weaken_product(b: Builder, result: ArrayType, x: Atom, y: Atom) -> Atom | None:
    """A factor that is finite and not 0 anywhere makes the strong product an ordinary one."""
    sources = [_unmoved(b, a) for a in (x, y)]
    if any(isinstance(a, Literal) and np.isfinite(a.value).all() and a.value.all() for a in sources):
        return b.emit(ops.multiply, x, y)
    return None


def double_negative(b: Builder, result: ArrayType, x: Atom) -> Atom | None:
    inner = b.maker(x, ops.negative)
    return None if inner is None else inner.inputs[0]


def part_of_made(position: int) -> Rewrite:
    def rewrite(b: Builder, result: ArrayType, z: Atom) -> Atom | None:
        made = b.maker(z, ops.make_complex)
        return None if made is None else _broadcast(b, made.inputs[position], result.shape)

    return rewrite


def made_of_parts(b: Builder, result: ArrayType, re: Atom, im: Atom) -> Atom | None:
    first, second = b.maker(re, real_p), b.maker(im, imag_p)
    return first.inputs[0] if first and second and first.inputs[0] is second.inputs[0] else None


def same_dtype(b: Builder, result: ArrayType, x: Atom, **params: Any) -> Atom | None:
    return x if x.type == result else None


def _sparse_steps(b: Builder, x: Atom) -> list[Equation] | None:
    """The equations that make `x` from zeros by adding a few entries and rearranging, the last one first."""
    steps: list[Equation] = []
    while len(steps) < _MAX_SPARSE_STEPS:
        makers = [b.maker(x, primitive) for primitive in (add_slice_p, scatter_add_p, reshape_p, transpose_p)]
        if (maker := next(filter(None, makers), None)) is None:
            break
        steps.append(maker)
        x = maker.inputs[0]
    return steps if steps and _number(_unbroadcast(b, x)) == 0 else None


def accumulate_in_place(b: Builder, result: ArrayType, x: Atom, y: Atom) -> Atom | None:
    """`x + (a few entries scattered into zeros)` is those entries added to `x`, which costs only the few."""
    for dense, sparse in ((x, y), (y, x)):
        if dense.type != sparse.type or (steps := _sparse_steps(b, sparse)) is None:
            continue
        for primitive, inputs, _, params in steps:
            if primitive is reshape_p:
                dense = _reshape(b, dense, inputs[0].type.shape)
            elif primitive is transpose_p:
                dense = b.emit(transpose_p, dense, order=inverse_permutation(params["order"]))
        for primitive, inputs, _, params in reversed(steps):
            dense = b.emit(primitive, dense, *inputs[1:], **params)
        return dense
    return None


_SPECIFIC: dict[Declaration, list[Rewrite]] = {
    reshape_p: [merge_reshapes],
    transpose_p: [merge_transposes, turn_product],
    broadcast_p: [merge_broadcasts],
    convert_p: [same_dtype],
    ops.multiply: [multiply_by_one],
    ops.strong_multiply: [weaken_product],
    ops.negative: [double_negative],
    ops.add: [accumulate_in_place],
    real_p: [part_of_made(0)],
    imag_p: [part_of_made(1)],
    ops.make_complex: [made_of_parts],
}


@functools.cache
def algebra(primitive: Declaration) -> list[Rewrite]:
    """The rewrites to try on an equation of `primitive`, in order."""
    # Complex numbers are broadcast by their parts, so `make_complex` must stay last.
    is_shared = isinstance(primitive, ops.Elementwise) and primitive is not ops.make_complex
    return [broadcast_last(primitive)] * is_shared + _SPECIFIC.get(primitive, [])

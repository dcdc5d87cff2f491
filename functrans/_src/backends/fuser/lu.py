"""Solves, inverses and determinants of one matrix, as kernels around a library's LU routines.

The factors are stored by columns, and the steps of a plan share those of each matrix.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.fuser.fusion import ExternalCall
from functrans._src.backends.fuser.kernel import (
    Affine,
    Graph,
    Kernel,
    Node,
    Op,
    Store,
    copy_kernel,
    domain_of,
    flat_index,
)
from functrans._src.backends.fuser.matrices import WORKING
from functrans._src.backends.fuser.placement import Strided
from functrans._src.ir import BOOL, ArrayType, Atom, DType, Literal, Shape, Var
from functrans._src.primitives.linalg.determinant import slogdet


class Factorise(NamedTuple):
    """`getrf`, in place."""

    factors: Var
    pivots: Var


class Substitute(NamedTuple):
    """`getrs`, which overwrites `width` columns."""

    factors: Var
    pivots: Var
    columns: Atom
    width: int
    is_transposed: bool


KnownFactors: TypeAlias = dict[Hashable, Factorise]
LuStep: TypeAlias = Kernel | Factorise | Substitute


def failing(call: ExternalCall, graph: Graph, condition: int) -> Kernel:
    """The check that leaves the call to NumPy if the condition holds anywhere."""
    return Kernel(graph, [Store.check(condition)], call.equations)


def search(call: ExternalCall, result: Var, *, or_infinity: bool) -> Kernel:
    """The check for a NaN, which is how a library marks a failure."""
    domain, (index,) = domain_of((result.type.size,))
    graph = Graph(domain)
    entry = graph.load(result, index)
    entry = graph.apply(ops.subtract, entry, entry) if or_infinity else entry
    return failing(call, graph, graph.apply(ops.not_equal, entry, entry, dtype=BOOL))


def copy_matrix(shape: Shape, source: Strided, target: Strided) -> Kernel:
    """From one layout and dtype to another."""
    domain, index = domain_of(shape)
    old, new = ((v.base, flat_index(index, v.strides[-2:], v.offset)) for v in (source, target))
    return copy_kernel(domain, old, new)


def _factorise(
    view: Strided, n: int, integer: DType, known: KnownFactors
) -> tuple[list[LuStep], Factorise, bool]:
    """The steps that are still needed, the factors, and whether they are of the transpose."""
    own, mirrored = ((view.base, view.offset, n, view.strides[1:][::way]) for way in (1, -1))
    for key in (own, mirrored):
        if key in known:
            return [], known[key], key != own
    lu = known[own] = Factorise(Var(ArrayType((n, n), WORKING)), Var(ArrayType((n,), integer)))
    return [copy_matrix((n, n), view, Strided(lu.factors, 0, (1, n))), lu], lu, False


def lu_steps(call: ExternalCall, integer: DType, known: KnownFactors) -> list[LuStep]:
    """For a stack of one matrix. `integer` is the library's dtype for pivots."""
    ((primitive, (a, *rest), results, _),) = call.equations
    n = a.type.shape[1]
    steps, lu, is_mirrored = _factorise(call.operands[a], n, integer, known)
    graph = Graph((n,))
    diagonal = graph.load(lu.factors, Affine(0, ((0, n + 1),)))
    if primitive is slogdet:
        return [
            *steps,
            _slogdet(graph, diagonal, lu.pivots, results),
            search(call, results[1], or_infinity=True),
        ]

    shape, result = results[0].type.shape[1:], Strided.whole(results[0])
    work = Strided(Var(ArrayType(shape[::-1], WORKING)), 0, (1, n))
    if rest:
        steps.append(copy_matrix(shape, call.operands[rest[0]], work))
    else:  # read by columns, the inverse of the transpose is the result itself
        inverse = results[0] if a.type.dtype == WORKING else Var(ArrayType((1, n, n), WORKING))
        work, is_mirrored = Strided.whole(inverse), not is_mirrored
        steps.append(_identity(inverse))
    steps.append(Substitute(*lu, work.base, shape[1], is_mirrored))
    steps += [] if work == result else [copy_matrix(shape, work, result)]
    # BLAS may skip a division where the right-hand side is 0, so look for a pivot of 0 too.
    is_zero = graph.apply(ops.equal, diagonal, graph.constant(0, WORKING), dtype=BOOL)
    return [*steps, failing(call, graph, is_zero), search(call, results[0], or_infinity=True)]


def _identity(matrix: Var) -> Kernel:
    (_, n, _), dtype = matrix.type
    graph = Graph((n, n))
    is_diagonal = graph.add(Node(Op.INSIDE, BOOL, (), 1, Affine(0, ((0, -1), (1, 1)))))
    entry = graph.apply(ops.select, is_diagonal, graph.constant(1, dtype), graph.constant(0, dtype))
    return Kernel(graph, [Store(matrix, Affine(0, ((0, n), (1, 1))), entry)])


def _slogdet(graph: Graph, diagonal: int, pivots: Var, results: Sequence[Var]) -> Kernel:
    """Each negative pivot and each exchange of rows flips the sign."""
    dtype, integer = results[0].type.dtype, pivots.type.dtype
    own_rows = Literal(np.arange(1, pivots.type.size + 1, dtype=integer))
    rows = [graph.load(buffer, Affine.of(0)) for buffer in (pivots, own_rows)]
    is_negative = graph.apply(ops.less, diagonal, graph.constant(0, WORKING), dtype=BOOL)
    flips = graph.apply(ops.bitwise_xor, graph.apply(ops.not_equal, *rows, dtype=BOOL), is_negative)
    sign = graph.apply(ops.select, flips, graph.constant(-1, dtype), graph.constant(1, dtype))
    size = graph.add(Node(Op.CALL, WORKING, (graph.apply(ops.absolute, diagonal),), ops.log))
    size = graph.apply(ops.convert_p, size, dtype=dtype)
    stores = [Store(results[0], Affine(), sign, ops.multiply), Store(results[1], Affine(), size, ops.add)]
    return Kernel(graph, stores)

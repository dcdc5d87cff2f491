"""The Laplacian of a Program in one forward pass (Li et al., "Forward Laplacian", 2023).

Each value carries its Jacobian J, with a row for each direction, and its Laplacian L. For `y = f(x)`,

    J(y)[k] = f'(x) J(x)[k]        L(y) = f'(x) L(x) + Σₖ f''(x)(J(x)[k], J(x)[k])

All of it comes from the jvp and batch rules, and the sum vanishes symbolically where `f` is linear.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from functrans._src import primitives as ops
from functrans._src.control import chunks
from functrans._src.control.bodies import added, push, silenced, vectorise
from functrans._src.control.recompute import recomputed
from functrans._src.control.scan import scan
from functrans._src.core import Tangent, Value, derived, evaluate, type_of
from functrans._src.core.interpreter import operation
from functrans._src.ir import Equation, Program, walk
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.rules import align_batch
from functrans._src.primitives.shape import reduce_sum, reshape_p
from functrans._src.rewrites import jvp_program, simplify
from functrans._src.rewrites.batch import expansion
from functrans._src.rewrites.masks import Mask, compact, pick, present, spread
from functrans._src.staging import stage


class _Jet(NamedTuple):
    value: Value
    jacobian: Tangent = None
    laplacian: Tangent = None
    # Entry k of the value moves only in direction k, and `jacobian` has just those slopes.
    is_diagonal: bool = False

    def rows(self) -> Tangent:
        if self.jacobian is None or not self.is_diagonal:
            return self.jacobian
        return ops.select(_basis(np.arange(self.value.size), self.value), self.jacobian, 0)


def _basis(positions: Value, like: Value) -> Value:
    """A mask for each position, which is true at that entry of `like`."""
    column = ops.reshape(positions, positions.shape + (1,) * like.ndim)
    return ops.equal(np.arange(like.size).reshape(like.shape), column)


def _ones(like: Value) -> Value:
    return ops.broadcast(like.dtype.type(1), like.shape)


@derived
def _twice(program: Program, first: Mask, second: Mask) -> tuple[Program, Mask]:
    """`(*inputs, *tangents, *other tangents) -> nonzero second derivatives`, and which those are."""
    joint, nonzero = jvp_program(program, first)
    count = len(joint.inputs)
    curved: list[bool] = []

    def function(*args: Value) -> list[Value]:
        _, tangents = push(joint, args[:count], spread(args[count:], second) + [None] * sum(first))
        curved.extend(present(spread(tangents[len(nonzero) :], nonzero)))
        return compact(tangents[len(nonzero) :])

    return simplify(stage(function, joint.input_types + pick(program.input_types, second))), tuple(curved)


def _curvature(
    program: Program, args: list[Value], first: Sequence[Tangent], second: Sequence[Tangent]
) -> list[Tangent]:
    twice, curved = _twice(program, present(first), present(second))
    return spread(evaluate(twice, [*args, *compact(first), *compact(second)]), curved)


def _over_rows(program: Program, args: list[Value], rows: list[Value], wanted: Sequence[bool]) -> list[Value]:
    mask = (False,) * len(args) + (True,) * len(rows)
    return vectorise(program, args + rows, mask, rows[0].shape[0], wanted)


def _any_curvature(program: Program, args: list[Value], rows: list[Tangent]) -> list[Tangent]:
    twice, curved = _twice(program, present(rows), present(rows))
    terms = _over_rows(twice, args, compact(rows) * 2, [True] * sum(curved))
    return spread([ops.reduce_sum(term, [0]) for term in terms], curved)


def _entrywise_curvature(program: Program, args: list[Value], rows: list[Tangent]) -> list[Tangent]:
    """The sum over directions comes first, so the second derivatives are applied once and not to each row."""
    total: list[Tangent] = [None]
    varying = [(i, row) for i, row in enumerate(rows) if row is not None]
    for (i, a), (j, b) in itertools.combinations_with_replacement(varying, 2):
        units = [[_ones(x) if k == chosen else None for k, x in enumerate(args)] for chosen in (i, j)]
        if (slope := _curvature(program, args, *units)[0]) is None:
            continue
        if a.shape == b.shape:
            axes = range(a.ndim)
            products = ops.contract(a, b, axes, axes, axes[1:], strong=True)
        else:
            products = ops.reduce_sum(ops.strong_multiply(*align_batch((True, True), (a, b))), [0])
        term = ops.strong_multiply(slope, products)
        total = added(total, [term if i == j else 2 * term])
    return total


def _diagonal_product(equation: Equation, jets: list[_Jet]) -> Value | None:
    """The Jacobian of `x @ W`, which is `W` scaled, or of `x.sum()`. Neither needs a product with the identity."""
    if equation.primitive is reduce_sum and jets[0].is_diagonal and (y := equation.outputs[0].type).size == 1:
        return ops.reshape(ops.instantiate(jets[0].jacobian, jets[0].value), (jets[0].value.size, *y.shape))
    if equation.primitive is not contract_p or sum(jet.jacobian is not None for jet in jets) != 1:
        return None
    (*labels, result), i = equation.params["labels"], int(jets[0].jacobian is None)
    slopes = jets[i].jacobian
    if slopes is None or not jets[i].is_diagonal or set(labels[i]) & set(result):
        return None
    rows = ops.contract(slopes, jets[1 - i].value, labels[i], labels[1 - i], labels[i] + result, strong=True)
    return ops.reshape(rows, (slopes.size, *rows.shape[slopes.ndim :]))


def _step(equation: Equation, jets: list[_Jet]) -> list[_Jet]:
    primitive, args = equation.primitive, [jet.value for jet in jets]
    program = operation(primitive, list(map(type_of, args)), equation.params)
    results, varying = evaluate(program, args), [jet for jet in jets if jet.jacobian is not None]
    if not varying:
        return list(map(_Jet, results))
    if primitive is contract_p and all(jet.is_diagonal for jet in jets):
        left, right, _ = equation.params["labels"]
        if left == right and (terms := expansion(equation)) is not None:  # the terms of `x @ x` stay diagonal
            return _propagate(terms, jets)
    is_entrywise = isinstance(primitive, ops.Elementwise)
    is_diagonal = (is_entrywise or primitive is reshape_p) and all(
        jet.is_diagonal and jet.value.size == results[0].size for jet in varying
    )
    if is_diagonal:
        slopes = [jet.jacobian for jet in jets]
        jacobians, curvatures = push(program, args, slopes)[1], _curvature(program, args, slopes, slopes)
    elif (product := _diagonal_product(equation, jets)) is not None:
        jacobians, curvatures = [product], [None]
    else:
        rows = [jet.rows() for jet in jets]
        joint, nonzero = jvp_program(program, present(rows))
        wanted = [False] * len(results) + [True] * sum(nonzero)
        jacobians = spread(_over_rows(joint, args, compact(rows), wanted)[len(results) :], nonzero)
        is_real = all(jet.value.dtype == results[0].dtype for jet in varying if results) and all(
            x.dtype.kind != "c" for x in args
        )
        curvatures = (_entrywise_curvature if is_entrywise and is_real else _any_curvature)(
            program, args, rows
        )
    laplacians = added(push(program, args, [jet.laplacian for jet in jets])[1], curvatures)
    return list(map(_Jet, results, jacobians, laplacians, itertools.repeat(is_diagonal)))


def _propagate(program: Program, jets: list[_Jet]) -> list[_Jet]:
    return walk(program, jets, lambda literal: _Jet(literal.value), _step)


def _along(program: Program, args: Sequence[Value], i: int, positions: Value | None) -> list[Value]:
    """The sums of the second derivatives in the entries of input `i` at these positions, or in all."""
    jets, x = list(map(_Jet, args)), args[i]
    if positions is None:
        jets[i] = _Jet(x, _ones(x), is_diagonal=True)
    else:
        jets[i] = _Jet(x, ops.convert(_basis(positions, x), x.dtype))
    return [ops.instantiate(y.laplacian, y.value) for y in _propagate(program, jets)]


def _in_input(program: Program, args: Sequence[Value], i: int) -> list[Value]:
    whole, size = simplify(stage(lambda *xs: _along(program, xs, i, None), program.input_types)), args[i].size
    needed = chunks.peak_bytes(whole)
    # Beside the Jacobians the pass holds a few times what the function does, and chunks would not lessen that.
    if needed <= chunks.CHUNK_BYTES + 16 * (chunks.peak_bytes(program) + type_of(args[i]).nbytes):
        return evaluate(whole, args)
    chunk = chunks.fitting_chunk(size, needed)
    steps = -(-size // chunk)  # positions past the end are directions of zero

    def step(totals: list[Value], positions: list[Value]) -> tuple[list[Value], list[Value]]:
        parts = recomputed(lambda: _along(program, args, i, positions[0]))
        return list(map(ops.add, totals, parts)), []

    zeros = [ops.zeros(*t) for t in program.output_types]
    return scan(step, zeros, [np.arange(steps * chunk).reshape(steps, chunk)], steps, False)[0]


@derived
def laplacian_program(program: Program, origins: int) -> Program:
    """From the same inputs, the Laplacian of each output in the first `origins` of them. It has no callbacks."""
    program = silenced(program)

    def function(*args: Value) -> Sequence[Value]:
        parts = [_in_input(program, args, i) for i in range(origins) if args[i].size]
        if not parts:
            return [ops.zeros(*t) for t in program.output_types]
        return [functools.reduce(ops.add, terms) for terms in zip(*parts, strict=True)]

    return simplify(stage(function, program.input_types))

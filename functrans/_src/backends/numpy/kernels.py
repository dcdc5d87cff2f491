"""Faster ways for NumPy to do elementwise work on large arrays: fewer passes, and longer inner loops."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core.constants import unbroadcast
from functrans._src.ir import Atom, Equation, Program, Var
from functrans._src.primitives.contraction import MAX_RUNNING_SUM, contract_p
from functrans._src.primitives.shape import inverse_permutation, reshape_p
from functrans._src.primitives.strong_zeros import is_harmless, sum_of_squares

# Below this many entries, NumPy's cost for each call outweighs all of these.
_LARGE = 4096
_SHORT_AXIS = 16


def _is_finite(x: Any) -> bool:
    return bool(abs(sum_of_squares(unbroadcast(x) if 0 in x.strides else x)) < np.inf)


def _strong_product_into(a: Any, b: Any, out: Any) -> Any:
    """`out` is one of the factors, so a NaN could not be mended afterwards. They are checked first."""
    if is_harmless(b if out is a else a, out.size):
        is_ordinary = True
    elif a.shape == b.shape and a.flags.c_contiguous and b.flags.c_contiguous:
        total = np.vdot(a, b)
        is_ordinary = total == total
    else:
        is_ordinary = _is_finite(a) and _is_finite(b)
    return np.multiply(a, b, out=out) if is_ordinary else ops.strong_multiply.impl(a, b)


def kernel_with_out(equation: Equation) -> Callable[..., Any] | None:
    """A function of the operands and `out`, one of them, whose buffer it may use for the result."""
    if equation.primitive is ops.strong_multiply and equation.outputs[0].type.dtype.char in "fd":
        return _strong_product_into
    return equation.primitive.ufunc


def long_axis_innermost(equation: Equation, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel`, made to lay out an outer operation such as `a[:, None, :] - b` along its longest axis.

    NumPy starts its inner loop anew for each stretch of memory, which is slow along a short last axis.
    Later operations keep their operands' layout, so they gain too.
    """
    primitive = equation.primitive
    is_ufunc = isinstance(primitive, ops.Elementwise) and primitive.ufunc is not None
    if not (is_ufunc or primitive is ops.strong_multiply):
        return kernel
    shape, size = equation.outputs[0].type.shape, equation.outputs[0].type.size
    if size < _LARGE or not 1 < shape[-1] <= _SHORT_AXIS or max(shape) < 4 * shape[-1]:
        return kernel
    longest = max(range(len(shape)), key=lambda axis: (shape[axis], axis))
    order = (*[axis for axis in range(len(shape)) if axis != longest], longest)
    back = inverse_permutation(order)

    def moved(core: Any, x: Any) -> Any:
        lead = (1,) * (len(shape) - x.ndim)
        dense = core.reshape(lead + core.shape).transpose(order).copy()
        return (
            dense if core.shape == x.shape else np.broadcast_to(dense, [(lead + x.shape)[i] for i in order])
        )

    def run(*operands: Any) -> Any:
        cores = [unbroadcast(x) if 0 in x.strides else x for x in operands]
        if any(4 * core.size > size for core in cores):
            return kernel(*operands)
        return kernel(*map(moved, cores, operands)).transpose(back)

    return run


def fuse_sums_of_products(program: Program) -> Program:
    """Turn each large sum of a chain-rule product into a contraction, which never stores the product."""
    products: dict[Atom, Equation] = {
        e.outputs[0]: e
        for e in program.equations
        if e.primitive is ops.strong_multiply and e.outputs[0].type.size >= _LARGE
    }
    if not products:
        return program
    uses = Counter([*program.outputs, *[atom for e in program.equations for atom in e.inputs]])
    replaced: dict[Atom, list[Equation]] = {}
    for e in program.equations:
        is_sum = e.primitive is ops.reduce_sum and e.inputs[0] in products and uses[e.inputs[0]] == 1
        if is_sum and (fused := _contraction(products[e.inputs[0]], e)):
            # It takes the product's place, so that no operand lives longer.
            replaced[e.inputs[0]], replaced[e.outputs[0]] = fused, []
    equations = [
        new for e in program.equations for new in (replaced.get(e.outputs[0], [e]) if e.outputs else [e])
    ]
    return Program(program.inputs, equations, program.outputs)


def _contraction(product: Equation, total: Equation) -> list[Equation] | None:
    whole, result = product.outputs[0].type, total.outputs[0]
    if whole.dtype.char != "d" and (
        whole.dtype.char != "f" or whole.size > MAX_RUNNING_SUM * result.type.size
    ):
        return None
    long = [axis for axis in range(whole.ndim) if whole.shape[axis] > 1]
    kept = tuple([axis for axis in long if axis not in total.params["axes"]])
    left, right = (
        tuple([axis for axis, size in enumerate(x.type.shape, whole.ndim - x.type.ndim) if size > 1])
        for x in product.inputs
    )
    if not set(left) ^ set(right) <= set(kept) or len(kept) == len(long):
        return None
    a, b, summed = (
        Var(whole._replace(shape=tuple([whole.shape[axis] for axis in axes]))) for axes in (left, right, kept)
    )
    return [
        Equation(reshape_p, [product.inputs[0]], [a], {"shape": a.type.shape}),
        Equation(reshape_p, [product.inputs[1]], [b], {"shape": b.type.shape}),
        Equation(contract_p, [a, b], [summed], {"labels": (left, right, kept), "strong": True}),
        Equation(reshape_p, [summed], [result], {"shape": result.type.shape}),
    ]

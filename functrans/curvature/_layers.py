"""Finding the dense and convolution layers in a model's Program: the parameters that enter one matrix product."""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

from functrans._src import primitives as ops
from functrans._src.core import Value, bind_all
from functrans._src.ir import Atom, Equation, Program, Shape, walk
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.shape import inverse_permutation, reshape_p, transpose_p
from functrans._src.rewrites.masks import Mask
from functrans._src.staging import stage
from functrans.curvature._vectors import Array

# A shape to take, and then an order of its axes.
Rearrangement = tuple[Shape, Shape]


def as_matrix(leaf: Array, steps: Sequence[Rearrangement]) -> Array:
    """A layer's weights as (inputs, outputs)."""
    for shape, order in steps:
        leaf = leaf.reshape(shape).transpose(order)
    return leaf


def from_matrix(matrix: Array, steps: Sequence[Rearrangement]) -> Array:
    """The same weights, flat in the order of their leaf."""
    for shape, order in reversed(steps):
        matrix = matrix.reshape([shape[axis] for axis in order]).transpose(inverse_permutation(order))
    return matrix.reshape(-1)


class Layer(NamedTuple):
    equation: Equation
    side: int  # which operand the weights are
    steps: tuple[Rearrangement, ...]
    # The axes of the other operand that meet the weights, and those of the result that come from them.
    inputs: Shape
    outputs: Shape


def _layer(leaf: Atom, users: dict[Atom, list[Equation | None]]) -> Layer | None:
    steps: list[Rearrangement] = []
    while len(users[leaf]) == 1 and (equation := users[leaf][0]) is not None:
        shape = leaf.type.shape
        if equation.primitive is contract_p:
            side = equation.inputs.index(leaf)
            own, other, result = (equation.params["labels"][i] for i in (side, 1 - side, 2))
            summed, kept = ([label for label in own if label in among] for among in (other, result))
            if set(summed) & set(kept) or not summed:
                return None
            sizes = tuple([math.prod(shape[own.index(label)] for label in part) for part in (summed, kept)])
            steps += [(shape, tuple(map(own.index, summed + kept))), (sizes, (0, 1))]
            return Layer(
                equation, side, tuple(steps), tuple(map(other.index, summed)), tuple(map(result.index, kept))
            )
        if equation.primitive is transpose_p:
            steps.append((shape, equation.params["order"]))
        elif equation.primitive not in (reshape_p, ops.convert_p):
            return None
        leaf = equation.outputs[0]
    return None


def find_layers(program: Program, wanted: Mask) -> dict[int, Layer]:
    """By the position of their weights among the inputs."""
    users: dict[Atom, list[Equation | None]] = collections.defaultdict(list)
    for equation in (*program.equations, None):
        for atom in program.outputs if equation is None else equation.inputs:
            users[atom].append(equation)
    found = {i: _layer(program.inputs[i], users) for i, flag in enumerate(wanted) if flag}
    return {i: layer for i, layer in found.items() if layer is not None}


def tapped(program: Program, layers: Sequence[Layer]) -> Program:
    """The Program with a further input for each layer, added to its result, and each one's operand as an output."""

    def function(*args: Value) -> list[Value]:
        taps, operands = args[len(program.inputs) :], {}

        def step(equation: Equation, values: list[Value]) -> Sequence[Value]:
            results = bind_all(equation.primitive, values, equation.params)
            for i, layer in enumerate(layers):
                if layer.equation is equation:
                    operands[i], results = values[1 - layer.side], [results[0] + taps[i]]
            return results

        outputs = walk(program, args[: len(program.inputs)], lambda literal: literal.value, step)
        return outputs + [operands[i] for i in range(len(layers))]

    return stage(function, program.input_types + [layer.equation.outputs[0].type for layer in layers])

"""The parts of a Gauss-Newton matrix that need each example's own backward pass: its diagonal, and K-FAC's factors.

One example adds Jᵀ S J, where S is the Hessian of its loss in its outputs. That is Σ λ (Jᵀs)(Jᵀs)ᵀ over the eigenpairs
of S, or for very many outputs the mean of (Jᵀs)(Jᵀs)ᵀ over random s = √S z.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from functrans import hessian, hvp, jit, tree, vmap
from functrans._src import primitives as ops
from functrans._src.control.bodies import pull_back
from functrans._src.core import Value, evaluate
from functrans._src.interpreters import run
from functrans._src.ir import ArrayType, Program, Shape
from functrans._src.rewrites import batch_program, eliminate_dead_code, simplify
from functrans._src.rewrites.masks import Mask, pick
from functrans._src.staging import stage
from functrans._src.transforms.boundary.staged import stage_call
from functrans.curvature._fields import Function
from functrans.curvature._functions import apply
from functrans.curvature._layers import Rearrangement, find_layers, tapped
from functrans.curvature._layout import Tree, TreeLayout
from functrans.curvature._products import Products
from functrans.curvature._vectors import Array, signs
from functrans.data._batch import length
from functrans.data._dataset import Dataset
from functrans.errors import FunctransTypeError

# Beyond this many outputs for each example, K-FAC takes so many random combinations of them.
_MOST_OUTPUTS, _SAMPLES = 256, 16
_CHUNK_BYTES = 2**27


class Factors(NamedTuple):
    """A layer's block is `inputs ⊗ outputs`, for its weights as the matrix that `steps` make."""

    inputs: Array
    outputs: Array
    steps: tuple[Rearrangement, ...]


def _has_rows(leaf: Tree) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.ndim > 0


def _rows(x: Array, columns: Shape) -> Array:
    """A batch of arrays as (example, place, these axes together)."""
    moved = np.moveaxis(x, [axis + 1 for axis in columns], range(-len(columns), 0))
    return moved.reshape(len(x), -1, math.prod(x.shape[axis + 1] for axis in columns))


class _Passes:
    """The model's passes for examples like this one, which is a batch of 1."""

    def __init__(
        self, model: Function, params: Tree, wanted: Mask, example: Tree, *, with_layers: bool
    ) -> None:
        leaves, structure = tree.flatten(((params, example), {}))
        dynamic = tuple([i < len(wanted) or _has_rows(leaf) for i, leaf in enumerate(leaves)])
        staged = stage_call("curvature", model, structure, leaves, dynamic, lasting=True)
        if not all(staged.outputs.computed):
            raise FunctransTypeError("The model must return an array, or a tree of arrays.")
        program, self._params = simplify(staged.program), [np.asarray(x)[()] for x in leaves[: len(wanted)]]
        self.outputs = TreeLayout(staged.outputs.structure, *zip(*program.output_types, strict=True))
        self.layers = find_layers(program, wanted) if with_layers else {}
        self.others = [i for i, flag in enumerate(wanted) if flag and i not in self.layers]
        whole, count = tapped(program, list(self.layers.values())), len(program.inputs)
        active = tuple([i in self.others or i >= count for i in range(len(whole.inputs))])
        taps = whole.input_types[count:]

        def forward(*args: Value) -> list[Value]:
            return evaluate(whole, [*args, *[ops.zeros(*t) for t in taps]])

        def backward(*args: Value) -> list[Value]:
            point, seeds = (
                [*args[:count], *[ops.zeros(*t) for t in taps]],
                [*args[count:], *[None] * len(taps)],
            )
            return list(map(ops.instantiate, pull_back(whole, point, active, seeds), pick(point, active)))

        self._programs = [
            _without_alarms(stage(forward, program.input_types)),
            _without_alarms(stage(backward, program.input_types + program.output_types)),
        ]
        each = sum(v.type.nbytes for equation in self._programs[1].equations for v in equation.outputs)
        self.chunk = max(1, _CHUNK_BYTES // max(each + 24 * min(self.outputs.size, _MOST_OUTPUTS) ** 2, 1))

    def run(self, batches: Sequence[Array], seeds: Array | None = None) -> list[Array]:
        """The outputs and each layer's operands. With `seeds`, the cotangents of the other leaves and of the layers."""
        program, size = self._programs[seeds is not None], len(batches[0])
        if seeds is not None:
            types: list[ArrayType] = program.input_types[-len(self.outputs.spans) :]
            parts = zip(self.outputs.spans, types, strict=True)
            batches = [
                *batches,
                *[seeds[:, slice(*span)].reshape(size, *t.shape).astype(t.dtype) for span, t in parts],
            ]
        batched, flags = batch_program(program, (False,) * len(self._params) + (True,) * len(batches), size)
        with np.errstate(all="ignore"):
            results = map(np.asarray, run(batched, [*self._params, *batches]))
        return [
            y if flag else np.broadcast_to(y, (size, *y.shape))
            for y, flag in zip(results, flags, strict=True)
        ]


def _without_alarms(program: Program) -> Program:
    equations = [equation for equation in program.equations if equation.primitive is not ops.alarm]
    return simplify(eliminate_dead_code(Program(program.inputs, equations, program.outputs), prune=False))


class _Roots:
    """Pairs (λ, s) with an entry and a row for each example, whose λ s sᵀ add up to each one's S."""

    def __init__(self, loss: Function, outputs: TreeLayout, axes: Tree, *, is_exact: bool) -> None:
        def of_flat(flat: Tree, example: Tree) -> Tree:
            return loss(tree.unflatten(outputs.structure, outputs.split(flat)), example)

        self._is_exact, self._rng = is_exact or outputs.size <= _MOST_OUTPUTS, np.random.default_rng(0)
        self._dense = jit(vmap(hessian(of_flat), (0, axes)), backend="numpy")
        self._product = jit(vmap(hvp(of_flat), (0, 0, axes)), backend="numpy")

    def of(self, outputs: Array, examples: Tree) -> Iterator[tuple[Array, Array]]:
        if self._is_exact:
            values, vectors = np.linalg.eigh(self._dense(outputs, examples))
            yield from (
                (values[:, i], vectors[:, :, i]) for i in range(values.shape[1]) if values[:, i].any()
            )
            return

        def multiply(rows: Array) -> Array:
            return np.stack(
                [self._product(outputs, row.reshape(outputs.shape), examples).ravel() for row in rows]
            )

        matrix = Products(multiply, outputs.size, outputs.dtype, float(np.finfo(outputs.dtype).eps))
        for _ in range(_SAMPLES):
            root = apply(
                matrix,
                lambda x: np.sqrt(np.maximum(x, 0)),
                signs(self._rng, 1, matrix.size, matrix.dtype)[0],
                0.01,
            )
            yield np.full(len(outputs), 1 / _SAMPLES), root.reshape(outputs.shape)


def curvature_by_example(
    model: Function,
    loss: Function,
    layout: TreeLayout,
    flat: Array,
    wanted: Mask,
    data: Dataset,
    *,
    with_layers: bool,
) -> list[Array | Factors]:
    """For each wanted leaf, its exact diagonal, or its Factors if it is a layer's weights."""
    params = layout.params(layout.split(flat))
    known: dict[object, tuple[_Passes, _Roots]] = {}
    sums: dict[tuple[int, str], Array] = {}
    total = 0.0

    def add(leaf: int, part: str, term: Array) -> None:
        sums[leaf, part] = sums.get((leaf, part), 0) + term.astype(np.float64)

    for _, batch, weight in data:
        count, total, (leaves, structure) = length(batch, "a batch"), total + weight, tree.flatten(batch)
        key = tuple([(x.shape[1:], x.dtype) if _has_rows(x) else repr(x) for x in leaves])
        if key not in known:
            first = tree.map(lambda x: x[:1] if _has_rows(x) else x, batch)
            passes = _Passes(model, params, wanted, first, with_layers=with_layers)
            axes = tree.map(lambda x: 0 if _has_rows(x) else None, batch)
            known[key] = passes, _Roots(loss, passes.outputs, axes, is_exact=not with_layers)
        passes, roots = known[key]
        for start in range(0, count, passes.chunk):
            chunk = [x[start : start + passes.chunk, None] if _has_rows(x) else x for x in leaves]
            arrays, examples = list(filter(_has_rows, chunk)), tree.unflatten(structure, chunk)
            shares = _shares(data, chunk, structure, weight / count)
            results = passes.run(arrays)
            outputs = [y.reshape(len(y), -1) for y in results[: len(passes.outputs.spans)]]
            for (i, layer), operand in zip(passes.layers.items(), results[len(outputs) :], strict=True):
                rows = _rows(operand, layer.inputs)
                add(i, "inputs", _weighted_gram(rows, shares / rows.shape[1]))
            keep = shares > 0
            flat_outputs = np.concatenate(outputs, 1, dtype=passes.outputs.dtype)[keep]
            examples = tree.map(lambda x, keep=keep: x[keep] if _has_rows(x) else x, examples)
            for values, seeds in roots.of(flat_outputs, examples) if keep.any() else ():
                pulled, factors = passes.run([x[keep] for x in arrays], seeds), shares[keep] * values
                for i, cotangents in zip(passes.others, pulled, strict=False):
                    add(
                        i,
                        "diagonal",
                        np.tensordot(factors.astype(cotangents.dtype), cotangents * cotangents, 1),
                    )
                for (i, layer), cotangents in zip(
                    passes.layers.items(), pulled[len(passes.others) :], strict=True
                ):
                    add(i, "outputs", _weighted_gram(_rows(cotangents, layer.outputs), factors))

    def mean(i: int, part: str, shape: Shape) -> Array:
        return (sums[i, part] / total if (i, part) in sums else np.zeros(shape)).astype(layout.dtype)

    def factors_of(i: int) -> Factors:
        steps = passes.layers[i].steps
        m, n = steps[-1][0]
        return Factors(mean(i, "inputs", (m, m)), mean(i, "outputs", (n, n)), steps)

    indices = pick(range(len(wanted)), wanted)
    return [factors_of(i) if i in passes.layers else mean(i, "diagonal", layout.shapes[i]) for i in indices]


def _shares(data: Dataset, chunk: list[Tree], structure: tree.Structure, even: float) -> Array:
    """The weight of each example, as a batch of its own."""
    count = next(len(x) for x in chunk if _has_rows(x))
    if data.weigh is None:
        return np.full(count, even)
    return np.array(
        [
            data.weigh(tree.unflatten(structure, [x[i] if _has_rows(x) else x for x in chunk]))
            for i in range(count)
        ],
        float,
    )


def _weighted_gram(rows: Array, weights: Array) -> Array:
    flat = rows.reshape(-1, rows.shape[-1])
    gram: Array = (rows * weights.astype(rows.dtype)[:, None, None]).reshape(flat.shape).T @ flat
    return gram

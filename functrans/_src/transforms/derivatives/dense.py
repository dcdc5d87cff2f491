"""Dense Jacobians and Hessians."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.backends.numpy.results import owned
from functrans._src.core import Tangent, Value, type_of
from functrans._src.interpreters.directions import Directions
from functrans._src.ir import ArrayType, DType, is_inexact
from functrans._src.transforms.boundary.arguments import Argnums, Chosen, check_argnums, parameter_name
from functrans._src.transforms.boundary.calling import call_user
from functrans._src.transforms.boundary.transformed import Decorator, Function, P, name_of, transform
from functrans._src.transforms.boundary.values import is_numeric, result, split_aux
from functrans._src.transforms.derivatives.forward import push
from functrans._src.transforms.derivatives.recording import Recording
from functrans._src.tree.structure import paths
from functrans.errors import FunctransTypeError, FunctransValueError

# Up to this many inputs, forward mode takes them in one pass with no tape.
_ONE_PASS = 64
# Leaves are swept in groups of at least this many entries, and what a group does not reach costs it nothing.
_GROUP = 256

Blocks = list[list[Value]]  # by output leaf, then by input leaf


def _count(types: Sequence[ArrayType]) -> int:
    return sum(t.size for t in types)


def _check_options(argnums: Argnums, max_bytes: float) -> None:
    check_argnums(argnums)
    if not isinstance(max_bytes, int | float | np.integer):
        raise FunctransTypeError(
            f"max_bytes must be a number, not {max_bytes!r}. For no limit, pass math.inf."
        )


def _check_size(name: str, outputs: int, inputs: int, itemsize: int, max_bytes: float) -> None:
    if outputs * inputs * itemsize > max_bytes:
        raise FunctransValueError(
            f"{name} would make {outputs} × {inputs} entries, {outputs * inputs * itemsize:,} bytes, which is over "
            f"max_bytes={max_bytes:,}.\nUse jvp, vjp or hvp for products with vectors, or raise max_bytes."
        )


def _groups(types: Sequence[ArrayType]) -> list[range]:
    least, starts, entries = max(_GROUP, _count(types) // 8), [0], 0
    for i, t in enumerate(types):
        if entries >= least and t.size:
            starts.append(i)
            entries = 0
        entries += t.size
    return list(itertools.starmap(range, itertools.pairwise([*starts, len(types)])))


def _sweep(
    linear: Callable[[list[Tangent]], Sequence[Value]], types: Sequence[ArrayType], unit: complex = 1
) -> list[list[Value]]:
    """`linear` of every basis vector: for each result and each of `types`, an array shaped `type + result`."""

    def of_group(group: range) -> list[list[Value]]:
        ends = list(itertools.accumulate([types[i].size for i in group], initial=0))
        leaves = [(i, types[i], *bounds) for i, bounds in zip(group, itertools.pairwise(ends), strict=True)]
        seeds: list[Tangent] = [None] * len(types)
        with Directions("vmap", ends[-1]) as directions:
            position = directions.example(np.arange(ends[-1]))
            for i, t, low, high in leaves:
                if t.size and is_inexact(t.dtype) and (unit == 1 or t.dtype.kind == "c"):
                    is_here = ops.equal(np.arange(low, high).reshape(t.shape), position)
                    seeds[i] = ops.select(is_here, t.dtype.type(unit), 0)
            results = directions.batches_of(linear(seeds))
        return [
            [
                ops.reshape(ops.slice_axis(rows, 0, slice(low, high)), t.shape + rows.shape[1:])
                for _, t, low, high in leaves
            ]
            for rows in results
        ]

    return [list(itertools.chain(*parts)) for parts in zip(*map(of_group, _groups(types)), strict=True)]


def _outputs_first(columns: list[list[Value]], inputs: Sequence[ArrayType]) -> Blocks:
    return [
        [
            ops.transpose(block, [*range(x.ndim, block.ndim), *range(x.ndim)])
            for block, x in zip(row, inputs, strict=True)
        ]
        for row in columns
    ]


def _forward_blocks(recording: Recording) -> Blocks:
    def linear(seeds: list[Tangent]) -> list[Value]:
        return list(map(ops.instantiate, recording.push_forward(seeds), recording.output_types))

    return _outputs_first(_sweep(linear, recording.input_types), recording.input_types)


def _reverse_blocks(recording: Recording) -> Blocks:
    def linear(seeds: list[Tangent]) -> list[Value]:
        return list(map(ops.instantiate, recording.pull_back(seeds), recording.input_types))

    rows = _sweep(linear, recording.output_types)
    if any(y.dtype.kind == "c" for y in recording.output_types):
        imaginary = _sweep(linear, recording.output_types, unit=1j)
        rows = [
            [
                ops.make_complex(re, im) if y.dtype.kind == "c" else re
                for re, im, y in zip(*parts, recording.output_types, strict=True)
            ]
            for parts in zip(rows, imaginary, strict=True)
        ]
    return [[row[k] for row in rows] for k in range(len(recording.output_types))]


def _block_dtype(y: ArrayType, x: ArrayType) -> DType:
    """The same in both modes: the wider of the two."""
    return np.promote_types(y.dtype, x.dtype) if is_inexact(y.dtype) else x.dtype


def real_inputs(name: str, f: Function, args: Sequence[Any], argnums: Argnums) -> Chosen:
    chosen = Chosen(f, args, argnums)
    for position in check_argnums(argnums):
        leaves, structure = tree.flatten(args[position])
        for i, leaf in enumerate(leaves):
            if isinstance(leaf, complex) or getattr(leaf, "dtype", np.dtype(float)).kind == "c":
                raise FunctransTypeError(
                    f"{name} needs real inputs, but {paths(structure, parameter_name(f, position % len(args)))[i]} is "
                    "complex.\nPass its real and imaginary parts as two arguments, or use jvp or vjp."
                )
    return chosen


def _dense(name: str, mode: str, f: Function, argnums: Argnums, has_aux: bool, max_bytes: float) -> Function:
    _check_options(argnums, max_bytes)

    def call(*args: Any, **kwargs: Any) -> Any:
        chosen = real_inputs(name, f, args, argnums)
        inputs = [type_of(value) for value in chosen.values]
        structure, outputs = tree.flatten(None)[1], []
        aux = None

        def accept(found: tree.Structure, types: list[ArrayType]) -> None:
            nonlocal structure, outputs
            structure, outputs = found, types
            itemsize = max((t.dtype.itemsize for t in inputs + outputs), default=0)
            _check_size(name, _count(outputs), _count(inputs), itemsize, max_bytes)

        def one_pass(seeds: list[Tangent]) -> list[Value]:
            nonlocal aux
            pushed = push(name, f, chosen, seeds, kwargs, has_aux)
            aux = pushed.aux
            accept(pushed.structure, [type_of(y) for y in pushed.outputs])
            return list(map(ops.instantiate, pushed.tangents, pushed.outputs))

        if mode == "forward" and 0 < _count(inputs) <= _ONE_PASS:
            blocks = _outputs_first(_sweep(one_pass, inputs), inputs)
        else:
            recording = Recording(name, f, chosen, kwargs, has_aux=has_aux)
            aux = recording.aux
            accept(recording.structure, recording.output_types)
            rows = sum(y.size * (2 if y.dtype.kind == "c" else 1) for y in outputs)
            is_forward = mode == "forward" or (mode == "cheaper" and _count(inputs) <= rows)
            blocks = _forward_blocks(recording) if is_forward else _reverse_blocks(recording)
        typed = [
            ops.convert(block, _block_dtype(y, x))
            for row, y in zip(blocks, outputs, strict=True)
            for block, x in zip(row, inputs, strict=True)
        ]
        leaves = (result(block, traceable=chosen.traceable) for block in owned(typed, ()))
        trees = [chosen.like_arguments(itertools.islice(leaves, len(inputs))) for _ in outputs]
        return (tree.unflatten(structure, trees), aux) if has_aux else tree.unflatten(structure, trees)

    return call


@overload
def jacfwd(
    f: Callable[P, object], argnums: Argnums = 0, has_aux: bool = False, *, max_bytes: float = ...
) -> Callable[P, Any]: ...
@overload
def jacfwd(*, argnums: Argnums = 0, has_aux: bool = False, max_bytes: float = ...) -> Decorator: ...
@transform
def jacfwd(f: Function, argnums: Argnums = 0, has_aux: bool = False, *, max_bytes: float = 2**32) -> Function:
    """The Jacobian by forward mode, which suits few inputs.

    The result is a tree like the output, of trees like the argument, of blocks shaped `out.shape + in.shape`.
    `argnums` and `has_aux` are as for `grad`, and the arguments must be real. A result over `max_bytes` is refused.
    """
    return _dense("jacfwd", "forward", f, argnums, has_aux, max_bytes)


@overload
def jacrev(
    f: Callable[P, object], argnums: Argnums = 0, has_aux: bool = False, *, max_bytes: float = ...
) -> Callable[P, Any]: ...
@overload
def jacrev(*, argnums: Argnums = 0, has_aux: bool = False, max_bytes: float = ...) -> Decorator: ...
@transform
def jacrev(f: Function, argnums: Argnums = 0, has_aux: bool = False, *, max_bytes: float = 2**32) -> Function:
    """The same Jacobian as `jacfwd`, by reverse mode, which suits few outputs."""
    return _dense("jacrev", "reverse", f, argnums, has_aux, max_bytes)


@overload
def jacobian(
    f: Callable[P, object], argnums: Argnums = 0, has_aux: bool = False, *, max_bytes: float = ...
) -> Callable[P, Any]: ...
@overload
def jacobian(*, argnums: Argnums = 0, has_aux: bool = False, max_bytes: float = ...) -> Decorator: ...
@transform
def jacobian(
    f: Function, argnums: Argnums = 0, has_aux: bool = False, *, max_bytes: float = 2**32
) -> Function:
    """The same Jacobian as `jacfwd`, by whichever mode takes fewer passes."""
    return _dense("jacobian", "cheaper", f, argnums, has_aux, max_bytes)


@overload
def hessian(
    f: Callable[P, object], argnums: Argnums = 0, has_aux: bool = False, *, max_bytes: float = ...
) -> Callable[P, Any]: ...
@overload
def hessian(*, argnums: Argnums = 0, has_aux: bool = False, max_bytes: float = ...) -> Decorator: ...
@transform
def hessian(
    f: Function, argnums: Argnums = 0, has_aux: bool = False, *, max_bytes: float = 2**32
) -> Function:
    """The dense second derivative, in blocks shaped `out.shape + in.shape + in.shape`.

    The options are those of `jacfwd`. For many inputs, use `hvp` or `curvature.hessian`, which form no matrix.
    """
    _check_options(argnums, max_bytes)

    def call(*args: Any, **kwargs: Any) -> Any:
        values = real_inputs("hessian", f, args, argnums).values
        size, itemsize = sum(x.size for x in values), max((x.dtype.itemsize for x in values), default=0)
        _check_size("hessian", size, size, itemsize, max_bytes)

        def checked(*args: Any, **kwargs: Any) -> Any:
            output = call_user(f, args, kwargs)
            main = split_aux(output, has_aux, "hessian", name_of(f))[0]
            rows = sum(math.prod(np.shape(leaf)) for leaf in tree.leaves(main) if is_numeric(leaf))
            _check_size("hessian", rows * size, size, itemsize, max_bytes)
            return output

        checked.__name__ = name_of(f)
        first = _dense("hessian", "reverse", checked, argnums, has_aux, max_bytes)
        return _dense("hessian", "forward", first, argnums, has_aux, max_bytes)(*args, **kwargs)

    return call

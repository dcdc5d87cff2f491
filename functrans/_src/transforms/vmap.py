"""Vectorising a function over a batch axis."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeGuard, overload

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import TracedArray, wrap
from functrans._src.array.layout import doubted, is_surely_dense
from functrans._src.control.chunks import batch_in_chunks
from functrans._src.core import Tracer, Value, intern, type_of
from functrans._src.interpreters import Batching, run
from functrans._src.ir import Program
from functrans._src.rewrites import simplify
from functrans._src.rewrites.masks import compact, present, spread
from functrans._src.staging import Staging
from functrans._src.transforms.boundary.arguments import parameter_name
from functrans._src.transforms.boundary.calling import call_user, example
from functrans._src.transforms.boundary.effects import Copies, Effects, lost_error
from functrans._src.transforms.boundary.staged import objects_in
from functrans._src.transforms.boundary.transformed import Function, name_of, transform
from functrans._src.transforms.boundary.values import (
    conversion_for,
    copied,
    describe,
    handle_like,
    involves_handles,
    is_numeric,
    result,
    value_of,
)
from functrans._src.tree.structure import match, paths
from functrans._src.watch.checks import is_same
from functrans._src.watch.repeats import once_for_many
from functrans.errors import FunctransTypeError, FunctransValueError


def _is_value(item: object) -> TypeGuard[Value]:
    return isinstance(item, Tracer | np.ndarray | np.generic)


def _is_axis(item: Any) -> bool:
    return item is None or (isinstance(item, int | np.integer) and not isinstance(item, bool))


def _check_axes(name: str, axes: Any) -> None:
    for leaf in tree.leaves(axes):
        if not _is_axis(leaf):
            raise FunctransTypeError(
                f"{name} must be an int, None, or a tree of those, but it holds {leaf!r}."
            )


def _argument_paths(f: Function, args: tuple[Any, ...]) -> list[str]:
    return [path for i, arg in enumerate(args) for path in paths(tree.flatten(arg)[1], parameter_name(f, i))]


def _batches(f: Function, args: tuple[Any, ...], leaves: list[Any], axes: list[Any]) -> dict[int, Value]:
    """The mapped leaves by position, each with its batch axis first."""
    batches = {}
    for i, (leaf, axis) in enumerate(zip(leaves, axes, strict=True)):
        if axis is None:
            continue
        value = value_of(leaf) if is_numeric(leaf) else None
        if value is None or not -value.ndim <= axis < value.ndim:
            advice = conversion_for(leaf) if value is None else "Pass an array with that axis"
            raise (FunctransTypeError if value is None else FunctransValueError)(
                f"vmap cannot map over axis {axis} of {_argument_paths(f, args)[i]}, which is {describe(leaf)}.\n"
                f"{advice}, or give None for it in in_axes."
            )
        batches[i] = ops.moveaxis(value, axis, 0)
    sizes = {batch.shape[0]: i for i, batch in reversed(batches.items())}
    if not sizes:
        raise FunctransValueError("vmap needs at least one positional argument with an axis in in_axes.")
    if len(sizes) > 1:
        names = _argument_paths(f, args)
        listed = ", ".join(
            f"{names[i]} has {size}" for size, i in sorted(sizes.items(), key=lambda item: item[1])
        )
        raise FunctransValueError(
            f"vmap needs one size along the mapped axes, but {listed}.\nGive None in in_axes for what is shared."
        )
    return batches


def _shared(leaf: Any) -> Any:
    """An argument that is not mapped. An array becomes a handle, so that batched values can index or fill it."""
    is_array = type(leaf) is TracedArray or (type(leaf) is np.ndarray and is_numeric(leaf))
    return handle_like(value_of(leaf), leaf) if is_array else leaf


# The parameters' types are dropped, since a float becomes an array.
@overload
def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0, *, chunk_size: int | None = None) -> Function: ...
@overload
def vmap(
    *, in_axes: Any = 0, out_axes: Any = 0, chunk_size: int | None = None
) -> Callable[[Function], Function]: ...
@transform
def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0, *, chunk_size: int | None = None) -> Function:
    """`f` over a batch axis, vectorised.

    `in_axes` is the batch axis of the positional arguments: an int, None for one that is shared, or a tuple
    with an entry for each argument, which may be a tree of those. `out_axes` places the batch axis in the
    results in the same way. Keyword arguments are passed through.

    With `chunk_size`, so many examples are computed at a time, in a backward pass too. `f` still runs once.
    """
    _check_axes("in_axes", in_axes)
    _check_axes("out_axes", out_axes)
    if chunk_size is not None and not (_is_axis(chunk_size) and chunk_size > 0):
        raise (FunctransValueError if _is_axis(chunk_size) else FunctransTypeError)(
            f"chunk_size must be a positive int, not {chunk_size!r}.\nPass None to take the whole batch at once."
        )
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree.flatten(args)
        axes = match(structure, in_axes, "in_axes", "the positional arguments", _is_axis)
        batches = _batches(f, args, leaves, axes)
        found = once_for_many(
            name_of(f),
            "the examples of vmap",
            [f, kwargs, *objects_in(structure, leaves)],
            lambda: _run(f, structure, leaves, axes, batches, kwargs, out_axes, chunk_size),
            lambda a, b: all(map(_agree, a.results, b.results)),
        )
        found.effects.refuse_overlaps(leaves)
        traceable = involves_handles(leaves)
        results = [result(copied(y), traceable=traceable) if _is_value(y) else y for y in found.results]
        found.effects.apply(leaves, found.written, results)
        return tree.unflatten(found.structure, results)

    return call


class _Run(NamedTuple):
    results: list[Any]  # values, or objects that are no numbers
    structure: tree.Structure
    effects: Effects
    written: list[Value]


def _run(
    f: Function,
    structure: tree.Structure,
    leaves: list[Any],
    axes: list[Any],
    batches: dict[int, Value],
    kwargs: dict[str, Any],
    out_axes: Any,
    chunk_size: int | None,
) -> _Run:
    def call(examples: dict[int, Value]) -> tuple[_Run, list[Any]]:
        inputs = [wrap(examples[i]) if i in batches else _shared(leaf) for i, leaf in enumerate(leaves)]
        for i in batches:
            if axes[i] % leaves[i].ndim or not is_surely_dense(leaves[i]):
                doubted(inputs[i])
        args = tree.unflatten(structure, inputs)
        copies = Copies(name_of(f), args, inputs)
        outputs, found = tree.flatten(output := call_user(f, args, kwargs))
        effects = copies.effects(output, outputs)._replace(views={})
        if not batches.keys() >= set(effects.written_back):
            raise lost_error(name_of(f), "writes to an argument that the examples of vmap share,")
        values = [value_of(leaf) if is_numeric(leaf) else None for leaf in outputs]
        return _Run(values, found, effects, [value_of(inputs[i]) for i in effects.written_back]), outputs

    with Batching("vmap", next(iter(batches.values())).shape[0]) as batching:
        examples: dict[int, Value] = {i: batching.example(batch) for i, batch in batches.items()}
        if chunk_size is None or chunk_size >= batching.size:
            found, outputs = call(examples)
        else:
            with Staging("vmap", own_constants=False) as staging:
                found, outputs = call({i: staging.new_input(type_of(x), x) for i, x in examples.items()})
                program = staging.finish([*found.written, *compact(found.results)])
            made = _in_chunks(batching, program, [*examples.values(), *staging.captured], int(chunk_size))
            count = len(found.written)
            found = found._replace(written=made[:count], results=spread(made[count:], present(found.results)))
        written = [
            ops.moveaxis(batching.batch_of(value), 0, axes[i])
            for value, i in zip(found.written, found.effects.written_back, strict=True)
        ]
        places = match(found.structure, out_axes, "out_axes", "the result", _is_axis)
        results = []
        for i, (leaf, value, axis) in enumerate(zip(outputs, found.results, places, strict=True)):
            if problem := _output_problem(value, axis, batching):
                raise (FunctransTypeError if value is None else FunctransValueError)(
                    f"{paths(found.structure, 'result')[i]} of `{name_of(f)}` is {describe(leaf)}, {problem}"
                )
            if axis is not None and value is not None:
                value = ops.moveaxis(batching.batch_of(value), 0, axis)
            results.append(leaf if value is None else value)
    return found._replace(results=results, written=written)


def _in_chunks(batching: Batching, program: Program, args: list[Value], chunk: int) -> list[Value]:
    batched = tuple(map(batching.owns, args))
    loop, flags = batch_in_chunks(intern(simplify(program)), batched, batching.size, chunk)
    results = run(loop, [x.batch if batching.owns(x) else x for x in args])
    return [batching.example(y) if flag else y for y, flag in zip(results, flags, strict=True)]


def _agree(a: object, b: object) -> bool:
    return not _is_value(a) or not _is_value(b) or is_same(example(a), example(b))


def _output_problem(value: Value | None, axis: int | None, batching: Batching) -> str | None:
    if axis is None:
        differs = value is not None and batching.owns(value)
        return (
            "and differs across the batch, but its out_axes is None.\nGive it an axis." if differs else None
        )
    if value is None:
        return "which vmap cannot stack.\nReturn arrays, or give None for it in out_axes."
    if not -value.ndim - 1 <= axis <= value.ndim:
        return f"which has no place for the batch at out_axes={axis}.\nUse an axis from 0 to {value.ndim}."
    return None

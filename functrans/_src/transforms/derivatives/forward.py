"""The transforms that push tangents forward."""

import inspect
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, NamedTuple, overload

from functrans import tree
from functrans._src.array.handle import is_weak
from functrans._src.core import Constants, Tangent, Value
from functrans._src.interpreters import Forward
from functrans._src.rewrites.masks import compact, unzip
from functrans._src.transforms.boundary.arguments import Chosen
from functrans._src.transforms.boundary.calling import call_user
from functrans._src.transforms.boundary.transformed import (
    Function,
    P,
    R,
    name_of,
    require_callable,
    transform,
    with_short_tracebacks,
)
from functrans._src.transforms.boundary.values import (
    copied,
    describe,
    involves_handles,
    output_values,
    release_aux,
    result,
    split_aux,
    tangent_values,
)
from functrans._src.transforms.derivatives.recording import Recording, derivative_results, staged_seeds
from functrans._src.transforms.derivatives.reverse import gradient_function
from functrans.errors import FunctransTypeError


class Pushed(NamedTuple):
    structure: tree.Structure
    weak: list[bool]
    outputs: list[Value]
    tangents: list[Tangent]
    aux: Any


def push(
    name: str,
    f: Function,
    chosen: Chosen,
    tangents: Sequence[Tangent],
    kwargs: dict[str, Any],
    has_aux: bool,
    *,
    of_gradient: bool = False,
) -> Pushed:
    """One call of `f` in forward mode."""
    constants = Constants(own=False)
    tangents = staged_seeds(tangents, chosen.values)
    keep = constants.keep_argument
    with Forward(name, of_gradient=of_gradient) as forward:
        tangents = list(map(keep, tangents))
        inputs = [forward.watch(keep(x), dx) for x, dx in zip(chosen.values, tangents, strict=True)]
        output, aux = split_aux(call_user(f, chosen.arguments(inputs), kwargs), has_aux, name, name_of(f))
        leaves, structure = tree.flatten(output)
        values = output_values(leaves, structure, name, name_of(f))
        aux = release_aux(aux, lambda value: forward.unpair(value)[0], chosen.traceable) if has_aux else None
    constants.verify()
    forward.journal.close(list(map(forward.slot_of, values)))
    outputs, usual = unzip(list(map(forward.unpair, values)))
    pushed = forward.journal.settled(compact(tangents), usual, is_reverse=False)
    return Pushed(structure, [is_weak(leaf) for leaf in leaves], outputs, pushed, aux)


@with_short_tracebacks
def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False
) -> tuple[Any, ...]:
    """`(f(*primals), its derivative along tangents)`, then `aux` with `has_aux`.

    `primals` and `tangents` are tuples with one tree for each argument of `f`.
    """
    require_callable("jvp", f)
    for name, items in (("primals", primals), ("tangents", tangents)):
        if not isinstance(items, tuple | list):
            raise FunctransTypeError(
                f"jvp needs {name} as a tuple with one entry for each argument, but got {describe(items)}.\n"
                "Write jvp(f, (x,), (v,))."
            )
    chosen = Chosen(f, primals, range(len(primals)))
    seeds = tangent_values(tuple(tangents), chosen.structure, chosen.values, "tangents", "primals")
    traceable = chosen.traceable or involves_handles(tree.leaves(tangents))
    structure, weak, outputs, pushed, aux = push("jvp", f, chosen, seeds, {}, has_aux)
    values = [result(copied(y), traceable=traceable, weak=w) for y, w in zip(outputs, weak, strict=True)]
    derivatives = derivative_results(pushed, outputs, seeds, traceable, weak)
    pair = tree.unflatten(structure, values), tree.unflatten(structure, derivatives)
    return (*pair, aux) if has_aux else pair


@overload
def linearize(
    f: Callable[..., R], *primals: object, has_aux: Literal[False] = False
) -> tuple[R, Callable[..., R]]: ...
@overload
def linearize(f: Function, *primals: object, has_aux: bool) -> tuple[Any, ...]: ...
@with_short_tracebacks
def linearize(f: Function, *primals: object, has_aux: bool = False) -> tuple[Any, ...]:
    """`(f(*primals), pushforward)`, then `aux` with `has_aux`.

    `pushforward(*tangents)` is the `jvp` there, without running `f` again.
    """
    require_callable("linearize", f)
    chosen = Chosen(f, primals, range(len(primals)))
    recording = Recording("linearize", f, chosen, {}, has_aux=has_aux, lasting=True)
    structure = chosen.structure

    def pushforward(*tangents: Any) -> Any:
        seeds = tangent_values(tangents, structure, recording.input_types, "tangents", "primals")
        traceable = involves_handles(tree.leaves(tangents)) or recording.traceable
        leaves = derivative_results(recording.push_forward(seeds), recording.output_types, seeds, traceable)
        return tree.unflatten(recording.structure, leaves)

    pair = recording.output(), pushforward
    return (*pair, recording.aux) if has_aux else pair


@overload
def hvp(
    f: Callable[Concatenate[R, P], object], *, has_aux: bool = False
) -> Callable[Concatenate[R, R, P], Any]: ...
@overload
def hvp(*, has_aux: bool = False) -> Callable[[Function], Function]: ...
@transform
def hvp(f: Function, *, has_aux: bool = False) -> Function:
    """The function `(x, v, /, *args, **kwargs)` that gives the Hessian of `f(x, *args, **kwargs)` in `x`, times `v`.

    It costs a few gradients, and never forms the Hessian. With `has_aux`, the result is `(product, aux)`.
    """
    gradient = gradient_function("hvp", f, 0, has_aux, "zeros")

    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 2:
            raise FunctransTypeError(
                f"hvp({name_of(f)}) takes the point and the vector by position: (x, v, *args)."
            )
        x, v, *rest = args
        chosen = Chosen(f, (x, *rest), 0)
        seeds = tangent_values(v, tree.flatten(x)[1], chosen.values, "v", "x")
        structure, weak, outputs, pushed, aux = push(
            "hvp", gradient, chosen, seeds, kwargs, has_aux, of_gradient=True
        )
        traceable = chosen.traceable or involves_handles(tree.leaves(v))
        product = tree.unflatten(structure, derivative_results(pushed, outputs, seeds, traceable, weak))
        return (product, aux) if has_aux else product

    call.__signature__ = _signature(f)  # type: ignore[attr-defined]
    return call


# Making a signature takes as long as a few operations, and `hvp(f)(x, v)` is often written inside a loop.
_SIGNATURES: weakref.WeakKeyDictionary[Function, inspect.Signature] = weakref.WeakKeyDictionary()


def _signature(f: Function) -> inspect.Signature:
    if type(f) is not types.FunctionType or f.__dict__ or f.__defaults__ or f.__kwdefaults__:
        return _with_vector(f)
    return _SIGNATURES.get(f) or _SIGNATURES.setdefault(f, _with_vector(f))


def _with_vector(f: Function) -> inspect.Signature:
    """The signature of `f` with the vector in second place, so that `jit` finds static arguments by name."""
    try:
        parameters = list(inspect.signature(f).parameters.values())
        rest = parameters if parameters[0].kind is inspect.Parameter.VAR_POSITIONAL else parameters[1:]
    except (TypeError, ValueError, IndexError):
        rest = list(inspect.signature(lambda *args, **kwargs: None).parameters.values())
    taken = {parameter.name for parameter in rest}
    names = [name + "_" * (name in taken) for name in ("x", "v")]
    return inspect.Signature(
        [*[inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in names], *rest]
    )

"""Each curvature matrix is the Jacobian of a *field*, a function `(params, batch) -> a tree like params`."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from functrans import grad, jvp, stop_gradient, tree, vjp, vmap
from functrans._src.transforms.boundary.transformed import name_of
from functrans._src.transforms.boundary.values import describe, is_numeric
from functrans.curvature._layout import Tree
from functrans.errors import FunctransTypeError

Function: TypeAlias = Callable[..., Tree]


def _gradient(loss: Function, x: Tree, batch: Tree) -> Tree:
    def checked(x: Tree) -> Tree:
        # grad's own error would advise has_aux or jacobian, which do not apply here.
        value = loss(x) if batch is None else loss(x, batch)
        if not is_numeric(value) or np.ndim(value) or np.result_type(value).kind in "bc":
            raise FunctransTypeError(
                f"Curvature needs a loss that returns one real scalar, but `{name_of(loss)}` returned "
                f"{describe(value)}.\nReturn the loss alone, and reduce an array with np.mean."
            )
        return value

    return grad(checked)(x)


def _gauss_newton_field(model: Function, loss: Function, params: Tree, batch: Tree) -> Tree:
    """Jᵀ∇loss with the model's Jacobian J held constant, whose derivative is Jᵀ(∇²loss)J."""
    pullback = vjp(lambda params: model(params, batch), stop_gradient(params))[1]
    return pullback(_gradient(loss, model(params, batch), batch))[0]


def _example_losses(example_loss: Function, params: Tree, batch: Tree) -> Tree:
    axes = tree.map(lambda leaf: 0 if getattr(leaf, "shape", ()) else None, batch)
    losses = vmap(example_loss, in_axes=(None, axes))(params, batch)
    if getattr(losses, "ndim", None) != 1 or np.iscomplexobj(losses):
        raise FunctransTypeError(
            "empirical_fisher needs an example_loss that returns one real scalar for one example.\n"
            "Reduce its result with np.sum."
        )
    return losses


def _half_mean_square(losses: Tree, batch: Tree) -> Tree:
    return np.mean(np.square(losses)) / 2


NAMES = {"hessian": "Hessian", "gauss_newton": "Gauss-Newton", "empirical_fisher": "empirical Fisher"}


def model_and_loss(kind: str, functions: tuple[Function, ...]) -> tuple[Function, ...]:
    """The empirical Fisher matrix is the Gauss-Newton matrix of half the mean square of the examples' losses."""
    return (
        (functools.partial(_example_losses, *functions), _half_mean_square)
        if kind == "empirical_fisher"
        else functions
    )


def _of_leaves(f: Function, rebuild: Function) -> Function:
    def function(leaves: Tree, *batch: Tree) -> Tree:
        return f(rebuild(leaves), *batch)

    function.__name__ = name_of(f)
    return function


def field(kind: str, functions: tuple[Function, ...], rebuild: Function, leaves: Tree, batch: Tree) -> Tree:
    """That of the matrix in some `leaves`, from which `rebuild` makes the parameters."""
    first, *loss = model_and_loss(kind, functions)
    f = _of_leaves(first, rebuild)
    return _gauss_newton_field(f, loss[0], leaves, batch) if loss else _gradient(f, leaves, batch)


def product(
    kind: str, functions: tuple[Function, ...], rebuild: Function, leaves: Tree, v: Tree, batch: Tree
) -> Tree:
    """The matrix times `v`, in a form whose derivative in the `leaves` is right too."""
    first, *loss = model_and_loss(kind, functions)
    f = _of_leaves(first, rebuild)
    if not loss:
        return jvp(lambda leaves: _gradient(f, leaves, batch), (leaves,), (v,))[1]
    outputs, moved = jvp(lambda leaves: f(leaves, batch), (leaves,), (v,))
    weighted = jvp(lambda outputs: _gradient(loss[0], outputs, batch), (outputs,), (moved,))[1]
    return vjp(lambda leaves: f(leaves, batch), leaves)[1](weighted)[0]

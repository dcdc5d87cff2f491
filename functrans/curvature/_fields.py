"""Each curvature matrix is the Jacobian of a *field*, a function `(params, batch) -> a tree like params`."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from functrans import grad, stop_gradient, tree, vjp, vmap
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


def _fisher_field(example_loss: Function, params: Tree, batch: Tree) -> Tree:
    """The empirical Fisher matrix is the Gauss-Newton matrix of half the mean square of the examples' losses."""

    def example_losses(params: Tree, batch: Tree) -> Tree:
        axes = tree.map(lambda leaf: 0 if getattr(leaf, "shape", ()) else None, batch)
        losses = vmap(example_loss, in_axes=(None, axes))(params, batch)
        if getattr(losses, "ndim", None) != 1 or np.iscomplexobj(losses):
            raise FunctransTypeError(
                "empirical_fisher needs an example_loss that returns one real scalar for one example.\n"
                "Reduce its result with np.sum."
            )
        return losses

    return _gauss_newton_field(
        example_losses, lambda losses, _: np.mean(np.square(losses)) / 2, params, batch
    )


# For each constructor: the name of its matrix, and its field, which takes the user's functions first.
FIELDS: dict[str, tuple[str, Function]] = {
    "hessian": ("Hessian", _gradient),
    "gauss_newton": ("Gauss-Newton", _gauss_newton_field),
    "empirical_fisher": ("empirical Fisher", _fisher_field),
}

"""Composable function transforms for ordinary NumPy code."""

from functrans import tree
from functrans.api.dense import hessian, jacfwd, jacobian, jacrev
from functrans.api.forward import hvp, jvp, linearize
from functrans.api.jit import jit
from functrans.api.recompute import recompute_grad, stop_gradient
from functrans.api.reverse import elementwise_grad, grad, value_and_grad, vjp
from functrans.api.trace import Program, trace
from functrans.api.vmap import vmap
from functrans.errors import FunctransError
from functrans.testing import check_grads

checkpoint = recompute_grad

__all__ = [
    "FunctransError",
    "Program",
    "check_grads",
    "checkpoint",
    "elementwise_grad",
    "grad",
    "hessian",
    "hvp",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "linearize",
    "recompute_grad",
    "stop_gradient",
    "trace",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
]

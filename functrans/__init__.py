"""Composable function transforms for ordinary NumPy code."""

import importlib as _importlib
import types as _types

from functrans import tree
from functrans.api.branches import cond, switch
from functrans.api.custom_forward import custom_jvp
from functrans.api.custom_reverse import custom_gradient, custom_vjp
from functrans.api.debug import debug_nans
from functrans.api.dense import hessian, jacfwd, jacobian, jacrev
from functrans.api.forward import hvp, jvp, linearize
from functrans.api.jit import jit
from functrans.api.loops import fori_loop, scan, while_loop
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
    "cond",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "debug_nans",
    "elementwise_grad",
    "fori_loop",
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
    "scan",
    "stop_gradient",
    "switch",
    "trace",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

# These load on first use, so that `import functrans` stays fast and needs no extra.
_LAZY_SUBMODULES = ("curvature", "data", "nn", "optim", "scipy")


def __getattr__(name: str) -> _types.ModuleType:
    if name not in _LAZY_SUBMODULES:
        raise AttributeError(f"module 'functrans' has no attribute {name!r}")
    return _importlib.import_module(f"functrans.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_SUBMODULES})

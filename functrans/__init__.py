"""Composable function transforms for ordinary NumPy code."""

import importlib as _importlib
import threading as _threading
import typing as _typing

from functrans import tree
from functrans.errors import FunctransError

if _typing.TYPE_CHECKING:
    from functrans.api.branches import cond, switch
    from functrans.api.custom_forward import custom_jvp
    from functrans.api.custom_reverse import custom_gradient, custom_vjp
    from functrans.api.debug import debug_nans
    from functrans.api.dense import hessian, jacfwd, jacobian, jacrev
    from functrans.api.forward import hvp, jvp, linearize
    from functrans.api.jit import jit
    from functrans.api.loops import fori_loop, scan, while_loop
    from functrans.api.recompute import checkpoint, recompute_grad, stop_gradient
    from functrans.api.reverse import elementwise_grad, grad, value_and_grad, vjp
    from functrans.api.trace import Program, trace
    from functrans.api.vmap import vmap
    from functrans.testing import check_grads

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

# Each of these loads on first use, so that a program waits only for what it uses, and needs no other extra.
_SUBMODULES = ("curvature", "data", "nn", "numpy", "optim", "scipy")
_NAMES_BY_MODULE = {
    "api.branches": "cond switch",
    "api.custom_forward": "custom_jvp",
    "api.custom_reverse": "custom_gradient custom_vjp",
    "api.debug": "debug_nans",
    "api.dense": "hessian jacfwd jacobian jacrev",
    "api.forward": "hvp jvp linearize",
    "api.jit": "jit",
    "api.loops": "fori_loop scan while_loop",
    "api.recompute": "checkpoint recompute_grad stop_gradient",
    "api.reverse": "elementwise_grad grad value_and_grad vjp",
    "api.trace": "Program trace",
    "api.vmap": "vmap",
    "testing": "check_grads",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
# Threads that began at different ends of the package would each wait for a module that the other is loading.
_LOADING = _threading.RLock()


def __getattr__(name: str) -> _typing.Any:
    if name not in _SUBMODULES and name not in _HOMES:
        raise AttributeError(f"module 'functrans' has no attribute {name!r}")
    with _LOADING:
        module = _importlib.import_module(f"functrans.{_HOMES.get(name, name)}")
    return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES, *_HOMES})

"""Composable function transforms for ordinary NumPy code."""

import importlib as _importlib
import threading as _threading
import typing as _typing

from functrans import tree
from functrans.errors import FunctransError

if _typing.TYPE_CHECKING:
    from functrans._src.transforms.control.branches import cond, switch
    from functrans._src.transforms.control.loops import fori_loop, scan, while_loop
    from functrans._src.transforms.custom.forward import custom_jvp
    from functrans._src.transforms.custom.reverse import custom_gradient, custom_vjp
    from functrans._src.transforms.debug.block import debug_nans
    from functrans._src.transforms.derivatives.dense import hessian, jacfwd, jacobian, jacrev
    from functrans._src.transforms.derivatives.forward import hvp, jvp, linearize
    from functrans._src.transforms.derivatives.reverse import elementwise_grad, grad, value_and_grad, vjp
    from functrans._src.transforms.jit.jitted import jit
    from functrans._src.transforms.recompute import checkpoint, recompute_grad, stop_gradient
    from functrans._src.transforms.trace import Program, trace
    from functrans._src.transforms.vmap import vmap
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
    "_src.transforms.control.branches": "cond switch",
    "_src.transforms.custom.forward": "custom_jvp",
    "_src.transforms.custom.reverse": "custom_gradient custom_vjp",
    "_src.transforms.debug.block": "debug_nans",
    "_src.transforms.derivatives.dense": "hessian jacfwd jacobian jacrev",
    "_src.transforms.derivatives.forward": "hvp jvp linearize",
    "_src.transforms.jit.jitted": "jit",
    "_src.transforms.control.loops": "fori_loop scan while_loop",
    "_src.transforms.recompute": "checkpoint recompute_grad stop_gradient",
    "_src.transforms.derivatives.reverse": "elementwise_grad grad value_and_grad vjp",
    "_src.transforms.trace": "Program trace",
    "_src.transforms.vmap": "vmap",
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

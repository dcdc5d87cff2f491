"""Composable function transforms for ordinary NumPy code."""

import importlib as _importlib
import threading as _threading
import typing as _typing

from functrans import _stored, tree as tree  # noqa: F401  (_stored lets version 1 pickles open)
from functrans.errors import (
    ConcretizationError as ConcretizationError,
    DeviceError as DeviceError,
    EscapedValueError as EscapedValueError,
    FunctransError as FunctransError,
    FunctransWarning as FunctransWarning,
    GuardError as GuardError,
    SliverError as SliverError,
    UnsupportedError as UnsupportedError,
)

__version__ = "0.2.0"

# Each of these loads on first use, so that a program waits only for what it uses, and needs no other extra.
_SUBMODULES = ("curvature", "data", "math", "nn", "numpy", "optim", "random", "scipy", "testing")
_NAMES_BY_MODULE = {
    "_src.array.row_sparse": "RowSparse",
    "_src.solvers.roots": "custom_root",
    "_src.transforms.control.branches": "cond switch",
    "_src.transforms.control.loops": "fori_loop scan while_loop",
    "_src.transforms.custom.forward": "custom_jvp",
    "_src.transforms.custom.reverse": "custom_gradient custom_vjp",
    "_src.transforms.debug.block": "debug_nans",
    "_src.transforms.debug.callbacks": "debug_callback debug_print",
    "_src.transforms.derivatives.dense": "hessian jacfwd jacobian jacrev",
    "_src.transforms.derivatives.forward": "hvp jvp linearize",
    "_src.transforms.derivatives.laplacian": "laplacian",
    "_src.transforms.derivatives.reverse": "elementwise_grad grad value_and_grad vjp",
    "_src.transforms.derivatives.sparse": "sparse_hessian sparse_jacobian",
    "_src.transforms.jit.jitted": "jit",
    "_src.transforms.recompute": "checkpoint recompute_grad stop_gradient",
    "_src.transforms.trace": "Program trace",
    "_src.transforms.traceable": "traceable",
    "_src.transforms.vmap": "vmap",
    "testing": "WrongDerivativeError check_grads",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
# Threads that began at different ends of the package would each wait for a module that the other is loading.
_LOADING = _threading.RLock()

if _typing.TYPE_CHECKING:  # a checker must not see `__getattr__`, or it would accept any misspelt name
    from functrans._surface import *  # noqa: F403
else:
    __all__ = sorted([*_HOMES, "tree", *[name for name in globals() if name.endswith(("Error", "Warning"))]])

    def __getattr__(name: str) -> object:
        if name not in _SUBMODULES and name not in _HOMES:
            raise AttributeError(f"module 'functrans' has no attribute {name!r}")
        with _LOADING:
            found = _importlib.import_module(f"functrans.{_HOMES.get(name, name)}")
        if name in _HOMES:
            found = getattr(found, name)
            found.__module__ = __name__  # where pickles name it
        return globals().setdefault(name, found)

    def __dir__() -> list[str]:
        return sorted([*__all__, *_SUBMODULES, "__version__", "errors"])

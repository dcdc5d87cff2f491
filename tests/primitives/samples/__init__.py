"""Operands for each primitive. The rule harness fails for a primitive that has none.

Each module here has `SAMPLES`, from a primitive's name to a Hypothesis strategy for a `Sample`.
"""

import importlib
import pkgutil
from typing import NamedTuple


class Sample(NamedTuple):
    """NumPy operands, near which the primitive is smooth, and its params. Floats are float64 or complex128."""

    operands: tuple
    params: dict
    # The same result from NumPy or SciPy, as a function of the operands, if the primitive has no ufunc.
    reference: object = None
    # For results that are not unique, such as eigenvectors: a NumPy function of the results that is.
    invariant: object = None
    # Further dtypes that the float64 operands may have. An elementwise primitive's signature says this itself.
    dtypes: tuple = ("float32",)
    # Other valid operands of the same types, for a batch. By default, floats are scaled and the rest reversed.
    others: tuple | None = None
    # The positions of float operands in which the primitive refuses a derivative.
    fixed: tuple = ()


def all_samples():
    modules = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
    return {name: strategy for module in modules for name, strategy in module.SAMPLES.items()}

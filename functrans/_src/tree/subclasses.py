"""Refusing the arrays that would mean something else as plain ones."""

import numpy as np

from functrans._src.tree.structure import leaves
from functrans.errors import FunctransTypeError


def refuse_masked(x: object, name: str) -> None:
    """`np.asarray` uncovers masked entries, also those of the arrays in a list."""
    if type(x) is not np.ndarray and any(
        isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf) for leaf in leaves(x)
    ):
        raise FunctransTypeError(
            f"There are masked entries in {name}, and the numbers under the mask would be used.\n"
            "Choose their values with `array.filled(value)`, or leave them out with `array.compressed()`."
        )


def refuse_matrix(x: object, name: str) -> None:
    if isinstance(x, np.matrix):
        raise FunctransTypeError(
            f"There is an np.matrix in {name}, whose `*` and `**` would become those of an array.\n"
            "Convert it with np.asarray, and write `@` for matrix products."
        )

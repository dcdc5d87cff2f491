"""SciPy's functions on traced values. Importing this package does not import SciPy."""

from functrans._src import functions  # noqa: F401  (registers NumPy's functions, and the arrays' methods)
from functrans._src.array.dispatch import FOREIGN_UFUNCS
from functrans._src.array.operators import FOREIGN_OPERATORS


def _register_special() -> None:
    import functrans._src.scipy.special  # noqa: F401


def _with_sparse(name: str, a: object, b: object) -> object:
    from functrans._src.scipy.sparse.matrix import operate

    return operate(name, a, b)


FOREIGN_UFUNCS["scipy.special"] = _register_special
FOREIGN_OPERATORS["scipy.sparse"] = _with_sparse

"""SciPy's functions on traced values. Importing this package does not import SciPy."""

from functrans._src import functions  # noqa: F401  (registers NumPy's functions, and the arrays' methods)
from functrans._src.array.dispatch import FOREIGN_UFUNCS


def _register_special() -> None:
    import functrans._src.scipy.special  # noqa: F401


FOREIGN_UFUNCS["scipy.special"] = _register_special

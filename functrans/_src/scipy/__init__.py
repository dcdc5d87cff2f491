"""SciPy's functions on traced values."""

from functrans._src import functions  # noqa: F401  (registers NumPy's functions, and the arrays' methods)

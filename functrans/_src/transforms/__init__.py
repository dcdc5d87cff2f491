"""The public transforms: arguments, trees, handles and checks."""

from functrans._src import functions  # noqa: F401  (registers NumPy's functions, and the arrays' methods)

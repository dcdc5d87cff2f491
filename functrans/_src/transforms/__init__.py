"""The public transforms: arguments, trees, handles and checks."""

from functrans._src import functions, scipy  # noqa: F401  (they register NumPy's functions and SciPy's ufuncs)

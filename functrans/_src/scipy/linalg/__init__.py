"""`scipy.linalg` on traced values."""

from functrans._src.scipy.linalg import banded, building, functions, logarithm, lu, spectral, systems  # noqa: F401

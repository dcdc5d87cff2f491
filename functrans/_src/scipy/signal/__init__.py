"""`scipy.signal` on traced values."""

from functrans._src.scipy.signal import functions, recursive  # noqa: F401

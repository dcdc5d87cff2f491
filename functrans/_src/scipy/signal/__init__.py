"""`scipy.signal` on traced values."""

from functrans._src.scipy.signal import functions  # noqa: F401

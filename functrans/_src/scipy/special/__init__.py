"""`scipy.special` on traced values."""

from functrans._src.scipy.special import bessel, elementary, erf, gamma, incomplete, softmax  # noqa: F401

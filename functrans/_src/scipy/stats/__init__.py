"""`scipy.stats` on traced values."""

from functrans._src.scipy.stats import bounded, continuous, discrete, distribution, entropy, multivariate  # noqa: F401

"""`scipy.optimize`, with its root finders and minimisers working on traced values."""

from functrans._src.mirror.modules import mirror as _mirror
from functrans._src.scipy.namespace import adapt as _adapt
from functrans._src.solvers import optimize as _ours  # noqa: F401

_mirror(__name__, _adapt)

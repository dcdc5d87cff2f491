"""`scipy.integrate`, with its ODE solvers and quadrature working on traced values."""

from functrans._src.mirror.modules import mirror as _mirror
from functrans._src.scipy.namespace import adapt as _adapt
from functrans._src.solvers import odes as _odes, quadrature as _ours  # noqa: F401

_mirror(__name__, _adapt)

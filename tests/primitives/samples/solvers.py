"""Samples for the primitives behind SciPy's solvers, on problems with closed forms."""

import numpy as np
from hypothesis import strategies as st

from functrans._src import primitives as ops
from functrans._src.ir import ArrayType
from functrans._src.solvers.odes import _Solver
from functrans._src.staging import stage
from tests.primitives.samples import Sample

NUMBER, VECTOR = (ArrayType(shape, np.dtype(float)) for shape in [(), (1,)])
NUMBERS = st.sampled_from([0.5, 0.8, 1.25]).map(np.float64)

_RATES = stage(lambda k, t, y: [-k * y], [NUMBER, NUMBER, VECTOR])
_SOLVER = _Solver(_RATES, "DOP853", (("rtol", 1e-13), ("atol", 1e-14)))
_RESIDUAL = stage(lambda k, x: [x - k], [VECTOR, VECTOR])
_INTEGRAND = stage(lambda k, x: [ops.reshape(k * k * x, (1,))], [NUMBER, NUMBER])


def _on_host(x):
    return Sample((x,), {"function": np.cbrt, "type": NUMBER, "batch": ()}, np.cbrt, dtypes=(), fixed=(0,))


def _root(k):
    """The root is an operand, which cannot move with the other one here. tests/solvers has the derivatives."""
    params = {"residual": _RESIDUAL, "batch": ()}
    return Sample((np.array([k]), np.array([k])), params, lambda x, k: x, dtypes=(), fixed=(0, 1))


def _ode(k):
    return Sample(
        (np.array([2.0]), np.array([0.0, 1.0]), np.array([0.3, 0.7]), k),
        {"rates": _RATES, "solver": _SOLVER, "batch": ()},
        lambda start, span, times, k: start * np.exp(-k * (times[:, None] - span[0])),
        dtypes=(),
    )


def _integral(k):
    return Sample(
        (np.float64(0.25), np.float64(1.5), k),
        {"integrand": _INTEGRAND, "own": _INTEGRAND, "phase": 0, "options": (), "batch": ()},
        lambda a, b, k: np.array([[k * k * (b * b - a * a) / 2], [0]]),
        invariant=lambda found: found[0],
        dtypes=(),
    )


SAMPLES = {make.__name__[1:]: NUMBERS.map(make) for make in (_on_host, _root, _ode, _integral)}

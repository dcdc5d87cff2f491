"""Matrix-free curvature: Hessian, Gauss-Newton and Fisher operators, and their spectra."""

from functrans._src.usercode import publish as _publish
from functrans.curvature._matrices import empirical_fisher, gauss_newton, hessian, kfac, ntk
from functrans.curvature._operator import Operator
from functrans.curvature._results import (
    ConvergenceError,
    ConvergenceWarning,
    Density,
    Eigenpairs,
    Estimate,
    Solution,
    StreamEigenpairs,
)

__all__ = [
    "ConvergenceError",
    "ConvergenceWarning",
    "Density",
    "Eigenpairs",
    "Estimate",
    "Operator",
    "Solution",
    "StreamEigenpairs",
    "empirical_fisher",
    "gauss_newton",
    "hessian",
    "kfac",
    "ntk",
]
_publish(__name__)

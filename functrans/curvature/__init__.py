"""Matrix-free curvature: Hessian, Gauss-Newton and Fisher operators, and their spectra."""

from functrans.curvature._operator import Operator

__all__ = ["Operator"]

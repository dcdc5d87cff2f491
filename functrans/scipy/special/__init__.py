"""`scipy.special` for traced values. Importing it also makes SciPy's own ufuncs take them."""

import scipy.special as _special

from functrans.scipy._namespace import mirror as _mirror
from functrans.scipy.special import _bessel, _elementary, _erf, _gamma, _incomplete, _softmax  # noqa: F401

_mirror(globals(), _special)

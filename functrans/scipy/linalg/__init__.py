"""`scipy.linalg` for traced values. No function overwrites a traced argument, whatever it is allowed."""

import scipy.linalg as _linalg

from functrans.scipy._namespace import mirror as _mirror
from functrans.scipy.linalg import _banded, _building, _functions, _logarithm, _lu, _spectral, _systems  # noqa: F401

_mirror(globals(), _linalg)

"""`scipy.linalg` for traced values. No function overwrites a traced argument, whatever it is allowed."""

import scipy.linalg as _linalg

from functrans._src.scipy import linalg as _ours  # noqa: F401
from functrans._src.scipy.namespace import mirror as _mirror

_mirror(globals(), _linalg)

"""`scipy.special` for traced values. Importing it also makes SciPy's own ufuncs take them."""

import scipy.special as _special

from functrans._src.scipy import special as _ours  # noqa: F401
from functrans._src.scipy.namespace import mirror as _mirror

_mirror(globals(), _special)

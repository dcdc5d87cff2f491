"""`scipy.special` for traced values. Importing it also makes SciPy's own ufuncs take them."""

from functrans._src.mirror.modules import mirror as _mirror
from functrans._src.scipy import special as _ours  # noqa: F401
from functrans._src.scipy.namespace import adapt as _adapt

_mirror(__name__, _adapt)

"""`scipy.ndimage`, with its filters and interpolation working on traced values."""

from functrans._src.mirror.modules import mirror as _mirror
from functrans._src.scipy.namespace import adapt as _adapt
from functrans._src.scipy.ndimage import filters as _filters, sampling as _ours  # noqa: F401

_mirror(__name__, _adapt)

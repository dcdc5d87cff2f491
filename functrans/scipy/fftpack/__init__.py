"""`scipy.fftpack`, with its transforms working on traced values."""

from functrans._src.mirror.modules import mirror as _mirror
from functrans._src.scipy import fourier as _ours  # noqa: F401
from functrans._src.scipy.namespace import adapt as _adapt

_mirror(__name__, _adapt)

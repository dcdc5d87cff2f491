"""`scipy.signal`, with its convolutions and correlations working on traced values."""

import scipy.signal as _signal

from functrans._src.scipy import signal as _ours  # noqa: F401
from functrans._src.scipy.namespace import mirror as _mirror

_mirror(globals(), _signal)

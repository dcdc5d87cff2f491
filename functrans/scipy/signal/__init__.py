"""`scipy.signal`, with its convolutions and correlations working on traced values."""

import scipy.signal as _signal

from functrans.scipy._namespace import mirror as _mirror
from functrans.scipy.signal import _functions  # noqa: F401

_mirror(globals(), _signal)

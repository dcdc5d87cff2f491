"""`scipy.stats`, with the usual distributions working on traced values, frozen or not."""

import scipy.stats as _stats

from functrans.scipy._namespace import mirror as _mirror
from functrans.scipy.stats import _continuous, _discrete, _distribution, _entropy, _multivariate  # noqa: F401

_mirror(globals(), _stats, _distribution.stand_in)

"""`scipy.stats`, with the usual distributions working on traced values, frozen or not."""

import scipy.stats as _stats

from functrans._src.scipy import stats as _ours
from functrans._src.scipy.namespace import mirror as _mirror

_mirror(globals(), _stats, _ours.distribution.stand_in)

"""`scipy.stats`, with the usual distributions working on traced values, frozen or not."""

from functrans._src.mirror.modules import mirror as _mirror
from functrans._src.scipy.stats.distribution import adapt_stats as _adapt

_mirror(__name__, _adapt)

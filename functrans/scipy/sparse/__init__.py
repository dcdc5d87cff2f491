"""`scipy.sparse`, with its matrices and arrays working on traced values."""

from functrans._src.mirror.modules import mirror as _mirror
from functrans._src.scipy.namespace import adapt as _adapt
from functrans._src.scipy.sparse import building as _ours  # noqa: F401

_mirror(__name__, _adapt)

"""`scipy.linalg` for traced values. No function overwrites a traced argument, whatever it is allowed."""

from functrans._src.mirror.modules import mirror as _mirror
from functrans._src.scipy import linalg as _ours  # noqa: F401
from functrans._src.scipy.namespace import adapt as _adapt

_mirror(__name__, _adapt)

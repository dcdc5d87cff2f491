"""Python's `math`, for code that computes with traced numbers: `import functrans.math as math`.

For plain numbers, each function is `math`'s own.
"""

from functrans._src import functions as _functions  # noqa: F401  (registers NumPy's functions, and the arrays' methods)
from functrans._src.mirror.modules import mirror as _mirror
from functrans._src.mirror.numbers import adapt as _adapt

_mirror(__name__, _adapt)

"""NumPy's namespace, for code that builds arrays from traced values: `import functrans.numpy as np`.

Outside a transform, each function returns what NumPy's returns. Inside one, it also takes lists of traced
values, and every array that it returns accepts them.
"""

from functrans._src import functions as _functions  # noqa: F401  (registers NumPy's functions, and the arrays' methods)
from functrans._src.mirror.modules import mirror as _mirror
from functrans._src.mirror.names import adapt as _adapt

# NumPy's other modules (ma, testing, typing, ...) make no arrays that could hold traced values.
_mirror(__name__, _adapt, subpackages=("fft", "lib", "linalg", "polynomial", "random"))

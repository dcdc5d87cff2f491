"""NumPy's namespace, for code that builds arrays from traced values: `import functrans.numpy as np`.

Outside a transform, each function returns what NumPy's returns. Inside one, it also takes lists of traced
values, and every array that it returns accepts them.
"""

from functrans._src import functions as _functions  # noqa: F401  (registers NumPy's functions, and the arrays' methods)
from functrans._src.mirror import modules as _modules

_modules.install(__name__)

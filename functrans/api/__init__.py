"""The public transforms: arguments, trees, handles and checks."""

import functrans.numpy._functions  # noqa: F401  (registers NumPy's functions and the methods of traced arrays)

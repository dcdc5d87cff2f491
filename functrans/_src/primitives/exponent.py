"""The binary exponent of a float."""

import numpy as np

from functrans._src.core import no_derivative
from functrans._src.primitives.pointwise import elementwise, ufunc_signature

_real_loop = ufunc_signature(np.cbrt)

binary_exponent = elementwise(
    "binary_exponent",
    impl=lambda x: np.frexp(x)[1],
    signature=lambda kinds: (_real_loop(kinds)[0], np.dtype(np.intc)),
    jvp=no_derivative,
)

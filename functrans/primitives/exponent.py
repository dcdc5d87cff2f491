"""The binary exponent of a float."""

import numpy as np

from functrans.core import no_derivative
from functrans.primitives.pointwise import elementwise

binary_exponent = elementwise(
    "binary_exponent",
    impl=lambda x: np.frexp(x)[1],
    signature=lambda kinds: (kinds[0], np.dtype(np.intc)),
    jvp=no_derivative,
)

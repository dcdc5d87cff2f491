"""The generated code reuses buffers, and never one whose values are still needed."""

import numpy as np
from hypothesis import given, settings, strategies as st

from functrans._src import primitives as ops
from functrans._src.backends.numpy.source import numpy_function
from functrans._src.core import evaluate, type_of
from functrans._src.staging import stage
from tests.laws import assert_close, normal, peak_bytes

X = normal(80, 80)  # large enough for a ufunc to write into a dead temporary
ROW, FLIPPED = ops.Slice.of(X.shape, [1]), ops.Slice.of(X.shape, [slice(None, None, -1)])
STEPS = [
    lambda a, b: ops.sin(a),
    lambda a, b: a - b,
    lambda a, b: a + b[1],
    lambda a, b: a.mT,
    lambda a, b: a[::-1],
    lambda a, b: ops.stop_gradient(a),
    lambda a, b: ops.reshape(ops.reshape(a, (X.size,)), X.shape),
    lambda a, b: ops.broadcast(a[1], X.shape),
    lambda a, b: ops.update_slice(a, b[:, 2], ROW),
    lambda a, b: ops.add_slice(a, b, FLIPPED),
    lambda a, b: ops.scatter_add(a, b[:3], [np.array([1, 1, 0])], [0]),
    lambda a, b: a + X,
]
recent = st.integers(1, 4)


@settings(max_examples=200)
@given(st.lists(st.tuples(st.sampled_from(STEPS), recent, recent), min_size=3, max_size=10), recent)
def test_random_programs_equal_the_interpreter(steps, other):
    def function(x):
        values = [x] * 4
        for step, first, second in steps:
            values.append(step(values[-first], values[-second]))
        return [values[-1], values[-other][1]]

    program, x = stage(function, [type_of(X)]), X.copy()
    for _ in range(2):
        assert_close(numpy_function(program)(x), evaluate(program, [X]))
    assert_close(x, X, 0)


def test_a_chain_of_ufuncs_and_updates_takes_one_buffer():
    def function(x):
        for _ in range(5):
            x = ops.sin(x)
            x = ops.update_slice(x, x[0], ROW)
        return [x]

    assert peak_bytes(numpy_function(stage(function, [type_of(X)])), X) < 1.5 * X.nbytes

import numpy as np

from tests.laws import after, bumped, cases, check_aliasing, check_call, check_values


def filled(array, value):
    array[0] = value
    return array


@cases(
    lambda s, t, x: (np.array([[s, 1], [t, s]], like=x), np.asarray([s, t], complex, like=x)),
    lambda A: (np.ascontiguousarray(A.T, like=A), np.asfortranarray(A, like=A), np.array(A, ndmin=3, like=A)),
    lambda s, x: (np.full((2, 3), s, like=x), np.full((2, 3), x, like=x)),
    lambda s, x: [filled(make(3, like=x), s) for make in (np.zeros, np.ones, np.eye, np.identity, np.tri)],
    lambda s, x: (filled(np.arange(3.0, like=x), s), filled(np.empty(1, like=x), s)),
)
def test_calls(f):
    check_call(f, dtypes=(np.float32,))


def test_asarray_is_the_array_itself_and_array_is_a_copy():
    check_aliasing(lambda A: (np.asarray(A, like=A), np.asanyarray(A, like=A), np.array(A, like=A)))
    check_values(lambda A: after(A, bumped(np.asarray(A, like=A))))


def test_a_traced_size():
    check_values(lambda x, n: filled(np.zeros(n, like=x), x[0]), np.ones(2), np.int64(3))

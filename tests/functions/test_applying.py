import numpy as np

from tests.laws import after, bumped, cases, check_call, check_refusal, check_values


@cases(
    lambda T: [np.apply_along_axis(np.sum, axis, T[:, :2, :2]) for axis in (0, 1, -1)],
    lambda T: np.apply_along_axis(lambda row, k, n: np.tile(row * k, (n, 1)), 1, T[..., :2], 2, n=5),
    lambda x: np.apply_along_axis(lambda row: [row[0], 1], 0, x),
    lambda T: (np.apply_over_axes(np.sum, T, [0, -1]), np.apply_over_axes(np.cumsum, T, 1)),
)
def test_calls(f):
    check_call(f)


def test_the_function_may_branch_and_write():
    check_call(lambda A: np.apply_along_axis(lambda r: r if r[0] > 0 else -r, 1, A), dtypes=(), vmap=False)
    check_values(lambda A: after(A, np.apply_along_axis(bumped, 0, A)))


def test_the_function_may_reuse_its_result():
    check_values(lambda A, x: np.apply_along_axis(lambda row: bumped(x), 1, A))


@cases(
    lambda E: np.apply_along_axis(np.sum, 1, E),
    lambda T: np.apply_over_axes(lambda a, axis: a.sum(), T, 0),
)
def test_refusals(f):
    check_refusal(f)

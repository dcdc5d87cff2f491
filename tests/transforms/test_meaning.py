"""A wrapped function does to its arguments, and with its types, what the plain one does. Otherwise it raises."""

import collections
import contextlib
import dataclasses
import functools
import math

import numpy as np
import pytest

import functrans as ft
from tests.laws import assert_close, refuses

WRAPPERS = {
    "jit": ft.jit,
    "recompute_grad": ft.recompute_grad,
    "vmap": lambda f: lambda *rows: ft.vmap(f)(*[x[None] for x in rows])[0],
    "cond": lambda f: lambda *args: ft.cond(np.True_, f, lambda *args: 0.0, *args),
}
X = np.array([1.0, 2.0, 4.0])


def squares_in_place(x):
    x *= x
    return x[0]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_write_reaches_the_callers_array(wrapper):
    wrapped, x = WRAPPERS[wrapper](squares_in_place), X.copy()
    for _ in range(2):
        wrapped(x)
    assert_close(x, X**4)

    def loss(x):
        y = 2 * x
        wrapped(y[1:])
        return y.sum()

    for gradient in ft.grad(loss), ft.jit(ft.grad(loss)):
        assert_close(gradient(X), np.array([2.0, 16, 32]))


def test_an_argument_that_is_returned_is_a_result():
    x = X.copy()
    assert_close(ft.jit(lambda x: x.__imul__(2))(x), 2 * X)
    assert_close(x, X)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_write_that_another_argument_would_see_is_refused(wrapper):
    wrapped, x = WRAPPERS[wrapper](lambda a, b: squares_in_place(a) + b.sum()), np.ones(4)
    wrapped(x[:2], x[2:])
    with refuses(ValueError, "shares memory"):
        wrapped(x[:2], x[1:3])


def test_a_write_that_a_captured_array_would_see_is_refused():
    x = np.ones(2)
    with refuses(ValueError, "shares memory"):
        ft.jit(lambda a: squares_in_place(a) + x.sum())(x)


def test_writes_that_cannot_be_passed_on_are_refused():
    for call in [
        lambda: ft.scan(lambda c, x: (c, squares_in_place(x)), 0.0, np.ones((2, 2))),
        lambda: ft.vmap(lambda x, shared: x + squares_in_place(shared), (0, None))(X, np.ones(2)),
        lambda: ft.jit(lambda state: state.update(n=state["n"] + 1))({"n": 1.0}),
        lambda: ft.recompute_grad(lambda x, found: found.append(x))(X, []),
    ]:
        with refuses(ValueError, "would be lost"):
            call()
    assert ft.jit(lambda state: state.update(n=state["n"] + 1) or state)({"n": 1.0}) == {"n": 2.0}


@pytest.mark.parametrize("wrapper", [ft.jit, ft.recompute_grad])
def test_a_returned_view_is_a_view_inside_a_transform(wrapper):
    def loss(x):
        y = 2 * x
        wrapper(lambda y: y[1:][::-1])(y)[0] *= 3
        return y.sum()

    assert_close(ft.grad(loss)(X), np.array([2.0, 2, 6]))


@dataclasses.dataclass
class Layer:
    w: float
    gain = 1.0

    @functools.cached_property
    def double(self):
        return 2 * self.w


class Pair(collections.namedtuple("Pair", "w")):
    gain = 1.0


@pytest.mark.parametrize("cls", [Layer, Pair])
def test_an_attribute_that_is_no_field(cls):
    layer, compiled = cls(2.0), ft.jit(lambda layer: layer.w * layer.gain)
    assert compiled(layer) == 2
    layer.gain = 3.0
    assert compiled(layer) == 6 and ft.grad(compiled)(layer).w == 3


def test_a_cached_property_is_computed_again():
    layer = Layer(1.0)
    assert layer.double == 2 == ft.grad(ft.jit(lambda layer: layer.double))(layer).w


def by_python(step, carry, xs):
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return np.asarray(carry, float), np.array(ys, float)


@pytest.mark.parametrize("length", [0, 1, 3])
@pytest.mark.parametrize(
    ("start", "dtype"),
    [(np.int64(1000), np.int8), (np.int64(5), np.uint8), (np.float64(1e5), np.float16), (2j, float)],
)
def test_the_first_step_sees_the_dtype_that_it_was_given(start, dtype, length):
    def step(previous, x):
        return x, abs(x - previous) / 1000

    xs = np.array([3, 4, 6], dtype)[:length]
    want = by_python(step, abs(start) if not length else start, xs)[1]
    for scan in ft.scan, ft.jit(ft.scan):
        assert_close(np.asarray(scan(step, start, xs)[1], float), want, 1e-3)
    assert_close(np.asarray(ft.scan(step, start, xs[::-1], None, True)[1][::-1], float), want, 1e-3)


def test_the_first_step_of_the_other_loops():
    def body(c):
        return (c // 100).astype(np.int8)

    start = np.int64(12_345)
    assert ft.while_loop(lambda c: c > 9, body, start) == 1
    assert ft.fori_loop(0, 2, lambda i, c: body(c), start) == 1
    assert ft.jit(lambda n: ft.fori_loop(0, n, lambda i, c: body(c), start))(0) == start


def test_python_integers_do_not_wrap_around():
    assert ft.fori_loop(0, 60, lambda i, n: 2 * n, 1) == 2**60
    with refuses(OverflowError, "int64"):
        ft.fori_loop(0, 70, lambda i, n: 2 * n, 1)
    with refuses(OverflowError, "out of bounds for int8"):
        ft.fori_loop(0, 200, lambda i, n: n + i, np.int8(0))
    small, product = (
        np.array([3, 200], np.uint8),
        ft.jit(lambda a, n: (a * n, a > -n, np.clip(a, 0, 300 * n))),
    )
    assert_close(product(small, 1), (small, np.array([True, True]), small))
    with pytest.raises(OverflowError):
        product(small, 256)
    assert ft.jit(lambda a: a > -1)(np.zeros(1, np.uint64))


def with_fallback(fallback):
    def f(x):
        try:
            return math.exp(x)
        except TypeError:
            return fallback(x)

    return f


def into_a_plain_array(x):
    out = np.zeros(1)
    with contextlib.suppress(ValueError, TypeError):
        out[0] = x
    return out[0] + x


@pytest.mark.parametrize("f", [with_fallback(lambda x: 0 * x), into_a_plain_array])
def test_a_swallowed_refusal_is_raised_again(f):
    for call in ft.grad(f), ft.jacfwd(f), ft.jit(ft.grad(f)), lambda x: ft.vmap(f)(X):
        with pytest.raises(ft.ConcretizationError):
            call(1.0)


def test_a_fallback_that_gives_the_plain_value_is_allowed():
    assert_close(ft.grad(with_fallback(np.exp))(1.0), np.exp(1.0))
    assert_close(ft.vmap(with_fallback(np.exp))(X), np.exp(X))


def test_a_compiled_function_may_catch_a_failed_factorisation():
    def factor(a):
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return 0 * a

    compiled = ft.jit(factor)
    assert_close([compiled(-np.eye(2)), compiled(np.eye(2))], [0 * np.eye(2), np.eye(2)])


@pytest.mark.parametrize(
    "f", [lambda x: x / x.sum(), np.cumsum, lambda x: x[::-1], lambda x: x - 1e-3 * x[0]]
)
def test_elementwise_grad_refuses_a_function_that_mixes_entries(f):
    for slopes in ft.elementwise_grad(f), ft.jit(ft.elementwise_grad(f)):
        with refuses(ValueError, "mixes entries"):
            slopes(X)


def test_elementwise_grad_allows_any_spelling_of_an_elementwise_function():
    assert_close(
        ft.elementwise_grad(lambda x: np.sin(np.outer(x, [1, 2])).sum(1))(X), np.cos(X) + 2 * np.cos(2 * X)
    )


def test_rules_that_are_not_linear_are_refused():
    forgetful, clipping, clip = (
        ft.custom_jvp(f) for f in (np.square, np.positive, lambda t: np.clip(t, -1, 1))
    )
    forgetful.defjvp(lambda xs, dxs: (xs[0] ** 2, 2 * xs[0]))
    clip.defjvp(lambda xs, dxs: (clip(xs[0]), dxs[0] * (abs(xs[0]) < 1)))
    clipping.defjvp(lambda xs, dxs: (xs[0], clip(3 * dxs[0])))
    for f in forgetful, clipping:
        for slope in ft.grad(f), ft.jit(ft.grad(f)), ft.grad(ft.jit(f)), ft.grad(ft.recompute_grad(f)):
            with pytest.raises(ft.FunctransError, match="jvp rule"):
                slope(3.0)


def test_a_rule_may_apply_a_product_that_tests_for_zero():
    times = ft.custom_jvp(lambda x, y: np.where(y == 0, 0.0, x * y))
    times.defjvp(lambda p, t: (times(*p), times(t[0], p[1]) + times(p[0], t[1])))
    assert ft.grad(times, (0, 1))(2.0, 3.0) == (3, 2)


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_a_plain_generator_may_not_shuffle_rows():
    def total(rows):
        np.random.default_rng(0).shuffle(rows)
        return rows.sum()

    with refuses(TypeError, "permutation"):
        ft.grad(total)(np.ones((6, 2)))


@pytest.mark.parametrize("jacobian", [ft.jacfwd, ft.jacrev, ft.jacobian, ft.hessian])
def test_dense_derivatives_take_has_aux(jacobian):
    found, aux = jacobian(lambda x: (np.sum(x**3), {"twice": 2 * x}), 0, True)(X)
    assert_close((found, aux), (np.diag(6 * X) if jacobian is ft.hessian else 3 * X**2, {"twice": 2 * X}))


def test_a_float32_sum_over_many_rows_keeps_its_digits():
    rows = np.ones((300_000, 4), np.float32)
    gradient = ft.grad(lambda bias: np.mean(rows + bias))
    for found in gradient, ft.jit(gradient):
        assert_close(found(rows[0]), rows[0] / 4, 1e-6)

"""Code with plain imports gives its own values and the derivatives of differences, and nothing else can tell."""

import dataclasses
import functools
import linecache
import math
import pickle
import threading
from math import exp

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.special

import functrans as ft
import functrans.math
from tests.laws import assert_close, assert_is_gradient, cases, normal, refuses

X = np.array([0.4, 1.3, 0.7])


def filled(x, make=np.zeros):
    y = make(3)
    for i in range(3):
        y[i] = math.sin(x[i]) * exp(float(x[i - 1]))
    return y


@dataclasses.dataclass
class Spring:
    stiffness: float

    def __post_init__(self):
        self.state = np.ones(2)
        self.state[0] = math.sqrt(self.stiffness)

    @property
    def period(self):
        return math.tau / self.state[0]

    @functools.cached_property
    def energy(self):
        return math.hypot(*self.state)

    def __mul__(self, other):
        return Spring(math.pow(self.stiffness, other))

    def __getitem__(self, i):
        return math.log1p(self.state[i])

    def __call__(self, t):
        return math.cos(t * self.period)


def generated(x):
    yield from (math.atan2(a, 2) for a in x)


@cases(
    lambda x: filled(x).sum(),
    lambda x: functools.partial(filled, make=np.empty)(x)[1],
    lambda x: Spring(x[0]).period + Spring(x[1]).energy + (Spring(x[2]) * x[0])[0] + Spring(x[0])(x[1]),
    lambda x: math.fsum(generated(x)) + math.prod(map(math.erf, x)) + max(x, key=math.cos),
    lambda x: (lambda a: math.sin(a))(x[0]) * (lambda a: math.cosh(a))(x[1]),
    lambda x: np.array([x[0], 1.0]) @ np.eye(2).dot(x[1:]) + x[0].item() + complex(x[0], x[1]).imag,
    lambda x: scipy.special.logsumexp(x) + scipy.optimize.brentq(lambda y: exp(y) - x[0], -5, 5, xtol=1e-15),
    lambda x: scipy.integrate.quad(lambda t: exp(-x[0] * t * t), 0, x[1])[0],
)
def test_plain_code_in_every_mode(f):
    ours, points = ft.traceable(f), np.stack([X, 1.1 * X])
    assert ours(X) == f(X)
    for value, slope in (ft.value_and_grad(ours)(X), ft.jit(ft.value_and_grad(ours))(X)):
        assert_close(np.float64(value), np.float64(f(X)))
        assert_is_gradient(slope, f, X)
    assert_close(ft.jacfwd(ours)(X), slope, 1e-7)
    assert_is_gradient(ft.hessian(ours)(X)[0], lambda x: ft.grad(ours)(x)[0], X)
    assert_close(ft.jit(ours)(points[1]) + np.float64(0), np.float64(f(points[1])))


def test_it_vectorises_and_reaches_the_bodies_of_inner_transforms():
    xs = normal(4, 3)
    want = np.stack([filled(x) for x in xs])
    assert_close(ft.vmap(ft.traceable(filled))(xs), want)
    assert_close(ft.jit(ft.traceable(lambda xs: ft.vmap(filled)(xs)))(xs), want)


def test_other_threads_and_modules_see_the_originals():
    seen = []

    def look():
        seen.extend([type(np.zeros(2)), math.sin is functrans.math.sin, filled.__code__])

    def f(x):
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        return filled(x).sum()

    code = filled.__code__
    ft.grad(ft.traceable(f))(X)
    assert seen == [np.ndarray, False, code]


def test_a_cache_is_left_with_plain_arrays():
    cache = {}

    def f(x):
        if "weights" not in cache:
            cache["weights"] = np.ones(3)
        return cache["weights"] @ x

    assert_close(ft.grad(ft.traceable(f))(X), np.ones(3))
    assert type(cache["weights"]) is np.ndarray


def test_jit_notices_a_change_to_what_was_read():
    scale = [2.0]
    f = ft.jit(ft.traceable(lambda x: scale[0] * filled(x)))
    for scale[0] in (2.0, 3.0):
        assert_close(f(X), scale[0] * filled(X))


def test_it_pickles():
    assert_close(
        pickle.loads(pickle.dumps(ft.jacrev(ft.traceable(filled))))(X), ft.jacfwd(ft.traceable(filled))(X)
    )


def _defined(monkeypatch, name, loaded, shown):
    """As a notebook defines a function: its text is in linecache alone."""
    monkeypatch.setitem(linecache.cache, name, (len(shown), None, shown.splitlines(True), name))
    exec(compile(loaded, name, "exec"), namespace := {"math": math, "__name__": "__main__"})
    return namespace["f"]


def test_a_function_from_a_cell(monkeypatch):
    text = "def f(x):\n    return math.sin(x)\n"
    assert ft.grad(ft.traceable(_defined(monkeypatch, "<cell 1>", text, text)))(1.0) == pytest.approx(
        math.cos(1)
    )


def test_a_source_that_has_changed_is_never_run(monkeypatch):
    f = _defined(monkeypatch, "<cell 2>", *[f"def f(x):\n    return math.{g}(x)\n" for g in ("sin", "exp")])
    with pytest.raises(ft.ConcretizationError) as caught:
        ft.grad(ft.traceable(f))(1.0)
    assert "is not what was loaded" in caught.value.__notes__[-1]


@pytest.mark.parametrize(
    "name",
    [
        "acos",
        "asin",
        "asinh",
        "atan",
        "atanh",
        "cbrt",
        "cos",
        "degrees",
        "erfc",
        "exp2",
        "expm1",
        "fabs",
        "gamma",
        "lgamma",
        "log",
        "log2",
        "sqrt",
        "tanh",
    ],
)
def test_math_has_the_values_and_slopes_of_math(name):
    ours, theirs = getattr(functrans.math, name), getattr(math, name)
    assert type(ours(0.3)) is float and ours(0.3) == theirs(0.3)
    value, slope = ft.value_and_grad(ours)(0.3)
    assert value == pytest.approx(theirs(0.3), 1e-14)
    assert slope == pytest.approx((theirs(0.3 + 1e-6) - theirs(0.3 - 1e-6)) / 2e-6, 1e-7)


def test_math_takes_no_arrays():
    with refuses(TypeError, "is no float"):
        ft.grad(lambda x: functrans.math.sin(x).sum())(X)

import inspect
import threading
import traceback

import numpy as np
import pytest

import functrans as ft

X = np.array([0.5, 0.0, 2.0])


def line_of(f, text):
    lines, first = inspect.getsourcelines(f)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


def forward_nan(x):
    y = x - 1
    z = np.log(y)
    return np.sum(z * 2)


def backward_nan(x):
    """Finite, but the slope of the product meets inf and -inf."""
    y = x[1] * np.ones(2)
    return np.sum(np.sqrt(y) * np.array([1.0, -1.0]))


def masked(x):
    roots = np.sqrt(x)
    return np.sum(np.where(x > 0, roots, 0))


def in_scan(f, **options):
    return lambda x: ft.scan(lambda total, _: (total + f(x), None), 0.0, length=4, **options)[0]


WAYS = {
    "plain": lambda f: f,
    "jit": ft.jit,
    "jit numpy": lambda f: ft.jit(f, backend="numpy"),
    "vmap": lambda f: lambda x: ft.vmap(f)(np.stack([x, x])).sum(),
    "recompute": ft.recompute_grad,
    "scan": in_scan,
    "scan recompute": lambda f: in_scan(f, recompute=True),
    "while": lambda f: (
        lambda x: ft.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] + f(x)), (0, 0.0))[1]
    ),
    "cond": lambda f: lambda x: ft.cond(x[0] > 0, f, np.sum, x),
}
DERIVATIVES = {
    "grad": ft.grad,
    "jit of grad": lambda f: ft.jit(ft.grad(f)),
    "jvp": lambda f: lambda x: ft.jvp(f, (x,), (np.ones(3),))[1],
    "hvp": lambda f: lambda x: ft.hvp(f)(x, np.ones(3)),
}


@pytest.mark.parametrize("outer", [lambda f: f, *DERIVATIVES.values()], ids=["value", *DERIVATIVES])
@pytest.mark.parametrize("way", WAYS)
def test_a_forward_nan_names_the_operation_and_the_line(way, outer):
    with pytest.raises(FloatingPointError, match="NaN in the result of `log`") as caught, ft.debug_nans():
        outer(WAYS[way](forward_nan))(X)
    assert isinstance(caught.value, ft.FunctransError)
    assert line_of(forward_nan, "np.log") in str(caught.value)


@pytest.mark.parametrize("outer", ["grad", "jit of grad"])
@pytest.mark.parametrize("way", WAYS)
def test_a_backward_nan_names_the_forward_line(way, outer):
    with pytest.raises(FloatingPointError, match="backward pass of `multiply`") as caught, ft.debug_nans():
        DERIVATIVES[outer](WAYS[way](backward_nan))(X)
    assert line_of(backward_nan, "np.ones(2)") in str(caught.value)


@pytest.mark.parametrize("outer", DERIVATIVES)
@pytest.mark.parametrize("way", WAYS)
def test_a_masked_slope_is_no_fault_and_results_are_unchanged(way, outer):
    f = DERIVATIVES[outer](WAYS[way](masked))
    with ft.debug_nans():
        found = f(X)
    np.testing.assert_allclose(found, DERIVATIVES[outer](WAYS[way](masked))(X))


@pytest.mark.parametrize("way", WAYS)
def test_strict_finds_a_strong_zero(way):
    with (
        pytest.raises(FloatingPointError, match=r"strong zero .* `sqrt`") as caught,
        ft.debug_nans(strict=True),
    ):
        ft.grad(WAYS[way](masked))(X)
    assert line_of(masked, "np.sqrt") in str(caught.value)


def test_strict_finds_a_strong_zero_in_a_matrix_product():
    a = np.array([[1.0, 2, 3], [np.inf, 1, 1]])
    with pytest.raises(FloatingPointError, match="strong zero"), ft.debug_nans(strict=True):
        ft.grad(lambda x: (a @ x)[0])(X)


@pytest.mark.parametrize("transform", [lambda f: f, ft.grad, ft.jit])
def test_strict_finds_an_overflow(transform):
    f = transform(lambda x: np.log1p(np.exp(x)))
    with np.errstate(over="ignore"), ft.debug_nans():
        f(800.0)
    with pytest.raises(FloatingPointError, match=r"Overflow .* `exp`"), ft.debug_nans(strict=True):
        f(800.0)


def test_cotangents_that_cancel_in_an_argument():
    with pytest.raises(FloatingPointError, match="an argument of"), ft.debug_nans():
        ft.grad(lambda x: np.sqrt(x) - np.cbrt(x))(0.0)


@pytest.mark.parametrize("transform", [ft.grad, ft.jacfwd, lambda f: ft.jit(ft.grad(f))])
def test_entries_that_our_own_code_discards_are_no_fault(transform):
    pytest.importorskip("scipy")
    from functrans.scipy import stats

    def f(x):
        return np.sum(stats.lognorm.pdf(x, 1.0) + np.sqrt(x, where=x > 0, out=np.zeros_like(x)))

    with ft.debug_nans():
        found = transform(f)(X - 1)
        with pytest.raises(FloatingPointError):
            transform(lambda x: np.sum(np.sqrt(x, where=x < 0, out=np.zeros_like(x))))(X - 1)
    np.testing.assert_allclose(found, transform(f)(X - 1))


@pytest.mark.parametrize("transform", [ft.grad, ft.jacfwd, lambda f: ft.jit(ft.grad(f))])
def test_a_distribution_is_checked_by_its_result_alone(transform):
    pytest.importorskip("scipy")
    from functrans.scipy import stats

    x = np.array([-0.5, 0.25, 1.5])
    with ft.debug_nans():
        # The density of beta(2, 2) is 6x(1 - x), and the tail of gamma(1) is exp(-x).
        np.testing.assert_allclose(transform(lambda x: stats.beta.pdf(x, 2, 2).sum())(x), [0, 3, 0])
        np.testing.assert_allclose(transform(lambda x: stats.gamma.logsf(x, 1).sum())(x), [0, -1, -1])
        with pytest.raises(FloatingPointError, match=r"result of `scipy\.stats\.norm\.pdf`"):
            transform(lambda x: stats.norm.pdf(1.0, scale=x).sum())(x)


def test_a_function_of_the_users_may_have_any_name():
    def isscalar(x):
        return isinstance(x, float)

    def array_function(x):
        return np.log(x - 2) if isscalar(x) else x

    with pytest.raises(FloatingPointError, match="of `log` at"), ft.debug_nans():
        ft.grad(array_function)(1.0)


def test_the_users_errstate_hides_nothing():
    with pytest.raises(FloatingPointError, match="`log`"), ft.debug_nans(), np.errstate(all="ignore"):
        ft.grad(forward_nan)(X)


def test_a_composed_function_is_named():
    with pytest.raises(FloatingPointError, match="inside `var`"), ft.debug_nans():
        ft.grad(np.var)(np.array([np.inf, 1.0]))


@pytest.mark.parametrize("transform", [ft.grad, lambda f: ft.jit(ft.grad(f))])
def test_a_nan_from_a_custom_rule(transform):
    @ft.custom_vjp
    def twice(x):
        return 2 * x

    twice.defvjp(lambda x: (twice(x), None), lambda _, g: (g * np.nan,))
    with pytest.raises(FloatingPointError, match=r"backward pass|multiply"), ft.debug_nans():
        transform(lambda x: twice(np.sin(x)))(1.0)


def test_a_cached_function_is_checked_only_inside_the_block():
    f = ft.jit(forward_nan)
    assert np.isnan(f(X))
    with ft.debug_nans():
        assert f(X + 2) == pytest.approx(forward_nan(X + 2))
        with pytest.raises(FloatingPointError):
            f(X)
    assert np.isnan(f(X))


@pytest.mark.parametrize("transform", [ft.grad, ft.jit])
def test_a_block_inside_the_function(transform):
    def f(x):
        with ft.debug_nans():
            return forward_nan(x)

    with pytest.raises(FloatingPointError, match="`log`"):
        transform(f)(X)


def test_writes_and_branches_work_while_checking():
    def f(x):
        y = x * 2
        for i in range(1, 3):
            y[i] += y[i - 1] * x[i] if y[0] > 0 else 0
        return np.sum(y[np.array([0, 2, 2])] ** 2)

    with ft.debug_nans(strict=True):
        found = [ft.hessian(f)(X), ft.jit(ft.hessian(f))(X)]
    np.testing.assert_allclose(found, [ft.hessian(f)(X)] * 2)


def test_other_threads_are_not_checked():
    f, results = ft.jit(forward_nan), []
    with ft.debug_nans():
        thread = threading.Thread(target=lambda: results.append(f(X)))
        thread.start()
        thread.join()
    assert np.isnan(results[0])


def lossy(x):
    return float(np.sum(x))


def frames_of(call):
    with pytest.raises(ft.FunctransError) as caught:
        call()
    return traceback.extract_tb(caught.value.__traceback__)


@pytest.mark.parametrize("way", ["plain", "jit", "vmap", "recompute", "scan"])
def test_our_errors_show_only_the_users_frames(way):
    frames = frames_of(lambda: ft.grad(WAYS[way](lambda x: lossy(x) + np.asarray(x)[0]))(X))
    assert {frame.filename for frame in frames} == {__file__}


def test_a_nan_in_a_pullback_shows_only_the_users_frames():
    def call():
        with ft.debug_nans():
            ft.vjp(backward_nan, X)[1](1.0)

    assert {frame.filename for frame in frames_of(call)} == {__file__}


def test_the_traceback_ends_at_the_users_line_unless_all_is_asked_for(monkeypatch):
    assert frames_of(lambda: ft.grad(lossy)(X))[-1].line == "return float(np.sum(x))"
    monkeypatch.setenv("FUNCTRANS_FULL_TRACEBACK", "1")
    assert frames_of(lambda: ft.grad(lossy)(X))[-1].filename != __file__

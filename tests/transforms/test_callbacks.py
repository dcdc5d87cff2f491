"""debug_callback sees what a plain run of the function would show it, under every transform."""

import numpy as np
import pytest

import functrans as ft
from tests.laws import EVERY_BACKEND

X = np.array([0.5, 1.0, 2.0])
TABLE = np.arange(3.0)


def straight(x, see):
    see(x[0])
    see(x[0])
    see(7.0)
    see((x * x).sum())
    return np.sum(np.sin(x))


def python_loop(x, see):
    total = x[0]
    for _ in range(150):
        total = np.sin(total) + x[1]
        see(total)
        see(x[2])
    return total


def scanned(x, see, **options):
    def step(level, entry):
        see(level)
        see(x[1])
        return level * entry, None

    return ft.scan(step, x[0], np.tile(x, 3), **options)[0] + ft.scan(step, x[0], np.tile(x, 3), **options)[0]


def looped(x, see):
    def goes_on(level):
        see(-level)
        return level < 9

    return ft.while_loop(goes_on, lambda level: see(level) or level * 1.7 + x[1], x[0])


def branched(x, see):
    return ft.cond(x[0] > 0.6, lambda: see(x[1]) or x[1] ** 2, lambda: see(-x[2]) or np.sin(x[2]))


def recomputed(x, see):
    return ft.recompute_grad(lambda x: scanned(x, see) + straight(x, see))(x) ** 2


def guarded(x, see):
    level = scanned(x, see)
    see(level if level > 3 else -level)
    return level


def at_a_tie(x, see):
    return abs(scanned(x, see) * (x[1] - 1)) ** 2 + straight(x, see)


def with_a_bad_index(x, see):
    see(x[0])
    try:
        return ft.numpy.asarray(TABLE)[(4 * x[0]).astype(int)] * x[1]
    except IndexError:
        see(x[1])
        return x[1]


FUNCTIONS = [
    straight,
    python_loop,
    scanned,
    looped,
    branched,
    recomputed,
    guarded,
    at_a_tie,
    with_a_bad_index,
]
FUNCTIONS.append(lambda x, see: scanned(x, see, recompute=True))
TRANSFORMS = {
    "grad": ft.grad,
    "hvp": lambda f: lambda x: ft.hvp(f)(x, x),
    "hessian": ft.hessian,
    "jacfwd": ft.jacfwd,
    "grad of jit": lambda f: ft.grad(ft.jit(f, backend="numpy")),
    **{f"jit {b}": lambda f, b=b: ft.jit(ft.grad(f), backend=b) for b in EVERY_BACKEND},
}


def plainly(f, x, monkeypatch):
    """With Python's own control flow in place of ours."""

    def scan(step, carry, xs, **options):
        for entry in xs:
            carry, _ = step(carry, entry)
        return carry, None

    def while_loop(test, body, carry):
        while test(carry):
            carry = body(carry)
        return carry

    seen = []
    with monkeypatch.context() as patch:
        patch.setattr(ft, "scan", scan)
        patch.setattr(ft, "while_loop", while_loop)
        patch.setattr(ft, "cond", lambda test, a, b: a() if test else b())
        patch.setattr(ft, "recompute_grad", lambda f: f)
        f(x, seen.append)
    return seen


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("f", FUNCTIONS)
def test_each_run_of_the_line_is_seen_once_and_in_order(f, transform, monkeypatch):
    seen = []
    transformed = TRANSFORMS[transform](lambda x: f(x, lambda value: ft.debug_callback(seen.append, value)))
    for x in (X, X + [0.5, 0, 0.5], X):  # noqa: RUF005
        seen.clear()
        transformed(x)
        np.testing.assert_allclose(seen, plainly(f, x, monkeypatch))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("f", [scanned, looped, branched])
def test_each_example_of_a_batch_is_seen_on_its_own_path(f, compiled, monkeypatch):
    seen, batch = [], np.stack([X, 1.5 * X, 3 * X])
    batched = ft.vmap(ft.grad(lambda x: f(x, lambda value: ft.debug_callback(seen.append, value))))
    (ft.jit(batched) if compiled else batched)(batch)
    np.testing.assert_allclose(sorted(seen), sorted(y for x in batch for y in plainly(f, x, monkeypatch)))


def test_a_callback_may_keep_state_under_vmap():
    class Highest:
        value = 0.0

        def update(self, x):
            self.value = max(self.value, x)

    highest = Highest()
    ft.vmap(lambda x: ft.debug_callback(highest.update, x) or x)(X)
    assert highest.value == 2


def test_the_values_are_plain_copies_in_their_trees():
    seen = []

    @ft.jit
    def f(x, rate):
        ft.debug_callback(
            lambda tree, *, step: seen.append((tree, step)) or tree["x"].fill(0),
            {"x": x, "sum": x.sum(), "name": "a"},
            step=rate,
        )
        return x * rate

    assert f(X, 2.0).tolist() == [1, 2, 4]
    ((tree, step),) = seen
    assert [type(y) for y in (*tree.values(), step)] == [np.ndarray, np.float64, str, float]


def test_an_error_in_a_callback_reaches_the_caller_and_the_function_stays_usable():
    def check(x):
        assert x > 0, "not positive"

    f = ft.jit(lambda x: ft.debug_callback(check, x) or 2 * x)
    for _ in range(2):
        with pytest.raises(AssertionError, match="not positive"):
            f(-1.0)
        assert f(1.0) == 2


def test_printing_from_a_compiled_loop(capsys):
    f = ft.jit(
        lambda x: ft.fori_loop(0, 2, lambda i, x: ft.debug_print("{i}: {:.1f} {}", x, "{", i=i) or 2 * x, x)
    )
    assert [f(1.0), f(3.0)] == [4, 12]
    assert capsys.readouterr().out.splitlines() == ["0: 1.0 {", "1: 2.0 {", "0: 3.0 {", "1: 6.0 {"]
    with pytest.raises(TypeError, match="template"):
        ft.debug_print(1.0)
    with pytest.raises(ValueError, match="cannot fill in"):
        ft.debug_print("{} {}", 1.0)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("recompute", [False, True])
def test_a_custom_function_in_a_loop_is_seen_once_a_step(transform, recompute):
    seen = []

    @ft.custom_jvp
    def double(x):
        ft.debug_callback(seen.append, x)
        return 2 * x

    double.defjvp(lambda primals, tangents: (double(*primals), 2 * tangents[0]))

    def f(x):
        return ft.scan(lambda level, _: (double(level), None), x[0], length=3, recompute=recompute)[0]

    TRANSFORMS[transform](f)(X)
    assert seen == [0.5, 1, 2]


def test_a_sparse_jacobian_is_seen_once():
    seen = []
    ft.sparse_jacobian(lambda x: ft.debug_callback(seen.append, x[0]) or x * x[::-1])(X)
    assert seen == [0.5]


def test_each_chunk_counts_as_a_batch():
    seen = []

    def f(x):
        ft.debug_callback(seen.append, x)
        ft.debug_callback(seen.append, -1.0)
        return x

    ft.vmap(f, chunk_size=2)(np.arange(4.0))
    assert seen == [0, 1, -1, 2, 3, -1]

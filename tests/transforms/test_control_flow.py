"""Rolled loops and branches equal Python's, under every transform."""

import numpy as np
import pytest

import functrans as ft
from tests.laws import BACKENDS, assert_close, check_function, normal, peak_bytes


def python_scan(step, carry, xs, reverse=False):
    ys = [None] * len(xs)
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = step(carry, xs[i])
    return carry, np.stack(ys)


def check_against(rolled, unrolled, *args):
    """The same values and gradients as the Python version, and every law."""

    def gradient(f):
        return ft.grad(
            lambda *args: sum(np.sum(np.sin(y)) for y in ft.tree.leaves(f(*args))), tuple(range(len(args)))
        )

    assert_close(rolled(*args), unrolled(*args))
    assert_close(gradient(rolled)(*args), gradient(unrolled)(*args))
    check_function(rolled, *args)
    ft.trace(gradient(rolled))(*args).check()
    batches = [np.stack([x, x * 0.7, -x]) for x in args]
    assert_close(
        ft.jit(ft.vmap(gradient(rolled)))(*batches),
        tuple(np.stack(g) for g in zip(*map(gradient(unrolled), *batches), strict=True)),
    )
    twice = [
        ft.grad(lambda *args, f=f: np.sum(gradient(f)(*args)[0] ** 2))(*args) for f in (rolled, unrolled)
    ]
    assert_close(*twice, 1e-9)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_scan(reverse, recompute):
    def model(scan):
        def f(w, h, xs):
            def step(h, x):
                h = np.tanh(h @ (w * 0.5).T + x)
                return h, np.sum(h * x)

            return scan(step, h, xs, reverse=reverse)

        return f

    rolled = model(lambda *args, **options: ft.scan(*args, recompute=recompute, **options))
    check_against(rolled, model(python_scan), normal(12, 12), normal(12), normal(7, 12))


def test_carries_that_swap_pass_through_or_start_constant():
    def step(carry, x):
        a, b, c, d = carry
        return (b, a * np.cos(x), c, d + c * a), d

    def model(scan):
        return lambda a, c, xs: scan(step, (a, np.ones(20), c, np.zeros(20)), xs)

    check_against(model(ft.scan), model(python_scan), normal(20), normal(20, seed=1), normal(5))


def python_while(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


def test_while_loop_with_a_data_dependent_count():
    def model(loop):
        def f(x, rate):
            return loop(
                lambda c: np.sum(c[1] ** 2) < 30,
                lambda c: (c[0] + 1, c[1] * (1.2 + rate**2) + np.sin(c[1]) / 9),
                (0, x),
            )[1]

        return f

    check_against(model(ft.while_loop), model(python_while), normal(3), np.array(0.3))


@pytest.mark.parametrize("steps", [0, 1, 63, 64, 65, 300, 5000])
@pytest.mark.parametrize("backend", BACKENDS)
def test_reverse_mode_through_any_number_of_steps(steps, backend):
    def f(x, n):
        return ft.fori_loop(0, n, lambda i, x: x + np.sin(x + i) / 100, x)

    slope, x = 1.0, 0.4
    for i in range(steps):
        slope, x = slope * (1 + np.cos(x + i) / 100), x + np.sin(x + i) / 100
    assert_close(ft.jit(ft.grad(f), backend=backend)(0.4, steps), slope, 1e-11)


def python_fori(start, stop, body, carry):
    for i in range(start, stop):
        carry = body(i, ft.tree.map(np.copy, carry))
    return carry


def test_nested_loops_that_write_in_place():
    def model(loop):
        def f(a):
            def row(i, a):
                def entry(j, a):
                    a[i, j] += np.sin(a[i - 1, j] * a[i, j - 1])
                    return a

                return loop(1, i + 2, entry, a)

            return loop(1, 4, row, a)

        return f

    check_against(model(ft.fori_loop), model(python_fori), normal(4, 6))


def test_cond_and_switch_inside_a_loop():
    def model(scan, cond, switch):
        def f(w, xs):
            def step(h, x):
                h = cond(x[0] > 0, lambda h: np.sin(h * w), lambda h: h + x, h)
                pick = (x[1] > 0) * 1 + (x[2] > 0) * 1
                return h, switch(pick, [lambda: h * 2, lambda: np.zeros(11), lambda: w * x])

            return scan(step, np.ones(11), xs)

        return f

    unrolled = model(python_scan, lambda p, a, b, h: a(h) if p else b(h), lambda i, fs: fs[int(i)]())
    check_against(model(ft.scan, ft.cond, ft.switch), unrolled, normal(11), normal(8, 11))


def test_vmap_never_runs_an_example_where_it_does_not_belong():
    def f(table, i):
        found = ft.cond(i < 3, lambda: table[i], lambda: -1.0)
        rest = ft.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + table[c[0]]), (i, 0.0))[1]
        return found, rest

    table = np.array([1.0, 10.0, 100.0])
    assert_close(
        ft.vmap(f, (None, 0))(table, np.array([7, 1, 0])),
        (np.array([-1.0, 10, 1]), np.array([0.0, 110, 111])),
    )
    assert_close(ft.vmap(f, (None, 0))(table, np.array([7, 3])), (np.array([-1.0, -1]), np.zeros(2)))


def test_the_program_does_not_grow_with_the_trip_count():
    def sizes(n):
        gradient = ft.grad(lambda x: ft.scan(lambda c, _: (np.sin(c), None), x, length=n)[0])
        return str(ft.trace(gradient)(1.0)).count("\n")

    assert sizes(5) == sizes(5_000_000)


def test_a_carry_takes_the_dtype_that_the_body_gives_it():
    total, count = ft.scan(lambda c, x: ((c[0] + x, c[1] + 1), None), (0, 0), np.float32([1.5, 2]))[0]
    assert (total, total.dtype, count) == (3.5, np.float32, 2)


def test_a_first_carry_that_does_not_fit_the_bodys_dtype_keeps_its_value():
    assert ft.scan(lambda c, x: (abs(c) + x, None), 3 + 4j, np.ones(1))[0] == 6
    assert_close(ft.scan(lambda c, x: (x, c), 0.5, np.arange(2))[1], np.array([0.5, 0]))
    assert ft.grad(lambda a: ft.scan(lambda c, x: (x, c), a, np.arange(2))[1].sum())(2.0) == 1
    assert ft.fori_loop(0, 2, lambda i, c: i > 0, 0).dtype == bool


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("x", [np.float16(1.5), np.float32(1.5), np.complex64(1.5)])
def test_narrow_and_complex_carries(x, backend):
    def f(x):
        return np.real(ft.while_loop(lambda c: abs(c) < 3, lambda c: c * x, 1.0))

    assert_close(ft.jit(ft.grad(f), backend=backend)(x), x.dtype.type(6.75))


def test_trees_with_gaps():
    def step(carry, x):
        return {"b": None, "a": carry["a"] * x[0]}, (None, {"y": x[0]})

    carry, ys = ft.scan(step, {"a": 1.0, "b": None}, (np.full(2, 3.0), None))
    assert (carry, ys[0], list(ys[1]["y"])) == ({"a": 9, "b": None}, None, [3, 3])


def test_an_untaken_branch_cannot_poison_a_gradient():
    def f(xs):
        return ft.vmap(lambda x: ft.cond(x > 0, np.sqrt, np.negative, x))(xs).sum()

    assert_close(ft.jit(ft.grad(f))(np.array([-1.0, 0, 4])), np.array([-1, -1, 0.25]))


def test_results_share_no_memory_with_operands():
    x = np.ones(3)
    results = [ft.cond(True, lambda a: a, np.sin, x), ft.while_loop(lambda a: False, np.sin, x)]
    assert not any(np.shares_memory(x, y) for y in results)


def write_entry(i, a):
    a[i] = np.sin(a[i - 1])
    return a


def writes_in_a_branch(loop, cond, a):
    return loop(1, 40, lambda i, a: cond(i % 3 > 0, lambda a: write_entry(i, a), lambda a: a, a), a)


def test_a_branch_that_writes_to_the_carry():
    def python_cond(pred, yes, no, a):
        return yes(a) if pred else no(a)

    check_against(
        lambda a: writes_in_a_branch(ft.fori_loop, ft.cond, a),
        lambda a: writes_in_a_branch(python_fori, python_cond, a),
        normal(40),
    )


def test_a_branch_that_writes_to_the_carry_does_not_store_it_for_each_step():
    gradient, a = ft.grad(lambda a: writes_in_a_branch(ft.fori_loop, ft.cond, a)[38]), np.ones(100_000)
    assert peak_bytes(gradient, a) < 8 * a.nbytes


@pytest.mark.parametrize(
    "enclose",
    [
        lambda read, c: ft.cond(c < 99, read, lambda c: c, c),
        lambda read, c: ft.fori_loop(0, 2, lambda j, c: read(c), c),
        lambda read, c: ft.while_loop(lambda c: c < 3, read, c),
        lambda read, c: ft.recompute_grad(read)(c),
    ],
    ids=["cond", "scan", "while_loop", "recompute_grad"],
)
def test_reading_a_table_in_an_inner_body_makes_no_second_dense_cotangent(enclose):
    def f(table):
        return ft.fori_loop(0, 5, lambda i, c: enclose(lambda c: c + np.sin(table[i]), c), 0.0)

    gradient, table = ft.jit(ft.grad(f), backend="numpy"), np.ones(100_000)
    assert gradient(table)[0] > 0
    assert peak_bytes(gradient, table) < 1.5 * table.nbytes


def test_an_inner_loops_operands_are_used_again_after_it():
    def model(scan, loop):
        def f(h, xs):
            def step(h, x):
                rows = xs * h
                a, _ = scan(lambda c, row: (np.sin(c * row), c), h, rows)
                b = loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, np.sin(c[1] * x)), (0, a))[1]
                return a * b + h * rows[0], x

            return scan(step, h, xs)[0]

        return lambda h, xs: np.sum(f(h, xs))

    args = normal(3), normal(2, 3)
    rolled, unrolled = model(ft.scan, ft.while_loop), model(python_scan, python_while)
    assert_close(ft.grad(rolled, (0, 1))(*args), ft.grad(unrolled, (0, 1))(*args))


def test_a_recomputed_scan_holds_about_twice_the_root_of_its_length():
    def f(x):
        return ft.scan(lambda c, _: (np.sin(np.tanh(c)), None), x, length=400, recompute=True)[0].sum()

    gradient, x = ft.grad(f), np.ones(5000)
    gradient(x)
    assert peak_bytes(gradient, x) < (2 * 20 + 8) * x.nbytes


def test_no_steps():
    carry, ys = ft.scan(lambda c, x: (c + x, c), np.ones(2), np.zeros((0, 2)))
    assert_close([carry, ys], [np.ones(2), np.zeros((0, 2))])


@pytest.mark.parametrize(
    ("call", "builtin", "words"),
    [
        (
            lambda: ft.cond(True, lambda x: x if x > 0 else -x, lambda x: x, 1.0),
            TypeError,
            "np.where or cond",
        ),
        (lambda: ft.cond(np.ones(2) > 0, lambda: 1, lambda: 2), TypeError, "one truth value"),
        (lambda: ft.cond(True, lambda: np.ones(2), lambda: np.ones(3)), ValueError, "agree in shape"),
        (lambda: ft.cond(True, lambda: (1, 2), lambda: 1), ValueError, "same structure"),
        (lambda: ft.switch(0.5, [lambda: 1]), TypeError, "one integer"),
        (lambda: ft.scan(lambda c, x: c, 0.0, np.ones(2)), TypeError, r"pair \(carry, y\)"),
        (lambda: ft.scan(lambda c, x: (c + x, None), 0.0, np.ones((2, 3))), ValueError, "keep its shape"),
        (
            lambda: ft.scan(lambda c, x: (c, None), 0.0, (np.ones(2), np.ones(3))),
            ValueError,
            "one number of steps",
        ),
        (lambda: ft.scan(lambda c, x: (c, None), 0.0, length=2.0), TypeError, "integer as its length"),
        (lambda: ft.scan(lambda c, x: (c, None), 0.0), ValueError, "neither xs nor length"),
        (lambda: ft.while_loop(lambda c: c < 1, lambda c: c + 1, np.zeros(2)), TypeError, "one truth value"),
        (lambda: ft.fori_loop(0, 2.0, lambda i, c: c, 0), TypeError, "integers as its bounds"),
        (
            lambda: ft.grad(lambda x: ft.fori_loop(0, 2, lambda i, c: (x.__setitem__(i, c), c)[1], 0.0))(
                np.ones(2)
            ),
            ValueError,
            "return the new value",
        ),
    ],
)
def test_bad_input(call, builtin, words):
    with pytest.raises(builtin, match=words) as caught:
        call()
    assert isinstance(caught.value, ft.FunctransError)

"""Machine code gives NumPy's results."""

import threading

import numpy as np
import pytest

import functrans as ft
from tests.backends.programs import random_case, with_gradient
from tests.laws import assert_close, normal, seeds

pytest.importorskip("llvmlite")
from functrans._src.backends.cpu import numpy_loops, target as cpu_target
from functrans._src.backends.cpu.llvm import machine
from functrans._src.backends.cpu.matrices import forms


def compiled(f):
    return ft.jit(f, backend="native")


@pytest.fixture(params=["host", "baseline"])
def target(request, monkeypatch):
    if request.param == "baseline":
        monkeypatch.setattr(machine, "host", lambda: machine.BASELINE)


@pytest.mark.parametrize("seed", seeds(30))
def test_random_programs_and_their_gradients(seed, target):
    f, args = random_case(seed)
    assert_close(compiled(lambda *args: f(*args))(*args), f(*args), 1e-11)
    assert_close(compiled(with_gradient(f))(*args), with_gradient(f)(*args), 1e-9)


@pytest.mark.parametrize("seed", range(100, 110))
def test_random_programs_in_float32(seed):
    f, args = random_case(seed, np.float32)
    assert_close(compiled(f)(*args), f(*args), 1e-4)


def long_scalar_code(x, row):
    """Scalars of four dtypes that are read much later: by scalar code, by a loop, by NumPy and as results."""
    kept = []
    for _ in range(150):
        x = np.sin(x) + 0.3
        kept.append((x, x.astype(np.float32), x > 1, (10 * x).astype(np.int64)))
    for wide, narrow, flag, whole in reversed(kept):
        x = np.where(flag, wide, -narrow) + x / 2 + whole
    return x, kept[3], row * kept[5][0], np.fft.rfft(row + x).real * kept[7][0]


@pytest.mark.parametrize("in_loop", [False, True])
def test_long_scalar_code_gives_numpys_results(in_loop, target):
    def step(x, row):
        return (results := long_scalar_code(x, row))[0], results[1:]

    def f(x, rows):
        return ft.scan(step, x, rows) if in_loop else step(x, rows[0])

    args = np.float64(0.2), normal(3, 40)
    assert_close(compiled(f)(*args), f(*args), 1e-11)


def every_scale(dtype):
    """Floats from every binade, a dense sample of ordinary ones, and the special values."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    bits = rng.integers(0, np.iinfo(f"u{info.bits // 8}").max, 100_000, f"u{info.bits // 8}").view(dtype)
    edge = np.log(info.max)
    ordinary = [rng.uniform(-limit, limit, 50_000) for limit in (1, 4, 25, 1.2 * edge)]
    ordinary += [rng.uniform(-(2**21), 2**21, 50_000), rng.integers(-500_000, 500_000, 50_000) * (np.pi / 2)]
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, edge]
    return np.concatenate([bits[~np.isnan(bits)], *ordinary, special], dtype=dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos])
def test_vector_functions_are_within_three_ulp(function, dtype, target):
    x = every_scale(dtype)
    got = compiled(lambda x: function(x))(x)
    with np.errstate(all="ignore"):
        exact = function(x.astype(np.longdouble))
        rounded = exact.astype(dtype)
        finite = np.isfinite(rounded) & (np.abs(rounded) < np.finfo(dtype).max)
        assert np.max(np.abs(got - exact)[finite] / np.spacing(np.abs(rounded[finite]))) <= 3
    np.testing.assert_array_equal(got[~np.isfinite(rounded)], rounded[~np.isfinite(rounded)])
    np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(rounded[x == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3_000_001,), (700_001, 3), (3, 700_001)])
def test_long_sums_do_not_drift(shape, dtype):
    x, axis = np.full(shape, 0.1, dtype), np.argmax(shape)
    got = compiled(lambda x: x.sum(axis))(x)
    np.testing.assert_allclose(got, max(shape) * float(dtype(0.1)), rtol=40 * np.finfo(dtype).eps)


DTYPES = [bool, np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_in_vectors(dtype, target):
    def f(a, b):
        conversions = [a.astype(other) for other in DTYPES]
        reductions = [g(a, axis) for g in (np.sum, np.max, np.min, np.any, np.all) for axis in (0, 1)]
        return (
            conversions,
            reductions,
            a + b,
            a * b,
            a < b,
            np.maximum(a, b),
            np.abs(a),
            a // (b + b + 1),
            a @ b.T,
        )

    a, b = (np.random.default_rng(seed).uniform(0, 100, (11, 21)).astype(dtype) for seed in (0, 1))
    assert_close(compiled(f)(a, b), f(a, b))


def test_nan_reaches_an_extreme_from_any_place():
    x = np.where(np.eye(37, dtype=bool), np.nan, 1.0)
    for result in compiled(lambda x: (x.max(0), x.max(1), x.min(0), x.min(1)))(x):
        assert np.isnan(result).all()


def test_integer_division_by_zero_is_numpys():
    a, b = np.array([7, -(2**63), 5] * 9), np.array([0, -1, 2] * 9)
    with np.errstate(all="ignore"):
        assert_close(compiled(lambda a, b: (a // b, a % b))(a, b), (a // b, a % b))


@pytest.mark.parametrize("size", [3, 50])
def test_an_index_out_of_range_raises_and_the_next_call_works(size):
    def f(x, i):
        y = x * 2
        y[i] += 1
        return y[i]

    x, good = normal(20), np.arange(size) % 20 - 5
    fast = compiled(f)
    for bad in (20, -21, 2**62):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            fast(x, np.append(good[1:], bad))
        assert_close(fast(x, good), f(x, good))


def test_a_strong_zero_holds_through_blas():
    data = normal(40, 30)
    data[3, 4] = np.nan
    gradient = ft.grad(lambda w: np.sum(np.where(np.arange(40) != 3, (data @ w).T ** 2, 0)))
    complete, w = np.delete(data, 3, 0), normal(30, 5)
    assert_close(compiled(gradient)(w), 2 * complete.T @ (complete @ w))


def test_results_share_no_memory():
    x, constant = normal(4, 5), normal(20)
    fast = compiled(lambda x: (x, x.T, (y := x * 2), y, y.reshape(-1), y[1:], constant))
    arrays = [x, constant, *fast(x), *fast(x)]
    assert all(a.flags.writeable for a in arrays)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_operations_left_to_numpy_mix_with_kernels():
    def f(x):
        z = np.exp(1j * np.tanh(x).T[::-1])
        return np.abs(z + 1)[1:] * 2, (x.astype(np.float16) * 2).astype(float) + 1, x[:0].sum(0)

    assert_close(compiled(f)(normal(6, 20)), f(normal(6, 20)))
    assert "left to NumPy: nothing" not in compiled(f).explain(normal(6, 20))


def test_without_numpys_loops_python_takes_over(monkeypatch):
    for module in (cpu_target, forms):
        monkeypatch.setattr(module, "numpy_loop", lambda ufunc, dtypes: None)
    fast, x = compiled(lambda x: np.arctan(x @ x) + 1), normal(20, 20)
    assert_close(fast(x), np.arctan(x @ x) + 1)
    assert "left to NumPy: contract" in fast.explain(x)


def test_numpys_loops_are_available_here():
    assert numpy_loops.numpy_loop(np.matmul, (np.dtype(float),) * 3) is not None


def test_threads_have_their_own_temporaries():
    def f(x):
        return np.tanh(np.tanh(x @ x) @ x).sum(0)

    fast, results = compiled(f), {}

    def work(seed):
        results[seed] = [fast(normal(60, 60, seed=seed)) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    for seed in range(6):
        assert_close(results[seed], [f(normal(60, 60, seed=seed))] * 20)


@pytest.mark.parametrize(
    "shapes",
    [
        ((1003, 64), (64, 50)),
        ((7, 130, 64), (7, 64, 129)),
        ((9, 900), (900, 70)),
        ((300, 300),) * 2,
        ((20, 2560), (2560, 40)),
    ],
)
def test_products_in_every_layout(shapes):
    def f(a, b, at, bt):
        return a @ b, at.mT @ b, a @ bt.mT, at.mT @ bt.mT, a @ b[..., :1], a[..., :1, :] @ b

    a, b = (normal(*shape) for shape in shapes)
    args = a, b, a.mT.copy(), b.mT.copy()
    assert_close(compiled(f)(*args), f(*args))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (2, 3, 5, 5), (40, 40)])
def test_solves_and_factorisations_stay_native(shape, dtype):
    def f(a, b):
        factor = np.linalg.cholesky(a @ a.mT)
        solves = (
            np.linalg.solve(a, b),
            np.linalg.solve(a.mT, b[..., :1]),
            np.linalg.inv(a.mT),
            np.linalg.inv(a),
        )
        return sum(np.sum(np.sin(y)) for y in (*solves, factor, *np.linalg.slogdet(a)))

    a, b = (
        normal(*shape, dtype=dtype) + 15 * np.eye(shape[-1], dtype=dtype),
        normal(*shape[:-1], 3, dtype=dtype),
    )
    both = ft.value_and_grad(f, (0, 1))
    assert_close(compiled(both)(a, b), both(a, b), 1e-10 if dtype == np.float64 else 1e-4)
    assert "left to NumPy: nothing" in compiled(both).explain(a, b)


@pytest.mark.parametrize("size", [6, 40])
def test_float32_is_factorised_in_float64_as_in_numpy(size):
    def f(a, b):
        solves = np.linalg.solve(a, b), np.linalg.solve(a.T, b), np.linalg.inv(a)
        return *solves, np.linalg.slogdet(a)[1], np.linalg.cholesky(a)

    q = np.linalg.qr(normal(size, size)).Q
    a, b = ((q * np.logspace(0, -6, size)) @ q.T).astype(np.float32), normal(size, dtype=np.float32)
    for got, expected in zip(compiled(f)(a, b), f(a, b), strict=True):
        assert got.dtype == np.float32
        assert np.abs(got - expected).max() < 1e-6 * np.abs(expected).max()


@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize(
    "f", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, np.zeros(len(a)))]
)
def test_a_singular_matrix_raises_as_in_numpy(f, size):
    fast = compiled(lambda a: f(a))
    assert_close(fast(np.eye(size) * 4), f(np.eye(size) * 4))
    with pytest.raises(np.linalg.LinAlgError):
        fast(np.ones((size, size)))


@pytest.mark.parametrize("shape", [(200,), (203,), (9, 150), (100_001,)])
def test_stencils_are_right_at_their_edges(shape, target):
    def f(u):
        u[..., 2:-1] += np.sin(u[..., :-3] * u[..., 3:])
        joined = np.concatenate([u[..., -2:], u, u[..., :5]], axis=-1)
        return np.sum(joined**2), joined

    both, u = ft.grad(f, has_aux=True), normal(*shape)
    assert_close(compiled(both)(u), both(u))


def test_an_operand_that_must_be_laid_out_anew_for_blas():
    a, kernel = normal(500, 32), normal(3, 3, 16, 32)
    assert_close(
        compiled(lambda a, k: np.tensordot(a, k, (1, 3)))(a, kernel), np.tensordot(a, kernel, (1, 3))
    )


def test_a_branch_in_a_loop_writes_in_place():
    def put(i, a):
        a[i] = np.sin(a[i - 1])
        return a

    def f(a):
        return ft.fori_loop(1, 30, lambda i, a: ft.cond(i % 2 == 0, put, lambda i, a: a, i, a), a)

    a, expected = normal(1000), normal(1000)
    expected[2:30:2] = np.sin(a[1:29:2])
    assert_close(compiled(f)(a), expected)
    assert "over [1000]" not in compiled(f).explain(a).partition("loop:")[2]


def test_a_compiled_pushforward_is_fused_into_its_caller():
    x = normal(50)
    fast = compiled(ft.linearize(compiled(lambda x: np.sin(x)), x)[1])
    assert_close(fast(x), np.cos(x) * x)
    assert "left to NumPy: nothing" in fast.explain(x)

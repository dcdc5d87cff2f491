"""Processes, threads, interrupts and awkward values."""

import multiprocessing
import numbers
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import functrans as ft
import functrans.numpy
from functrans._src.core import inside_transform
from tests.laws import BACKENDS, assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork:DeprecationWarning")
each_backend = pytest.mark.parametrize("backend", BACKENDS)
X = np.array([0.5, -1.0, 2.0])


def energy(x):
    return np.sum(np.sin(x) * x)


def slope(x):
    return np.cos(x) * x + np.sin(x)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@each_backend
def test_a_forked_child_runs_compiled_code_and_compiles_more(backend):
    compiled, x = ft.jit(ft.grad(energy), backend=backend), np.linspace(0, 1, 1_000_000)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compiled, [x, x]))

        def child():
            assert_close([compiled(x), compiled(x[:77])], [slope(x), slope(x[:77])])

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(60)
        process.kill()
    assert process.exitcode == 0
    assert_close(compiled(x), slope(x))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.skipif("native" not in BACKENDS, reason="needs llvmlite")
def test_a_fork_while_another_thread_compiles(monkeypatch):
    from llvmlite.binding import ffi

    from functrans._src.backends.cpu import runtime

    compile_program, is_inside = runtime.Executable, threading.Event()

    def slowly(program):
        if not is_inside.is_set():
            with ffi.lib._lock:
                is_inside.set()
                time.sleep(0.2)
        return compile_program(program)

    def child():
        x = np.ones(123)
        assert_close(ft.jit(ft.grad(energy))(x), slope(x))

    monkeypatch.setattr(runtime, "Executable", slowly)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ft.jit(energy), X)
        assert is_inside.wait(30)
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(60)
        process.kill()
    assert process.exitcode == 0


def test_transformed_functions_go_to_a_spawned_process():
    functions = [ft.grad(np.linalg.norm), *[ft.jit(ft.grad(np.linalg.norm), backend=b) for b in BACKENDS]]
    here = [f(X) for f in functions]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = [pool.submit(f, X).result() for f in functions]
    assert_close([here, there], [[X / np.linalg.norm(X)] * len(functions)] * 2)


def looped(x):
    return ft.fori_loop(0, 2, lambda i, total: total + ft.recompute_grad(energy)(x) / 2, 0.0)


MAKERS = {
    "grad": lambda: ft.grad(energy),
    "loops": lambda: ft.grad(looped),
    "vmap": lambda: ft.vmap(ft.jacfwd(energy)),
    **{f"jit {b}": lambda b=b: ft.jit(ft.grad(looped), backend=b) for b in BACKENDS},
}


@pytest.mark.parametrize("name", MAKERS)
def test_eight_threads_from_the_first_call_on(name):
    f, barrier, interval = MAKERS[name](), threading.Barrier(8), sys.getswitchinterval()

    def work(seed):
        points = [np.random.default_rng(seed).normal(size=31 + i % 2) for i in range(6)]
        barrier.wait(30)
        assert_close([f(x) for x in points], [slope(x) for x in points])

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


def interrupted_at(count, f, x):
    """Whether `f(x)` was stopped by a Ctrl-C as it entered its `count`-th function."""

    def tracer(frame, event, arg):
        nonlocal count
        count -= 1
        if count <= 0 and frame.f_code.co_name != "__del__" and not frame.f_code.co_flags & 0x20:
            raise KeyboardInterrupt  # not in a finaliser or generator, where Python may swallow it

    earlier = sys.gettrace()
    sys.settrace(tracer)
    try:
        f(x)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


@pytest.mark.parametrize("name", MAKERS)
def test_an_interrupt_anywhere_leaves_no_state(name):
    count, errors, heard = 1, np.geterr(), []
    MAKERS[name]()(X)
    while interrupted_at(count, f := MAKERS[name](), X):
        assert not inside_transform()
        assert np.geterr() == errors and sys.getprofile() is None
        ft.debug_callback(heard.append, count)
        assert heard.pop() == count
        assert_close(f(X), slope(X))
        count += 1 + count // 8
    assert count > 20


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
@each_backend
def test_an_endless_compiled_loop_can_be_interrupted(backend):
    count_to = ft.jit(lambda stop: ft.while_loop(lambda x: x < stop, lambda x: x + 1, 0.0), backend=backend)
    assert count_to(3.0) == 3
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            count_to(np.inf)
    finally:
        signal.signal(signal.SIGVTALRM, earlier)
    assert count_to(5.0) == 5


@each_backend
@pytest.mark.parametrize("size", [3, 100])
def test_an_index_out_of_range_raises(backend, size):
    def in_loop(x, i):
        return ft.fori_loop(0, 2, lambda k, total: total + functrans.numpy.asarray(x)[i + k], 0.0)

    def write(x, i):
        y = x * 2
        y[i] = 0
        return y

    x = np.arange(float(size))
    for f in (
        lambda x, i: x[i],
        ft.grad(lambda x, i: x[i]),
        lambda x, i: x[np.stack([i, i])],
        in_loop,
        write,
    ):
        compiled = ft.jit(f, backend=backend)
        for index in (size, -size - 1, 2**40):
            assert_close(compiled(x, -2), f(x, -2))
            with pytest.raises(IndexError):
                compiled(x, index)


@each_backend
def test_nan_inf_and_integer_division_by_zero_are_numpys(backend):
    def f(a, b):
        return a + b, a * b, a * 0, a - a, a / b, a // b, a % b, np.maximum(a, b), np.sum(a), np.min(b), a < b

    for values in ([np.nan, np.inf, -np.inf, 0.0, -2.0], [np.iinfo(np.int64).min, -1, 0, 7]):
        a, b = np.meshgrid(values, values)
        with np.errstate(all="ignore"):
            np.testing.assert_equal(ft.jit(f, backend=backend)(a, b), f(a, b))


@each_backend
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "i2"])
def test_byte_swapped_arguments_and_constants(backend, dtype):
    swapped = np.arange(1, 4).astype(np.dtype(dtype).newbyteorder())

    def f(x):
        return np.sum(np.abs(x * swapped))

    assert ft.jit(f, backend=backend)(swapped) == 14
    for gradient in (ft.grad(f), ft.jit(ft.grad(f), backend=backend)):
        np.testing.assert_allclose(gradient(swapped), [1, 2, 3], rtol=1e-6)


@pytest.mark.parametrize("transform", [ft.grad, ft.jit, ft.vmap, ft.recompute_grad, ft.trace, ft.hessian])
def test_a_tree_past_the_limits_is_refused_before_the_function_runs(transform):
    deep, ring = X, [X]
    for _ in range(5000):
        deep = [deep]
    ring += [ring, ring]
    for argument in (deep, ring):
        with pytest.raises(ft.FunctransError):
            transform(lambda x: pytest.fail("it ran"))(argument)


@pytest.mark.parametrize("transform", [ft.jacfwd, ft.jacrev, ft.jacobian])
def test_a_jacobian_past_the_limit_is_refused(transform):
    with pytest.raises(ft.FunctransError, match="max_bytes"):
        transform(np.sin)(np.ones(100_000))


CLASSES = [int, float, complex, bool, np.ndarray, np.generic, np.floating, np.float32, np.integer, list]
CLASSES += [numbers.Number, numbers.Integral, numbers.Real]


@pytest.mark.parametrize(
    "x", [2, 2.0, 2j, np.float32(2), np.float64(2), np.int8(2), np.array(2.0), X], ids=repr
)
def test_isinstance_sees_what_a_traced_value_stands_for(x):
    def kinds(x):
        values = (x, x * 2, x * np.ones(2)[:, None], x == 1, np.sum(x))
        return [[np.isscalar(y), *[isinstance(y, cls) for cls in CLASSES]] for y in values]

    assert ft.jit(kinds, backend="numpy")(x) == kinds(x)


def test_a_match_statement_sees_it_too():
    def f(x):
        match x:
            case int():
                return x + 1
            case float():
                return x + 2
            case np.ndarray():
                return np.sum(x)

    assert [ft.jit(f)(x) for x in (1, 1.0, X)] == [f(x) for x in (1, 1.0, X)]


@each_backend
@pytest.mark.parametrize(
    "f", [lambda a, b: a / b, lambda a, b: a // b, lambda a, b: a % b, lambda a, b: b**-a]
)
def test_a_python_float_divided_by_zero_raises(f, backend):
    compiled = ft.jit(f, backend=backend)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            compiled(3.0, 0.0)
        assert compiled(3.0, 2.0) == pytest.approx(f(3.0, 2.0))


@each_backend
def test_a_negative_python_float_has_pythons_powers(backend):
    compiled = ft.jit(lambda a, b: (a**b, a**0.5, (-2.0) ** b), backend=backend)
    for a, b in [(4.0, 0.5), (-8.0, 1 / 3), (-2.0, 3.0), (2.0, -1.5)]:
        assert compiled(a, b) == pytest.approx((a**b, a**0.5, (-2.0) ** b))

"""Nothing waits for the cyclic collector, no cache keeps the user's arrays, and nothing recurses."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import functrans as ft
from functrans._src.core import BoundedCache
from tests.laws import BACKENDS, assert_close


def loss(x):
    return np.sum(np.tanh(x) * x[::-1])


def writing(x):
    y = np.zeros_like(x)
    y[1:] += x[:-1]
    return np.std(y) if y[1] > 0 else np.sum(y)


@ft.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (doubled(x), x), lambda x, g: (2 * g,))


@ft.custom_jvp
def tripled(x):
    return 3 * x


tripled.defjvp(lambda primals, tangents: (tripled(*primals), 3 * tangents[0]))


def refused(x):
    try:
        ft.grad(lambda x: float(loss(x)))(x)
    except ft.FunctransError:
        return x


def checked(x):
    with ft.debug_nans():
        return ft.grad(loss)(x)


def scanning(**options):
    return lambda x: ft.scan(lambda c, _: (c * loss(x), None), 1.0, length=4, **options)[0]


def iterating(x):
    return ft.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * loss(x)), (0, 1.0))[1]


CALLS = {
    "grad": ft.grad(loss),
    "writes": ft.grad(writing),
    "jvp": lambda x: ft.jvp(loss, (x,), (x,)),
    "vjp": lambda x: ft.vjp(loss, x)[1](1.0),
    "linearize": lambda x: ft.linearize(loss, x)[1](x),
    "hvp": lambda x: ft.hvp(loss)(x, x),
    "hessian": ft.hessian(loss),
    "aux": ft.grad(lambda x: (loss(x), {"x": x}), has_aux=True),
    "vmap": ft.vmap(np.sin),
    "trace": lambda x: ft.trace(loss)(x)(x),
    "recompute": ft.grad(ft.recompute_grad(loss)),
    "scan": ft.grad(scanning()),
    "scan recompute": ft.grad(scanning(recompute=True)),
    "while_loop": ft.grad(iterating),
    "cond": ft.grad(lambda x: ft.cond(x[0] > 0, loss, np.sum, x)),
    "custom_vjp": ft.grad(lambda x: loss(doubled(x))),
    "custom_jvp": ft.grad(lambda x: loss(tripled(x))),
    "custom in vmap": ft.vmap(ft.grad(doubled)),
    "custom in a new jit": lambda x: ft.jit(ft.grad(lambda x: loss(doubled(tripled(x)))), backend="numpy")(x),
    "error": refused,
    "debug_nans": checked,
    **{f"jit {b}": ft.jit(ft.grad(writing), backend=b) for b in BACKENDS},
    **{f"grad of jit {b}": ft.grad(ft.jit(loss, backend=b)) for b in BACKENDS},
    **{f"new jit {b}": lambda x, b=b: ft.jit(ft.grad(scanning()), backend=b)(x) for b in BACKENDS},
}


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


def cyclic_garbage(action):
    """The kinds of object that `action` leaves for the collector. What it makes is all in the youngest generation."""
    gc.collect(0)
    action()
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect(0)
    gc.set_debug(0)
    kinds = {getattr(item, "__qualname__", type(item).__name__) for item in gc.garbage}
    gc.garbage.clear()
    return kinds - {"LP_LLVMModule", "dict"} if "LP_LLVMModule" in kinds else kinds  # a pointer of llvmlite's


@pytest.mark.parametrize("name", CALLS)
def test_a_call_makes_no_cycles_and_does_not_keep_its_argument(name, without_collector):
    x = np.ones(5)
    CALLS[name](x)
    reference = weakref.ref(x)
    del x
    assert reference() is None
    assert cyclic_garbage(lambda: CALLS[name](np.ones(5))) == set()


@pytest.mark.parametrize("name", ["grad", "recompute", "scan", "while_loop", *[f"jit {b}" for b in BACKENDS]])
def test_a_new_shape_makes_no_cycles_once_its_programs_are_dropped(name, without_collector):
    def shapes():
        CALLS[name](np.ones(7 + len(name)))
        for cache in [item for item in gc.get_objects() if type(item) is BoundedCache]:
            cache.drop(len(cache))

    CALLS[name](np.ones(5))
    assert cyclic_garbage(shapes) == set()


@pytest.mark.parametrize(
    "transform",
    [
        ft.grad,
        lambda f: ft.grad(ft.recompute_grad(f)),
        lambda f: ft.grad(lambda x: ft.fori_loop(0, 2, lambda i, c: f(c), x)),
        *[lambda f, b=b: ft.jit(ft.grad(f), backend=b) for b in BACKENDS],
    ],
)
def test_no_cache_outlives_a_function_with_its_large_constant(transform, without_collector):
    def call(size):
        constant = np.linspace(0, 1, size)
        transform(lambda x: np.sum(np.sin(x * constant)))(0.5)
        return constant.nbytes

    call(10)
    tracemalloc.start()
    nbytes = call(500_000)
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert left < nbytes / 4


@pytest.mark.parametrize("transform", [ft.trace, lambda f: ft.trace(ft.grad(f))])
def test_tracing_writes_between_conditions_does_not_copy_the_array_for_each(transform):
    peaks = []

    def f(x):
        y = x * 1
        for i in range(1, 40):
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            y[i] = -y[i - 1] if y[i - 1] > 0 else 2 * x[i]
            peaks.append(tracemalloc.get_traced_memory()[1] - before)
        return np.sum(y[:6])

    x = np.ones(200_000)
    tracemalloc.start()
    program = transform(f)(x)
    tracemalloc.stop()
    assert max(peaks[5:]) < x.nbytes / 4  # the first steps copy it, as does the one that starts a deferral
    assert_close(program(x), f(x) if transform is ft.trace else ft.grad(f)(x))
    assert (x == 1).all()


def long_chain(x):
    for _ in range(sys.getrecursionlimit()):
        x = x[::-1] * 1.001
    return np.sum(x)


@pytest.mark.parametrize(
    "transform",
    [
        ft.grad,
        ft.jacfwd,
        lambda f: ft.grad(ft.recompute_grad(f)),
        lambda f: ft.grad(lambda x: ft.cond(x[0] > 0, f, np.sum, x)),
        *[lambda f, b=b: ft.jit(ft.grad(f), backend=b) for b in BACKENDS],
    ],
)
def test_a_chain_longer_than_the_recursion_limit(transform):
    assert_close(transform(long_chain)(np.ones(20)), np.full(20, 1.001 ** sys.getrecursionlimit()))


def test_a_derivative_of_order_eight():
    def f(x):
        return x * np.exp(2 * x)

    for _ in range(8):
        f = ft.grad(f)
    assert f(0.5) == pytest.approx((2**8 * 0.5 + 8 * 2**7) * np.e)

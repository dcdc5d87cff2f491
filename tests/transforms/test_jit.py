import collections
import dataclasses
import gc
import inspect
import math
import pickle
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import functrans as ft
from functrans._src.backends import table
from functrans._src.transforms.jit.jitted import MAX_SIGNATURES, MAX_VARIANTS
from tests.laws import BACKENDS, assert_close, normal

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    activation: object = dataclasses.field(metadata={"static": True})


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


def counted(f, backend="numpy", **options):
    """The compiled `f`, and a list with one item for each time that its body runs."""
    traces = []

    def wrapper(*args, **kwargs):
        traces.append(1)
        return f(*args, **kwargs)

    return ft.jit(wrapper, backend=backend, **options), traces


def halve_until_small(x):
    while np.sum(x) > 1:
        x = x / 2
    return x


GUARDED = {
    "if": (lambda x: x * 2 if x[0] > 0 else -x, [np.ones(2), -np.ones(2), np.full(2, 3.0)], 2),
    "while": (halve_until_small, [np.full(2, 1.5), np.full(2, 9.0), np.full(2, 1.75)], 2),
    "mask": (lambda x: x[x > 0], [np.array([1.0, -1]), np.array([1.0, 2]), np.array([-1.0, 3])], 2),
    "size": (lambda n: np.ones(n) * n, [2, 3, 2], 2),
    "range": (lambda n: sum(i * 1.5 for i in range(n)) + n, [2, 4, 2], 2),
    "axis": (lambda axis: np.sum(np.arange(6.0).reshape(2, 3) * (axis + 1), axis=axis), [0, 1, 0], 2),
    "list index": (lambda i: [1.0, 2.0][i] * i, [0, 1, 1], 2),
    "no guard": (lambda n: np.arange(3.0) * n, [2, 3, 4], 1),
}


@pytest.mark.parametrize("name", GUARDED)
def test_guards(name, backend):
    f, points, variants = GUARDED[name]
    compiled, traces = counted(f, backend)
    for x in points * 2:
        assert_close(compiled(x), f(x))
    assert len(traces) == variants


def test_past_the_cap_it_runs_uncompiled_with_one_warning():
    def f(x):
        return np.sum(np.sort(x[x > 0]))  # sorting needs the length

    compiled, line = ft.jit(f, backend="numpy"), inspect.getsourcelines(f)[1] + 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for shift in range(MAX_VARIANTS + 5):
            x = np.arange(40.0) - shift
            assert_close(compiled(x), f(x))
    [warning] = caught
    assert f"{__file__}:{line}" in str(warning.message)
    assert warning.filename == __file__
    assert_close(ft.grad(compiled)(x), 1.0 * (x > 0))


def test_one_trace_for_each_signature():
    compiled, traces = counted(lambda x, mode=None: ft.tree.map(lambda leaf: leaf * 2, x))
    different = [np.ones(2), np.ones(3), np.ones(2, np.float32), np.array(1.0), np.float64(1), 1.0, 1, 1j]
    different += [[1.0], (1.0,), {"a": 1.0}, {"b": 1.0}, {1: 1.0}, {True: 1.0}, Pair(1.0, None), [[1.0]]]
    for x in different * 2:
        assert ft.tree.flatten(compiled(x))[1] == ft.tree.flatten(x)[1]
    assert len(traces) == len(different)
    for mode in ["a", "b", True, False, np.sin] * 2:
        compiled(1.0, mode=mode)
    assert len(traces) == len(different) + 5


def test_trees_in_and_out(backend):
    def f(layer, pair, *, shift):
        y = layer.activation(layer.weight * pair.first) + shift["by"]
        return {"y": Pair(y, [y.sum(), None, ()]), "name": "out", 3: Layer(y, "kept")}

    compiled = ft.jit(f, backend=backend)
    for activation in (np.sin, np.cos, np.sin):
        args = (Layer(normal(3), activation), Pair(2.0, None))
        got, want = compiled(*args, shift={"by": 1}), f(*args, shift={"by": 1})
        assert ft.tree.flatten(got)[1] == ft.tree.flatten(want)[1]
        assert got.pop("name") == want.pop("name")
        assert_close(got, want)


def test_static_arguments_however_they_are_passed():
    seen = []

    def f(x, power, options=()):
        seen.append((power, options))
        return x**power

    for compiled in (ft.jit(f, static_argnums=(1, 2)), ft.jit(f, static_argnames=("power", "options"))):
        seen.clear()
        assert [compiled(2.0, 3), compiled(3.0, 3), compiled(2.0, power=2, options=[1.5])] == [8, 27, 4]
        assert compiled(2.0, 3.0) == 8
        assert repr(seen) == "[(3, ()), (2, [1.5]), (3.0, ())]"


def test_a_static_array_counts_by_its_contents():
    compiled, mask = ft.jit(lambda x, mask: x[mask], static_argnums=1), np.array([True, False])
    assert compiled(np.arange(2.0), mask) == [0]
    mask[:] = False, True
    assert compiled(np.arange(2.0), mask) == [1]


def test_a_traced_static_argument_keeps_its_derivative():
    assert ft.grad(lambda w: ft.jit(lambda x, w: x * w, static_argnums=1)(3.0, w))(2.0) == 3


@pytest.mark.parametrize(
    "options",
    [
        {"static_argnums": 2},
        {"static_argnames": "y"},
        {"static_argnames": [1]},
        {"static_argnames": 1},
        {"backend": "gpu"},
    ],
)
def test_bad_options(options):
    with pytest.raises(ft.FunctransError):
        ft.jit(lambda x: x, **options)


def test_bad_arguments():
    ring = []
    ring.append(ring)
    with warnings.catch_warnings(action="ignore"):
        bad = [ring, np.matrix([[1.0]]), np.ma.masked_array([1.0], [True])]
    for x in bad:
        with pytest.raises(ft.FunctransError):
            ft.jit(lambda x: x)(x)


def test_python_scalars_stay_weak(backend):
    compiled, x = ft.jit(lambda x, a, n: x * (a + 1) / n, backend=backend), np.ones(2, np.float32)
    assert compiled(x, 0.5, 2).dtype == np.float32
    assert compiled(x, np.float64(0.5), 2).dtype == np.float64


@pytest.mark.parametrize(
    ("f", "points"),
    [
        (lambda a, b: (a // b, a % b, a / b, -a, abs(a), *divmod(a, b)), [(7, 2), (-7, 2), (7.5, -2.0)]),
        (lambda a, b: a**b, [(2, 3), (2, -1), (3, 50), (2.0, 0.5), (0, 0)]),
        (lambda a, b: a * b, [(3, 4), (2**40, 2**40), (2**70, 2)]),
        (lambda a, b: (a << b, a >> b, a & b, a ^ b, ~a), [(5, 2), (1, 70), (-5, 64)]),
        (lambda a, b: (a > b) + (a > 0), [(2, 1), (0.5, 1.0)]),
        (lambda a, b: (round(a), int(a), math.floor(a), min(a, b), round(a, 1)), [(2.5, 1), (-3.5, 1)]),
        (lambda a, b: math.sqrt(a) + float(b), [(4.0, 1), (9.0, 2)]),
    ],
)
def test_python_numbers_give_pythons_results(f, points, backend):
    compiled = ft.jit(f, backend=backend)
    for point in points:
        assert compiled(*point) == f(*point)


LAYOUTS = {
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1, ::-1],
    "fortran": np.asfortranarray,
    "read-only": lambda a: np.frombuffer(a.tobytes()).reshape(a.shape),
    "unaligned": lambda a: np.frombuffer(b"0" + a.tobytes(), offset=1).reshape(a.shape),
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "empty": lambda a: a[:0],
    "0-d": lambda a: np.array(a[0, 0]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, backend):
    def f(x):
        return np.sin(x) * 2, np.sum(x), x.reshape(-1) + 1

    compiled = ft.jit(f, backend=backend)
    for x in (normal(3, 4), LAYOUTS[layout](normal(3, 4, seed=1))):
        assert_close(compiled(x), f(x))


def test_results_belong_to_the_caller(backend):
    constant, x = np.ones(3), normal(3)
    compiled = ft.jit(lambda x: (x, x[::-1], constant, y := x * 2, y), backend=backend)
    arrays = [x, constant, *compiled(x), *compiled(x)]
    for i, a in enumerate(arrays):
        assert type(a) is np.ndarray and a.flags.writeable
        assert not any(np.shares_memory(a, b) for b in arrays[:i])


def bumpy(x):
    return np.sum(np.sin(x) * x[::-1]) * (2 if x.shape[0] > 1 else 1)


TRANSFORMS = {
    "grad": ft.grad,
    "jvp": lambda f: lambda x: ft.jvp(f, (x,), (x * x,)),
    "vjp": lambda f: lambda x: ft.vjp(f, x)[1](2.0),
    "linearize": lambda f: lambda x: ft.linearize(f, x)[1](x),
    "hvp": lambda f: lambda x: ft.hvp(f)(x, x),
    "hessian": ft.hessian,
    "vmap": lambda f: lambda x: ft.vmap(f)(np.stack([x, 2 * x])),
    "recompute": lambda f: ft.grad(ft.recompute_grad(f)),
    "jit": ft.jit,
    "trace": lambda f: lambda x: ft.trace(f)(x)(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_inside_and_outside_each_transform(name, backend):
    transform = TRANSFORMS[name]
    inside, outside = transform(ft.jit(bumpy, backend=backend)), ft.jit(transform(bumpy), backend=backend)
    for x in (normal(3), normal(3, seed=1)):
        assert_close([inside(x), outside(x)], [transform(bumpy)(x)] * 2)


def test_guards_under_derivatives_and_vmap(backend):
    compiled, traces = counted(lambda x: x**3 if x > 0 else -x, backend)
    assert [ft.grad(compiled)(x) for x in (2.0, -2.0, 1.0)] == [12, -1, 3]
    assert [ft.jvp(compiled, (x,), (1.0,))[1] for x in (2.0, -2.0)] == [12, -1]
    assert (compiled(2.0), len(traces)) == (8, 2)
    with pytest.raises(ft.FunctransError, match="where"):
        ft.vmap(compiled)(np.array([1.0, -1.0]))


def test_an_exception_leaves_no_state():
    def f(x):
        if x < 0:
            raise KeyError("negative")
        return x * 2

    compiled = ft.jit(f)
    for _ in range(2):
        with pytest.raises(KeyError):
            compiled(-1.0)
        assert compiled(1.0) == 2


def test_caches_are_bounded_and_arguments_are_not_kept():
    class Option:
        pass

    compiled, first, x = ft.jit(lambda x, option: x + 1, backend="numpy"), Option(), np.ones(2)
    compiled(x, first)
    references = weakref.ref(first), weakref.ref(x)
    del first, x
    gc.collect()
    assert references[1]() is None
    for _ in range(MAX_SIGNATURES):
        compiled(1.0, Option())
    gc.collect()
    assert references[0]() is None


def test_threads(backend):
    compiled = ft.jit(ft.grad(lambda x: np.sum(x**2) if x[0] > 0 else np.sum(x)), backend=backend)
    points = [normal(2 + seed % 2, seed=seed) for seed in range(200)]
    with ThreadPoolExecutor(8) as pool, warnings.catch_warnings(action="error"):
        results = list(pool.map(compiled, points))
    assert_close(results, [2 * x if x[0] > 0 else np.ones_like(x) for x in points])


@ft.jit(static_argnums=1)
def decorated(x, n):
    """A docstring."""
    return x * n


def test_pickling_and_metadata():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "A docstring.")
    compiled, x = ft.jit(ft.grad(bumpy), backend="numpy"), normal(3)
    want = compiled(x)
    copy = pickle.loads(pickle.dumps(compiled))
    assert_close(copy(x), want)
    assert "back end: numpy" in copy.explain(x)


def test_an_llvmlite_that_is_too_old_is_passed_over(monkeypatch):
    monkeypatch.setattr("llvmlite.__version__", "0.44.0")
    monkeypatch.setattr(table, "_llvm_problem", table._llvm_problem.__wrapped__)
    with pytest.raises(ImportError, match="Upgrade"):
        ft.jit(bumpy, backend="native")
    assert "back end: numpy" in ft.jit(bumpy).explain(normal(3))


def test_without_llvmlite(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    with pytest.raises(ImportError, match="pip install llvmlite") as caught:
        ft.jit(bumpy, backend="native")
    assert isinstance(caught.value, ft.FunctransError)
    assert "back end: numpy" in ft.jit(bumpy).explain(normal(3))

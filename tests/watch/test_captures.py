import collections
import dataclasses
import functools
import logging
import random
import sys
import types
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import functrans as ft
import functrans.numpy as fnp
from functrans._src.transforms.jit.jitted import MAX_VARIANTS

jit = functools.partial(ft.jit, backend="numpy")
X = np.array([1.0, 2.0])
RATE = 2.0
TRACES = 0


def assert_notices(f, *changes, args=(X,)):
    compiled = jit(f)
    before = compiled(*args)
    for change in changes:
        change()
        expected = f(*args)
        assert not np.array_equal(expected, before)
        np.testing.assert_allclose(before := compiled(*args), expected)


def counted(f):
    """The compiled `f`, and a list with one item for each time that it is traced."""
    traces = []

    def wrapper(*args):
        traces.append(1)
        return f(*args)

    return jit(wrapper), traces


def setter(obj, name, value):
    return lambda: setattr(obj, name, value)


def putter(container, key, value):
    return lambda: container.__setitem__(key, value)


def scaled(x):
    return RATE * x


class Base:
    offset = 1.0

    def __init__(self):
        self.weight, self._gain, self.steps = np.ones(2), 3.0, 0

    def forward(self, x):
        return self.weight * x + self.offset

    @property
    def gain(self):
        return self._gain


class Model(Base):
    def __call__(self, x):
        return super().forward(x) * self.gain

    partial = functools.partialmethod(__call__)

    @jit
    def compiled(self, x):
        return self(x)


def test_a_global_of_a_function_that_is_called(monkeypatch):
    module = sys.modules[__name__]
    assert_notices(
        lambda x: sum([scaled(x) for _ in range(2)]),
        lambda: monkeypatch.setattr(module, "RATE", 3.0),
        lambda: monkeypatch.setattr(module, "scaled", np.sin),
    )


def test_a_global_that_is_looked_up(monkeypatch):
    assert_notices(lambda x: x * globals()["RATE"], lambda: monkeypatch.setitem(globals(), "RATE", 3.0))


def test_a_polynomial():
    polynomial = np.poly1d([1.0, 2.0])
    assert_notices(lambda x: polynomial(x), putter(polynomial, 0, 5.0))


def test_a_closure_and_a_default():
    scale, shift = 2.0, np.zeros(2)

    def rebind():
        nonlocal scale
        scale = 5.0

    def f(x, shift=shift, *, more=[1.0]):  # noqa: B006
        return scale * x + shift + more[0]

    assert_notices(f, rebind, putter(shift, 1, 4), putter(f.__kwdefaults__, "more", [7.0]))


@pytest.mark.parametrize(
    "reach",
    [
        lambda m: m,
        lambda m: m.__call__,
        lambda m: m.compiled,
        lambda m: lambda x: m.partial(x),
        lambda m: lambda x: m(x),
        lambda m: lambda x: m.compiled(x),
        lambda m: lambda x: m.forward(x) * m.gain,
        lambda m: lambda x: [layer(x) for layer in [m]][0],  # noqa: RUF015
        lambda m: functools.partial(Model.__call__, m),
        lambda m: functools.partial(lambda x, model: model(x), model=m),
        lambda m: ft.grad(lambda x: np.sum(m(x) ** 2)),
        lambda m: ft.vmap(ft.recompute_grad(m)),
    ],
)
def test_attributes_methods_and_properties(reach, monkeypatch):
    model = Model()
    assert_notices(
        reach(model),
        putter(model.weight, 0, 9),
        setter(model, "weight", np.full(2, 4.0)),
        setter(model, "_gain", 5.0),
        lambda: monkeypatch.setattr(Base, "offset", 2.0),
        setter(model, "offset", 6.0),
    )


def test_a_static_argument():
    model = Model()
    assert_notices(lambda m, x: m(x), putter(model.weight, 1, 3), setter(model, "_gain", 1), args=(model, X))


def test_a_method_that_is_replaced(monkeypatch):
    model = Model()
    assert_notices(
        lambda x: model.forward(x),
        lambda: monkeypatch.setattr(Base, "forward", lambda self, x: -x),
        lambda: monkeypatch.setattr(Model, "forward", lambda self, x: 7 * x, raising=False),
        setter(model, "forward", np.exp),
    )


@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float


class AttributeDict(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]

    __setattr__ = dict.__setitem__


@pytest.mark.parametrize("kind", [types.SimpleNamespace, Slotted, AttributeDict])
@pytest.mark.parametrize("read", [lambda c: c.rate, lambda c: getattr(c, "".join("rate"))])
def test_kinds_of_object(kind, read):
    config = kind(rate=2.0)
    assert_notices(lambda x: x * read(config), setter(config, "rate", 3.0))
    assert_notices(lambda x: x * config.rate, setter(config, "rate", 4.0))


def test_a_module_of_the_users(monkeypatch):
    module = types.ModuleType("settings")
    exec("rate = 2.0\ndef apply(x): return rate * x", vars(module))
    monkeypatch.setitem(sys.modules, "settings", module)

    def importing(x):
        from settings import rate

        return rate * x

    for i, f in enumerate([lambda x: module.rate * x, lambda x: module.apply(x), importing]):
        assert_notices(f, setter(module, "rate", 3.0 + i))


@pytest.mark.parametrize("size", [3, 100, 5000])
def test_items_of_containers(size):
    numbers, table = [0.5] * size, dict.fromkeys(range(size), 1)
    nested = collections.defaultdict(list, a=[(np.ones(2),)])
    assert_notices(
        lambda x: x * sum(numbers) * sum(table.values()) + nested["a"][0][0],
        putter(numbers, size // 2, 2.5),
        lambda: numbers.append(1.0),
        putter(table, size // 2, 4),
        putter(table, "new", 4),
        putter(nested["a"][0][0], 0, 3),
    )


def test_values_that_are_equal_but_differ():
    box = {"zero": 0.0}
    assert_notices(lambda x: x * np.copysign(1, box["zero"]), putter(box, "zero", -0.0))


@pytest.mark.parametrize("layout", [lambda a: a, lambda a: a.T, lambda a: a[::2, ::-1]])
def test_arrays_that_change_in_place(layout):
    small, large = layout(np.zeros((32, 64))), layout(np.zeros((600, 500)))
    large[np.arange(100), np.arange(100)] = 1

    def refill():
        large[...] = np.roll(large, 1, axis=1)

    weights = np.arange(large.shape[1])
    assert_notices(
        lambda x: x * (np.sum(-small) + np.sum(large @ weights)),
        putter(small, (7, 11), 1),
        refill,
        putter(large, ..., 2),
    )


def test_pandas_and_sparse_matrices():
    table, series = pd.DataFrame({"a": [1.0, 2.0], "b": [3, 4]}), pd.Series([1.0, 2.0])
    matrix = scipy.sparse.csr_array(np.eye(2))
    assert_notices(
        lambda x: x * table["a"].to_numpy() + table.b.to_numpy() + series.to_numpy() * matrix.sum(),
        putter(table.loc, (0, "a"), 5.0),
        putter(table, "b", [7, 8]),
        setter(table, "columns", ["b", "a"]),
        putter(series, 1, 9.0),
        putter(matrix.data, 0, 3.0),
    )
    assert_notices(lambda t: X * t["a"].to_numpy(), putter(table, "a", [0.5, 1.5]), args=(table,))


def test_a_captured_value_that_becomes_traced():
    box = {"w": 2.0}
    compiled = jit(lambda x: box["w"] * x)
    assert compiled(3.0) == 6

    def outer(w):
        box["w"] = w
        return compiled(3.0)

    assert [ft.value_and_grad(outer)(w) for w in (4.0, 5.0)] == [(12, 3), (15, 3)]


def test_a_captured_array_that_gets_traced_values():
    def outer(w):
        buffer = fnp.ones(2)
        compiled = jit(lambda x: np.sum(buffer * x))
        total = compiled(X)
        buffer[0] = 2
        total = total + compiled(X)
        buffer[1] = w
        return total + compiled(X)

    assert ft.value_and_grad(outer)(5.0) == (3 + 4 + 12, 2)


def test_side_effects_do_not_cause_tracing():
    calls, stats = [], {"count": 0, "rate": 2.0}

    def f(x):
        global TRACES
        TRACES += 1
        stats["count"] += 1
        calls.append(1)
        stats["last"] = "traced"
        logging.getLogger("model").warning("tracing")
        print("tracing")
        return x * stats["rate"]

    compiled = jit(f)
    for _ in range(3):
        compiled(X), compiled(1.0), f(X)
    assert len(calls) == 2 + 3
    stats["rate"] = 3.0
    assert compiled(1.0) == 3


def test_what_is_set_up_on_the_first_call_is_watched():
    state = types.SimpleNamespace(table=None)

    def f(x):
        if state.table is None:
            state.table = np.ones(2)
        return x * state.table

    assert_notices(f, lambda: state.table.fill(3))


def test_what_is_not_reached_does_not_cause_tracing():
    model, config = Model(), {"rate": 0.5, "step": 0}
    compiled, traces = counted(lambda x: model.forward(x) * config["rate"] * config.get("rate", 1))
    for step in range(4):
        config["step"] = model.steps = step
        config["rate"] = float("0.5")
        compiled(X)
    assert len(traces) == 1


def test_a_flag_that_is_switched_back_reuses_its_program():
    config = {"training": True}
    compiled, traces = counted(lambda x: x * (2 if config["training"] else 3))
    for flag in [True, False] * 20:
        config["training"] = flag
        assert compiled(1.0) == (2 if flag else 3)
    assert len(traces) == 2


@pytest.mark.parametrize(("calls_between", "warns"), [(1, True), (2, True), (10, False)])
def test_a_value_that_keeps_changing(calls_between, warns):
    config = {}
    compiled = jit(lambda x: x * config["step"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step in range(2 * MAX_VARIANTS):
            config["step"] = step
            assert [compiled(2.0) for _ in range(calls_between)] == [2 * step] * calls_between
    assert ["`config['step']`" in str(w.message) for w in caught] == [True] * warns


def test_cycles_and_long_chains():
    ring = [1.0]
    ring.append(ring)
    chain = functools.reduce(lambda rest, _: [rest], range(3000), [])
    assert_notices(lambda x: x * len(ring) * len(chain), lambda: ring.append(0))


@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda: np.random.normal(),
        lambda: lambda: fnp.random.rand(),
        lambda: lambda: random.random(),
        lambda: np.random.default_rng(0).normal,
        lambda: fnp.random.default_rng(0).normal,
        lambda: np.random.RandomState(0).normal,
        lambda: random.Random(0).random,
        lambda: lambda box={"rng": np.random.default_rng(0)}: box["rng"].integers(9),  # noqa: B008
        lambda: lambda rng=np.random.default_rng(0): rng.spawn(1)[0].normal(),  # noqa: B008
    ],
)
def test_a_draw_raises_every_time(make):
    draw = make()
    compiled = jit(lambda x: x + draw())
    for _ in range(2):
        with pytest.raises(ft.FunctransError, match="pass the draw in as an argument"):
            compiled(X)


def test_a_generator_as_an_argument():
    with pytest.raises(ft.FunctransError, match="draws from"):
        jit(lambda x, rng: x + rng.normal())(X, np.random.default_rng(0))


def test_generators_that_are_unused_or_made_inside_are_fine():
    rng = np.random.default_rng(0)
    compiled, traces = counted(lambda x, noisy: x + (rng if noisy else np.random.default_rng(1)).normal())
    for _ in range(2):
        rng.normal(), np.random.normal()
        assert compiled(0.0, False) == np.random.default_rng(1).normal()
    assert len(traces) == 1

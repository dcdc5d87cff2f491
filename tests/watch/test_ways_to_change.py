"""Each way to change what a function reads, and each kind of state that it may advance itself."""

import collections
import configparser
import contextvars
import ctypes
import dataclasses
import datetime
import enum
import functools
import itertools
import operator
import os
import queue
import random
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, stats
from sklearn.preprocessing import StandardScaler
from sklearn.utils import resample
from tqdm import tqdm

import functrans as ft
from functrans import data, optim
from tests.laws import refuses

# A set-up, an expression for a number, and a statement that changes it.
CHANGES = [
    ("a = np.ones((3000, 9))", "a.sum()", "a[1234, 5] = 7"),
    ("a = np.ones((3000, 9)); b = a[::2, 1]", "b.sum()", "a[1234] = 7"),
    ("a = np.ones(4, np.float32)", "a.sum()", "a.dtype = np.int32"),
    ("a = np.array([[1.0], [1.0, 2.0]], object)", "sum(a[1])", "a[1].append(3)"),
    ("a = np.ma.array([1.0, 2.0])", "a.sum()", "a[1] = np.ma.masked"),
    ("a = np.zeros(2, [('w', float)])", "a['w'][0]", "a['w'] = 4"),
    ("a = np.array(['2020'], 'M8[Y]')", "a.astype(int)[0]", "a[0] = '2030'"),
    ("a = bytearray(2)", "a[1]", "a[1] = 5"),
    ("a = [{'w': 1.0} for _ in range(500)]", "sum(r['w'] for r in a)", "a[-1]['w'] = 5.0"),
    ("a = {'m': {'w': 1.0}}", "a['m']['w']", "a['m'] = {'w': 2.0}"),
    ("a = {}", "a.get('w', 1.0)", "a['w'] = 2.0"),
    ("a = {1, 2}", "max(a)", "a.add(7)"),
    ("a = collections.OrderedDict(p=1, q=2)", "next(iter(a.values()))", "a.move_to_end('p')"),
    ("a = collections.deque([1], 1)", "a[0]", "a.append(3)"),
    ("b = {'w': 1}; a = collections.ChainMap({}, b)", "a['w']", "b['w'] = 2"),
    ("b = {'w': 1}; a = types.MappingProxyType(b)", "a['w']", "b['w'] = 2"),
    ("b = {'w': 1}; a = b.values()", "sum(a)", "b['w'] = 2"),
    ("b = {'w': 1}; a = b.get", "a('w')", "b['w'] = 2"),
    ("b = [1]; a = functools.partial(sum, b)", "a()", "b.append(2)"),
    ("a = configparser.ConfigParser(); a['m'] = {'w': '1'}", "a.getfloat('m', 'w')", "a.set('m', 'w', '2')"),
    ("a = type('Own', (collections.UserDict,), {})(w=1)", "a['w']", "a['w'] = 2"),
    ("w = 1\ndef a(): yield w", "sum(tqdm(a(), disable=False))", "w = 2"),
    ("a = [1, [2]]", "a[1][0]", "a[1] = [3]"),
    ("a = collections.defaultdict(int)", "a['w']", "a['w'] = 2"),
    ("from copy import deepcopy; a = np.random.default_rng(0)", "deepcopy(a).random()", "a.random()"),
    ("a = threading.local(); a.w = 1", "a.w", "a.w = 2"),
    ("a = contextvars.ContextVar('w', default=1)", "a.get()", "a.set(2)"),
    ("b = Box(); a = weakref.proxy(b)", "a.w", "b.w = 2"),
    ("b = Box(); a = weakref.ref(b)", "a().w", "b.w = 2"),
    ("a = Box()", "a.w", "Box.w = 2"),
    ("a = Box()", "getattr(a, 'v', 1)", "a.v = 2"),
    ("a = Box()", "len(vars(a))", "a.v = 2"),
    ("a = Box(); b = operator.attrgetter('w')", "b(a)", "a.w = 2"),
    ("a = Box()", "float('{0.w}'.format(a))", "a.w = 2"),
    ("a = Box()", "bool(a)", "Box.__len__ = lambda self: 0"),
    ("a = Box()", "a.w", "a.__class__ = type('Other', (), {'w': 2})"),
    ("a = 1", "eval('a')", "a = 2"),
    ("a = lambda: 1", "a()", "a.__code__ = (lambda: 2).__code__"),
    ("a = lambda: a.w; a.w = 1", "a()", "a.w = 2"),
    ("a = lambda w=1: w", "a()", "a.__defaults__ = (2,)"),
    ("pass", "len([0])", "len = lambda items: 2"),
    ("a = functools.cache(lambda: np.ones(1))", "a()[0]", "a()[0] = 2"),
    ("w = 1; a = functools.lru_cache(2)(lambda: w)", "a()", "w = 2; a.cache_clear()"),
    ("a = enum.Enum('Kind', {'A': [1]})", "a.A.value[0]", "a.A.value[0] = 2"),
    ("a = Fraction(1, 2)", "float(a)", "a = Fraction(1, 3)"),
    ("a = ctypes.c_double(1)", "a.value", "a.value = 2"),
    ("a = (ctypes.c_int * 2)()", "a[1]", "a[1] = 2"),
    ("pass", "float(os.environ.get('FUNCTRANS_TEST', 1))", "os.environ['FUNCTRANS_TEST'] = '2'"),
    ("pass", "float(os.getenv('FUNCTRANS_TEST', 1))", "os.environ['FUNCTRANS_TEST'] = '2'"),
    ("a = pd.DataFrame({'w': [1.0, 2.0]})", "a.w.loc[0]", "a.index = [1, 0]"),
    ("a = interpolate.CubicSpline([0, 1], [1, 2])", "float(a(0.5))", "a.c *= 2"),
    ("a = stats.norm(loc=1)", "a.mean()", "a.kwds['loc'] = 2"),
    ("a = StandardScaler().fit([[0], [2]])", "a.transform([[5]])[0, 0]", "a.fit([[0], [8]])"),
    ("b = np.ones(4); a = data.batches(b, 2)", "a[1].sum()", "b[3] = 5"),
    ("b = np.ones(4); a = data.mean_over(lambda w, x: w * x.mean(), [b])", "a(1.0)", "b[3] = 5"),
    ("w = 1; a = optim.chain(optim.sgd(lambda step: w))", "a.update(1.0, a.init(1.0))[0]", "w = 2"),
    ("w = 1.0; a = ft.custom_jvp(lambda x: w * x)", "a(1.0)", "w = 2.0"),
    ("w = 1.0; a = ft.jit(lambda x: w * x)", "a(1.0)", "w = 2.0"),
]
# These are right because they run uncompiled.
OUTSIDE = [
    ("path.write_text('1')", "float(path.read_text())", "path.write_text('2')"),
    ("np.savetxt(path, [1])", "float(np.loadtxt(path))", "np.savetxt(path, [2])"),
    ("pass", "path.exists()", "path.touch()"),
    ("w = 1; a = ThreadPoolExecutor(1); b = lambda: w", "a.submit(b).result()", "w = 2"),
    ("a = queue.SimpleQueue()", "a.qsize()", "a.put(1)"),
]
# A set-up, and an expression that gives another number each time.
ADVANCING = [
    ("a = {'n': 0}\ndef b():\n a['n'] += 1\n return a['n']", "b()"),
    ("a = {'n': 0}\ndef b():\n a['n'] += 1\nc = lambda: sum(a.values())", "b() or c()"),
    ("a = {'n': 0}\ndef b():\n a['n'] = n = a['n'] + 1\n return n", "b()"),
    ("n = 0\ndef b():\n global n\n return (n := n + 1)", "b()"),
    ("n = 0\ndef b():\n global n\n n += 1\nc = lambda: n", "b() or c()"),
    ("a = Box()\ndef b():\n a.w += 1\nc = lambda: a.w", "b() or c()"),
    ("a = Box()\ndef b():\n a.v = getattr(a, 'v', 0) + 1\n return a.v", "b()"),
    ("a = []\nb = lambda: a.append(1)\nc = lambda: len(a)", "b() or c()"),
    ("a = np.zeros(9000)\ndef b():\n a[7] += 1\n return a[7]", "b()"),
    ("a = np.zeros(9000)", "np.add(a, 1, out=a)[0]"),
    ("a = [0]\ndef b():\n a[0] += 1\nc = lambda: sum(a)", "b() or c()"),
    ("a = collections.Counter()\ndef b():\n a['n'] += 1\nc = lambda: a['n']", "b() or c()"),
    (
        "a = collections.defaultdict(list)\nb = lambda: a['n'].append(1)\nc = lambda: len(a['n'])",
        "b() or c()",
    ),
    ("a = np.ones(90_000)", "np.multiply(a, 2, a)[0]"),
    ("pass", "pd.Timestamp.now().value % 10**9"),
    ("a = list(range(99))", "a.pop()"),
    ("a = iter(range(99))", "next(a)"),
    ("a = itertools.count()", "next(a)"),
    ("a = itertools.cycle([1, 2, 3, 4, 5, 6])", "next(a)"),
    ("a = (i for i in range(99))", "next(a)"),
    ("a = data.stream(range(99))", "next(a)"),
    ("pass", "time.perf_counter_ns() % 10**9"),
    ("from time import perf_counter", "perf_counter()"),
    ("pass", "datetime.datetime.now().microsecond"),
]
DRAWS = [
    ("pass", "np.random.normal()"),
    ("np.random.normal()", "np.random.randn()"),
    ("from numpy.random import rand", "rand()"),
    ("pass", "random.gauss(0, 1)"),
    ("a = np.random.default_rng(0)", "a.random() < 1e-9"),
    ("pass", "np.random.default_rng().random() < 1e-9"),
    ("pass", "np.random.RandomState().rand()"),
    ("pass", "random.Random().random()"),
    ("pass", "stats.norm.rvs()"),
    ("pass", "pd.Series(range(99)).sample().iloc[0]"),
    ("pass", "resample(np.arange(99.0)).sum()"),
]
STEADY = [
    ("pass", "np.random.default_rng(1).random()"),
    ("pass", "np.random.RandomState(1).rand()"),
    ("pass", "random.Random(1).random()"),
    ("pass", "np.random.seed(1) or np.random.rand()"),
    ("pass", "stats.norm.rvs(random_state=1)"),
    ("pass", "stats.norm.pdf(1)"),
    ("a = [0]\ndef b():\n a[0] += 1", "b() or 1"),
    ("a = collections.Counter()\ndef b():\n a['n'] += 2 * 3", "b() or 1"),
    ("a = collections.defaultdict(list)", "a['shapes'].append(1) or 1"),
    ("a = collections.deque()", "a.append(1) or 1"),
    ("a = Box()\ndef b():\n a.w += len('four')", "b() or 1"),
    ("@dataclasses.dataclass\nclass A:\n n: int\n def f(self):\n  self.n += 1\na = A(0)", "a.f() or 1"),
    ("a = functools.cache(lambda n: np.arange(n))", "a(3).sum()"),
    ("a = Box()\ndef b():\n a.v = np.ones(2)\n return a.v.sum()", "b()"),
    ("a = pd.DataFrame({'w': [1.0, 2.0], 'g': ['p', 'q']})", "a.groupby('g').w.mean().sum()"),
    ("a = dataclasses.make_dataclass('Pair', ['w'])(1.0)", "dataclasses.replace(a, w=2.0).w"),
    ("a = StandardScaler().fit([[0], [2]])", "a.mean_[0]"),
]
REPEATERS = {
    "scan": lambda number: ft.scan(lambda c, _: (c, c + number()), 0.0, length=2)[1],
    "fori_loop": lambda number: ft.fori_loop(0, 2, lambda i, c: (c[1], 0.0 + number()), (0.0, 0.0)),
    "vmap": lambda number: ft.vmap(lambda x: x + number())(np.zeros(2)),
}


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """Runs a set-up as a notebook would, and gives its globals and the function for an expression."""
    monkeypatch.delenv("FUNCTRANS_TEST", raising=False)
    modules = [
        collections,
        configparser,
        contextvars,
        ctypes,
        dataclasses,
        datetime,
        enum,
        functools,
        itertools,
    ]
    modules += [operator, os, queue, random, threading, time, types, weakref, interpolate, stats, data, optim]
    space = {
        x.__name__.rpartition(".")[2]: x
        for x in (*modules, Fraction, StandardScaler, ThreadPoolExecutor, resample, tqdm)
    }
    space |= {"np": np, "pd": pd, "ft": ft, "path": tmp_path / "file", "__name__": "__main__"}

    def run(setup, expression):
        exec(f"class Box: w = 1\n{setup}", space)
        return space, eval(f"lambda: {expression}", space)

    yield run
    os.environ.pop("FUNCTRANS_TEST", None)


def follows(notebook, setup, expression, change):
    space, number = notebook(setup, expression)
    compiled = ft.jit(lambda x: x * number(), backend="numpy")
    before = [compiled(1.0) for _ in range(3)][-1]
    exec(change, space)
    assert before != number() == compiled(1.0)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("setup", "expression", "change"), CHANGES)
def test_a_change_is_seen(notebook, setup, expression, change):
    follows(notebook, setup, expression, change)


@pytest.mark.parametrize(("setup", "expression", "change"), OUTSIDE)
def test_what_cannot_be_compared_runs_uncompiled(notebook, setup, expression, change):
    with pytest.warns(UserWarning, match="uncompiled") as caught:
        follows(notebook, setup, expression, change)
    assert len(caught) == 1


@pytest.mark.parametrize(("setup", "expression"), ADVANCING)
def test_state_advances_under_jit(notebook, setup, expression):
    number = notebook(setup, expression)[1]
    compiled = ft.jit(lambda x: x * number(), backend="numpy")
    with pytest.warns(UserWarning, match="uncompiled"):
        assert len({compiled(1.0) for _ in range(5)}) == 5


@pytest.mark.parametrize("repeater", REPEATERS)
@pytest.mark.parametrize(("setup", "expression"), ADVANCING)
def test_advancing_state_is_refused_where_python_runs_once(notebook, repeater, setup, expression):
    with refuses(ValueError, "runs once"):
        REPEATERS[repeater](notebook(setup, expression)[1])


@pytest.mark.parametrize("repeater", [*REPEATERS, "jit"])
@pytest.mark.parametrize(("setup", "expression"), DRAWS)
def test_a_draw_is_refused(notebook, repeater, setup, expression):
    run = REPEATERS.get(repeater, lambda number: ft.jit(lambda x: x + number())(0.0))
    with refuses(ValueError, "functrans.random"):
        run(notebook(setup, expression)[1])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("setup", "expression"), STEADY)
def test_what_gives_the_same_each_time_is_allowed_and_stays_compiled(notebook, setup, expression):
    number, traces = notebook(setup, expression)[1], []
    for run in REPEATERS.values():
        assert run(number)[1] == number()
    compiled = ft.jit(lambda x: traces.append(1) or x * number(), backend="numpy")
    assert [compiled(1.0) for _ in range(8)] == [number()] * 8
    assert len(traces) <= 3


def test_a_draw_by_another_thread_is_not_the_functions():
    def draw():
        while not stop.wait(1e-4):
            np.random.rand()

    stop = threading.Event()
    (thread := threading.Thread(target=draw)).start()
    try:
        assert ft.jit(lambda x: time.sleep(0.01) or 2 * x, backend="numpy")(1.0) == 2
    finally:
        stop.set()
        thread.join()


def test_the_methods_of_a_tree_argument(monkeypatch):
    settings = {"gain": 1.0}

    @dataclasses.dataclass
    class Layer:
        w: float

        def __call__(self):
            return self.w * settings["gain"]

    compiled = ft.jit(lambda layer: layer(), backend="numpy")
    assert compiled(Layer(2.0)) == 2
    settings["gain"] = 3.0
    assert compiled(Layer(2.0)) == 6
    Layer.__call__ = lambda self: -self.w
    assert compiled(Layer(2.0)) == -2


def test_a_rule_that_is_traced_after_its_compiled_function():
    settings = {"slope": 1.0}
    same = ft.custom_jvp(lambda x: x)
    same.defjvp(lambda xs, dxs: (xs[0], settings["slope"] * dxs[0]))
    slope = ft.grad(ft.jit(lambda x: same(x), backend="numpy"))
    assert slope(1.0) == 1
    settings["slope"] = 2.0
    assert slope(1.0) == 2


def test_a_function_that_catches_floating_point_errors_runs_uncompiled():
    def f(x):
        try:
            with np.errstate(all="raise"):
                return np.log(x)
        except FloatingPointError:
            return 0 * x

    compiled = ft.jit(f)
    with pytest.warns(UserWarning, match="FloatingPointError"):
        assert [compiled(np.float64(x)) for x in (-1, 1, -1)] == [0, 0, 0]


def test_a_layer_may_keep_its_activations_in_a_dict():
    kept = {}

    def forward(x):
        kept["A0"] = x
        for i in 1, 2:
            kept[f"A{i}"] = np.tanh(kept[f"A{i - 1}"])
        return kept["A2"]

    compiled = ft.jit(forward, backend="numpy")
    for run in [compiled] * 5 + [ft.vmap(forward)]:
        assert run(np.ones(2))[0] == np.tanh(np.tanh(1))


def test_a_write_to_an_attribute_of_an_argument_is_not_lost():
    def tick(x, clock):
        clock.steps += 1
        return x

    compiled, clock = ft.jit(tick), type("Clock", (), {"steps": 0})()
    with pytest.warns(UserWarning, match="steps"):
        for _ in range(6):
            compiled(1.0, clock)
    assert clock.steps == 6


def test_a_constant_result_that_the_caller_has_edited():
    compiled = ft.jit(lambda x: (x, pd.Series([1.0])), backend="numpy")
    compiled(1.0)[1][0] = 5
    assert compiled(1.0)[1][0] == 1


def test_text_from_a_traced_value_is_a_guard_unless_it_is_printed():
    traces, weights = [], {"W0": 1.0, "W1": 5.0}
    assert list(map(ft.jit(lambda i: weights[f"W{i}"]), [0, 1])) == [1, 5]
    assert list(map(ft.jit(lambda x: f"{x:.1f}"), [0.5, 1.5])) == ["0.5", "1.5"]
    shown = ft.jit(lambda i: traces.append(1) or print(f"step {i}", i))
    assert [shown(0), shown(1), len(traces)] == [None, None, 1]
    with pytest.raises(ft.ConcretizationError):
        ft.fori_loop(0, 2, lambda i, total: total + weights.get(f"W{i}", 0.0), 0.0)


def test_a_branch_may_not_advance_state_and_a_seed_may_not_be_traced():
    counter = itertools.count()
    with refuses(ValueError, "whichever branch"):
        ft.cond(True, lambda: 0, lambda: next(counter))
    with refuses(TypeError, "functrans.random"):
        ft.jit(lambda seed: np.random.default_rng(seed).normal())(0)


def test_a_profiler_is_handed_back():
    events = []
    sys.setprofile(hook := lambda *args: events.append(1))
    try:
        ft.jit(np.sin, backend="numpy")(1.0)
        assert sys.getprofile() is hook
    finally:
        sys.setprofile(None)

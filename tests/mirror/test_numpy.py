import copy
import importlib
import inspect
import io
import pickle
import subprocess
import sys
import warnings

import numpy
import pandas as pd
import pytest
import scipy.linalg

import functrans as ft
import functrans.numpy as np
from tests.laws import assert_close, check_function, normal

MODULES = [
    "",
    ".linalg",
    ".fft",
    ".random",
    ".polynomial.chebyshev",
    ".lib.stride_tricks",
    ".testing",
    ".typing",
]
A = normal(3, 3)


def inside(f):
    """The result of `f(x)`, called inside a transform with a traced vector."""
    results = []
    ft.grad(lambda x: (results.append(f(x)), x[0])[1])(numpy.array([1.0, 2.0]))
    return results[0]


@pytest.mark.parametrize("path", MODULES)
def test_every_name_is_there_and_pickles(path):
    ours, theirs = (importlib.import_module(prefix + path) for prefix in ("functrans.numpy", "numpy"))
    assert set(dir(theirs)) <= set(dir(ours))
    with warnings.catch_warnings(action="ignore"):
        for name in ours.__all__:
            item = getattr(ours, name)
            if item is not getattr(theirs, name) and not inspect.ismodule(item):
                assert pickle.loads(pickle.dumps(item)) is item is copy.deepcopy(item), name


def test_ways_to_import():
    from functrans.numpy.linalg import LinAlgError, solve

    names = {}
    exec("from functrans.numpy import *", names)
    assert (names["sin"], names["pi"], np.__version__) == (np.sin, numpy.pi, numpy.__version__)
    assert solve is np.linalg.solve and LinAlgError is numpy.linalg.LinAlgError
    assert np.abs is np.absolute and np.emath.sqrt(-1) == 1j
    assert inspect.signature(np.sum) == inspect.signature(numpy.sum)
    assert not hasattr(np, "no_such_name")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("functrans.numpy.no_such_module")


def test_importing_functrans_builds_no_names():
    code = "import sys, functrans; sys.exit('functrans._src.mirror.names' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


CONSTANTS = [
    lambda np: np.array([[1, 2]], ndmin=3),
    lambda np: np.asarray([1.5, 2], np.float32),
    lambda np: np.zeros((2, 3), order="F"),
    lambda np: np.zeros(()),
    lambda np: np.ones(2, bool),
    lambda np: np.full((2, 2), [1, 2]),
    lambda np: np.full(2, 7, np.int8),
    lambda np: np.arange(1, 7, 2),
    lambda np: np.eye(2, 3),
    lambda np: np.linspace(0, 1, 3),
    lambda np: np.meshgrid([1.0, 2], [3.0, 4])[0],
    lambda np: np.exp(A),
    lambda np: np.add.outer([1.0], [2.0, 3.0]),
    lambda np: np.zeros_like(A.T),
    lambda np: np.linalg.eigh(A).eigenvectors,
    lambda np: np.fft.fftfreq(4),
    lambda np: np.float32([1, 2]),
    lambda np: np.r_[0:3, 5.0],
    lambda np: np.mgrid[0:2, 0:1:3j],
    lambda np: np.fromiter(range(9), float, 3),
    lambda np: np.fromfunction(lambda i: i * 2, (3,)),
    lambda np: np.loadtxt(io.StringIO("1 2")),
    lambda np: np.vectorize(lambda a: a if a > 1 else 0)([0, 2.5]),
    lambda np: np.polynomial.legendre.leggauss(3)[0],
    lambda np: np.random.default_rng(0).normal(np.zeros(3)),
    lambda np: np.random.default_rng(0).permutation(4),
    lambda np: np.random.default_rng(0).multivariate_normal(np.zeros(2), np.eye(2)),
    lambda np: np.random.RandomState(0).choice(5, 3, replace=False),
    lambda np: np.random.Generator(np.random.PCG64(0)).spawn(1)[0].random(2),
    lambda np: (np.random.seed(0), np.random.rand(2))[1],
]


@pytest.mark.parametrize("make", CONSTANTS)
def test_plain_outside_and_accepting_inside(make):
    want = make(numpy)
    assert type(make(np)) is numpy.ndarray
    assert_close(make(np), want)
    assert_close(numpy.asarray(inside(lambda x: make(np))), want)

    def f(x):
        array = make(np)
        array[...] = x
        return np.sum(array * 1.0)

    assert ft.value_and_grad(f)(1.0) == (want.size, want.size * (want.dtype.kind == "f"))


def accumulate(np, x):
    total, table = np.zeros(3), np.eye(3)
    total += x
    table[1:, 0] = x[:2] ** 2
    np.add.at(total, [0, 0], [x[1], x[2] * x[0]])
    return table.dot(total)


def aliases(np, x):
    y = x * 1
    np.asarray(y)[0] = 0
    np.array(y)[1] = 0
    np.array(y, ndmin=2, copy=None)[0, 2] *= x[0]
    return y


TRACED = [
    accumulate,
    aliases,
    lambda np, x: np.array([[x[0], 1], [x[1] * x[2], 0.5]]),
    lambda np, x: np.array([x, [1, 2, x[0]]], complex, order="F").ravel("K"),
    lambda np, x: np.asanyarray((x, x**2)),
    lambda np, x: np.ascontiguousarray(x[0]),
    lambda np, x: np.asfortranarray([x, 2 * x]),
    lambda np, x: np.require(x[::2], requirements=["C", "O"]),
    lambda np, x: np.full((2, 3), x) + np.full(3, x[0]) + np.full_like(A[0], x[1]),
    lambda np, x: np.arange(x[0], x[0] + 1.1, 0.25),
    lambda np, x: np.fromiter((v * v for v in x), float),
    lambda np, x: np.float64(x[0]) * np.complex128([x[1], 2]),
    lambda np, x: np.r_[0, x, 1:3, [x[0], 2]],
    lambda np, x: np.r_["0,2", x, x * x],
    lambda np, x: np.c_[x, A, [1, 2, x[0]]],
    lambda np, x: np.vectorize(lambda a, b: a * b + x[0])(x[:, None], b=[1, 2]),
    lambda np, x: np.vectorize(lambda a: (a @ a, a * 2), signature="(n)->(),(n)")(A * x),
    lambda np, x: np.vectorize(lambda a, c: a * c[0], excluded=[1])(A[0], [x[0]]),
    lambda np, x: np.sum([x[0], x[1]]) * np.mean([x, x * x], axis=0),
    lambda np, x: np.exp([x[0], x[1]]) + np.maximum(0.1, (x[1], x[2])) + np.add.reduce([x[0], 1]),
    lambda np, x: np.linalg.det([[x[0], x[1]], [x[2], 2]]),
    lambda np, x: np.dot(A, [x[0], 1, x[2]]) + np.linalg.solve(A, [x[0], 1, x[2]]),
    lambda np, x: np.concatenate([[x[0]], x, [1.0]]),
    lambda np, x: np.hstack([[x[0], x[1]], 2]),
    lambda np, x: np.where([True, False], [x[0], 1], [2, x[1]]),
    lambda np, x: np.reshape([x[0], x[1]], (2, 1)) + np.transpose(a=[[x[0], 1]]),
    lambda np, x: np.full_like([1.0, 2.0], x[0]),
    lambda np, x: sum(index[0] * v for index, v in np.ndenumerate(x)),
    lambda np, x: np.asarray(A)[np.argmax(x)] * x + np.take(A, np.argmin(x)),
    lambda np, x: np.apply_along_axis(lambda row: row @ x, 1, A),
    lambda np, x: np.lib.stride_tricks.as_strided(x, (2, 2), (8, 8)) * 1,
    lambda np, x: np.polynomial.polynomial.polyval(A, x) + np.polynomial.chebyshev.chebval(x, [1, 2, 3]),
    lambda np, x: np.polynomial.legendre.legval(x, A) + np.polynomial.legendre.legvander(x, 2),
    lambda np, x: np.polynomial.hermite.hermder(x),
    lambda np, x: np.random.default_rng(0).permutation(x) + np.random.default_rng(1).choice(x, 3),
]


@pytest.mark.parametrize("f", TRACED)
def test_traced_values_where_numpy_has_no_hook(f):
    x = normal(3)
    assert_close(ft.jit(lambda x: f(np, x), backend="numpy")(x), f(numpy, x))
    check_function(lambda x: f(np, x), x, second=False, vmap="arange" not in f.__code__.co_names)


def test_a_traced_size_is_a_guard():
    def f(np, n):
        return np.zeros((n, 2)), np.arange(n), np.eye(n), np.linspace(0, 1, n), np.r_[:n], np.hanning(n)

    compiled = ft.jit(lambda n: f(np, n))
    for n in (2, 3):
        assert_close(compiled(n), f(numpy, n))


def test_scalar_types_are_dtypes_and_classes():
    x = numpy.ones(2, np.float32)
    assert x.dtype == np.float32 == x.dtype.type and np.dtype(np.float32).type is numpy.float32
    assert type(np.float32(1)) is numpy.float32 and {numpy.float32: 1}[np.float32] == 1
    assert isinstance(x[0], np.float32 | np.integer) and not isinstance(x[0], np.float64)
    assert np.issubdtype(x.dtype, np.floating) and numpy.issubdtype(np.int8, np.number)
    assert np.isdtype(np.float32, "real floating") and np.finfo(np.float16).bits == 16
    assert np.result_type(np.int8, np.float32) == np.float32 and x.astype(np.bool_).dtype == bool
    assert pd.Series([1]).astype(np.float32).dtype == np.float32
    assert list(pd.DataFrame({"a": [1.0], "b": ["x"]}).select_dtypes(np.number)) == ["a"]
    assert ft.jit(lambda x: np.float32(x))(0.5).dtype == np.float32


def test_isinstance_and_isscalar():
    def kinds(x):
        return [
            (isinstance(v, np.ndarray), isinstance(v, np.floating), isinstance(v, np.integer), np.isscalar(v))
            for v in (x, x[0], np.asarray(x[0]), np.argmax(x), np.zeros(2), 1.0, [1])
        ]

    assert inside(kinds) == kinds(numpy.ones(2))


def test_a_subclass_derives_from_numpys_class():
    class Tagged(np.ndarray):
        pass

    assert Tagged.__bases__ == (numpy.ndarray,)
    assert isinstance(A.view(Tagged), np.ndarray) and not isinstance(A, Tagged)


def test_ufuncs_keep_their_attributes():
    assert isinstance(np.add, numpy.ufunc) and np.add == numpy.add
    assert (np.add.nin, np.add.identity, np.add.__name__, repr(np.add)) == (2, 0, "add", repr(numpy.add))
    assert np.multiply.accumulate([1, 2, 3]).tolist() == [1, 2, 6]


def test_an_array_without_tracers_works_with_other_libraries():
    def f(x):
        matrix, order = np.eye(2) * 2, np.arange(3)
        return [
            scipy.linalg.inv(matrix),
            pd.DataFrame(matrix).to_numpy(),
            pd.Series(order).to_numpy(),
            A[order],
            pickle.loads(pickle.dumps(matrix)),
        ]

    assert_close(inside(f), f(None))


@pytest.mark.parametrize("traced", [False, True])
def test_shuffling_rows(traced):
    def f(x, np=np):
        rows = np.arange(10.0).reshape(5, 2) * (x if traced else 1)
        np.random.default_rng(0).shuffle(rows)
        return rows

    assert_close(ft.jit(f)(2.0), f(2.0, numpy))


def test_a_constant_shares_memory_as_in_numpy():
    plain = numpy.zeros((2, 2))
    inside(lambda x: (np.asarray(plain).fill(1), np.transpose(plain).__setitem__((0, 1), 5)))
    assert_close(plain, numpy.array([[1.0, 1], [5, 1]]))


def test_an_array_without_tracers_outlives_the_call():
    kept = inside(lambda x: np.arange(3.0))
    kept[0] = 5
    assert_close([kept * 2, np.array(kept)], [numpy.array([10.0, 2, 4]), numpy.array([5.0, 1, 2])])
    assert_close(ft.grad(lambda x: x @ kept)(A[0]), numpy.array([5.0, 1, 2]))


def test_other_dtypes_stay_numpys():
    made = inside(lambda x: [np.array(["a"]), np.zeros(2, object), np.full(1, "b"), np.empty(1, "i4,f8")])
    assert all(type(array) is numpy.ndarray for array in made)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.random.normal(x),
        lambda x: np.polynomial.polynomial.polymul(x, x),
        lambda x: np.array([x, x[0]]),
        lambda x: np.array([x[0]], copy=False),
        lambda x: np.r_["r", x],
        lambda x: np.copyto(A[0, :2].copy(), x),
        lambda x: np.lib.stride_tricks.as_strided(x, (3,), (8,)),
    ],
)
def test_what_cannot_work_raises(f):
    with pytest.raises(ft.FunctransError):
        inside(f)

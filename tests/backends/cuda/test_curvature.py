"""Curvature with its vectors on the device, against dense matrices and the same estimators on the host."""

import itertools
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest

import functrans as ft
from functrans import curvature, data
from functrans.errors import FunctransMemoryError, FunctransValueError
from tests.backends.cuda.checking import counted, normal, on_standin

X, Y = normal(24, 5), normal(24, 3)
PARAMS = {"w": normal(5, 3) / 3, "b": normal(3)}
BATCHES = data.batches((X, Y), 8)
V = normal(18)


def model(params, batch):
    return np.tanh(batch[0] @ params["w"] + params["b"])


def error(outputs, batch):
    return np.mean((outputs - batch[1]) ** 2)


def loss(params, batch):
    return error(model(params, batch), batch)


def up(x):
    return ft.tree.map(cupy.asarray, x)


def flat(x, kind=cupy.ndarray):
    """The leaves, which must be of this kind, as one vector on the host."""
    assert all(isinstance(leaf, kind) for leaf in ft.tree.leaves(x))
    return np.concatenate([np.ravel(y.get() if kind is cupy.ndarray else y) for y in ft.tree.leaves(x)])


def close(got, want, tolerance=1e-9):
    np.testing.assert_allclose(got, want, 0, tolerance * np.abs(want).max())


def dense_hessian(params):
    point, unravel = ft.tree.ravel(params)
    return ft.hessian(lambda x: loss(unravel(x), (X, Y)))(point)


def planted(size, dtype=np.float64):
    """The same positive definite operator on the device and on the host. Its top eigenvalue is repeated."""
    entries = np.r_[9, 9, 6, np.linspace(2, 1, size - 3)].astype(dtype)
    mirror = (normal(size) / np.linalg.norm(normal(size))).astype(dtype)

    def operator(d, u, backend):
        def matvec(v):
            v = d * (v - 2 * (u @ v) * u)
            return v - 2 * (u @ v) * u

        return curvature.Operator(matvec, size, dtype, backend=backend)

    return operator(up(entries), up(mirror), "cuda"), operator(entries, mirror, "auto")


DENSE = dense_hessian(PARAMS)


@pytest.fixture(scope="module")
def H():
    return curvature.hessian(loss, up(PARAMS), BATCHES)


def test_cupy_params_give_cupy_vectors_and_numpy_numbers(H):
    assert "on the GPU" in repr(H)
    close(H.dense().get(), DENSE)
    close(flat(H @ V), DENSE @ V)
    close(flat(up(V) @ H), DENSE @ V)
    close(flat(H @ {"w": up(PARAMS["w"]), "b": PARAMS["b"]}), DENSE @ flat(PARAMS, np.ndarray))
    close((H @ up(normal(18, 5))).get(), DENSE @ normal(18, 5))
    close(H.to_scipy() @ V, DENSE @ V)
    found = H.eigs(2, 1, tol=1e-10)
    close(found.values, np.linalg.eigvalsh(DENSE)[[-1, -2, 0]])
    close(DENSE @ flat(found.vectors[0]), found.values[0] * flat(found.vectors[0]))
    close(H.eigs(2, 1, start=pickle.loads(pickle.dumps(found))).values, found.values)
    close(flat(H.solve(V, 5.0, tol=1e-12).x), np.linalg.solve(DENSE + 5 * np.eye(18), V))
    close(flat((diagonal := H.diagonal()).value), DENSE.diagonal())
    assert "mean stderr" in repr(diagonal)
    close(H.trace().value, DENSE.trace())
    close(sum(H.trace(by="leaf").value.values()), DENSE.trace())
    close(H.shift(5).logdet().value, np.linalg.slogdet(DENSE + 5 * np.eye(18))[1])


def test_numpy_params_give_numpy_vectors_unless_the_vector_is_cupys(H):
    other = ft.tree.map(lambda x: x / 2, PARAMS)
    moved, expected = H.at(other), dense_hessian(other) @ V
    close(flat(moved @ V, np.ndarray), expected)
    close(flat(moved @ up(V)), expected)
    flat(moved.eigs().vectors, np.ndarray)
    flat(moved.solve(V, 5.0).x, np.ndarray)
    flat(moved.apply(np.exp, up(V)))


def test_an_operator_on_the_host_takes_cupy_arrays():
    host = curvature.hessian(loss, up(PARAMS), data.batches(up((X, Y)), 8), backend="numpy")
    assert "GPU" not in repr(host)
    close(flat(host @ V), DENSE @ V)


def test_later_changes_do_not_reach_it(H):
    params, arrays = up(PARAMS), up((X, Y))
    moved = H.at(params, data.batches(arrays, 8))
    params["w"][...], arrays[0][...] = 0, 0
    close(flat(moved @ V), DENSE @ V)


def test_blocks_sums_and_pickles(H):
    mask = {"w": PARAMS["w"] > 0}
    picked = np.flatnonzero(flat(mask | {"b": np.zeros(3, bool)}, np.ndarray))
    close(H.block(mask).dense().get(), DENSE[np.ix_(picked, picked)])
    total = pickle.loads(pickle.dumps((curvature.Operator(np.negative, 18) - 2 * H).shift(3)))
    assert "on the GPU" in repr(total)
    close(flat(total @ V), 2 * V - 2 * DENSE @ V)


@pytest.mark.filterwarnings("ignore::functrans.curvature.ConvergenceWarning")
def test_streams(H):
    options = {"top": 2, "max_products": 60, "burnin": 30}
    host = curvature.hessian(loss, PARAMS, data.stream([BATCHES[0]]), backend="numpy").eigs(**options)
    for batch in BATCHES[0], up(BATCHES[0]):
        found = H.at(up(PARAMS), data.stream(itertools.repeat(batch))).eigs(**options)
        close(found.values, host.values)
        close(flat(found.vectors), flat(host.vectors, np.ndarray))


@pytest.mark.parametrize(
    "make",
    [
        lambda p, **options: curvature.gauss_newton(model, error, p, BATCHES, cache_bytes=0, **options),
        lambda p, **options: curvature.empirical_fisher(loss, p, [(X, Y)], **options),
        lambda p, **options: curvature.kfac(model, error, p, BATCHES, **options),
        lambda p, **options: curvature.ntk(model, p, (X[:6],), **options),
    ],
    ids=["gauss_newton", "empirical_fisher", "kfac", "ntk"],
)
def test_other_constructors(make):
    operator, dense = make(up(PARAMS)), make(PARAMS, backend="numpy").dense()
    assert "on the GPU" in repr(pickle.loads(pickle.dumps(operator.at(PARAMS))))
    close(operator.dense().get(), dense)
    close(flat(operator.solve(V, 1.0, tol=1e-12).x), np.linalg.solve(dense + np.eye(18), V))
    close(flat(operator.diagonal(exact="kernel" not in repr(operator)).value), dense.diagonal())


def test_a_preconditioner_may_be_on_either_side(H):
    for backend in "cuda", "numpy":
        near = curvature.kfac(model, error, PARAMS, BATCHES, backend=backend)
        found = H.solve(V, 5.0, tol=1e-11, preconditioner=near)
        close(flat(found.x), np.linalg.solve(DENSE + 5 * np.eye(18), V))


def test_derivatives_are_taken_on_the_host(H):
    inverse = np.linalg.inv(DENSE + 5 * np.eye(18))
    close(ft.grad(lambda c: V @ H.solve(V, c, tol=1e-12).x)(5.0), -V @ inverse @ inverse @ V)
    close(ft.grad(lambda c: (c * H).eigs().values[0])(1.0), np.linalg.eigvalsh(DENSE)[-1])
    close(ft.grad(lambda v: V @ (H @ v))(V), DENSE @ V)


ESTIMATES = {
    "eigs": lambda A, v: A.eigs(3, max_bytes=17 * v.nbytes).values,
    "short eigs": lambda A, v: A.eigs(max_bytes=11 * v.nbytes).values,
    "scaled eigs": lambda A, v: A.eigs(preconditioner=1 + v**2).values,
    "trace": lambda A, v: A.trace(20).value,
    "lean trace": lambda A, v: A.trace(20, max_bytes=9 * v.nbytes).value,
    "diagonal": lambda A, v: A.diagonal(20).value,
    "lean diagonal": lambda A, v: A.diagonal(20, max_bytes=12 * v.nbytes).stderr,
    "logdet": lambda A, v: A.logdet().value,
    "density": lambda A, v: A.density(3, 5).nodes,
    "solve": lambda A, v: np.array(A.solve(np.c_[v, v**2], [0.0, 1.0]).x),
    "lean solve": lambda A, v: A.solve(v, max_bytes=16 * v.nbytes, preconditioner=2 + np.tanh(v)).x,
    "apply": lambda A, v: A.apply(np.sqrt, v, max_bytes=10 * v.nbytes),
    "sample": lambda A, v: np.array(A.sample(2)),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 1e-3)])
@pytest.mark.parametrize("name", ESTIMATES)
def test_a_seed_gives_the_hosts_estimate(name, dtype, tolerance):
    got, want = (ESTIMATES[name](A, normal(120, dtype=dtype)) for A in planted(120, dtype))
    assert type(got) is type(want) and np.result_type(got) == np.result_type(want)
    close(got, want, tolerance)


@on_standin
def test_the_bytes_that_a_product_moves_do_not_grow_with_the_parameters():
    def further_bytes(size):
        """Of ten more products, which leaves out the random start."""
        batches = data.batches(normal(4, size), 2)
        H = curvature.hessian(lambda w, x: np.mean(np.cosh(x * w)), up(normal(size) / 9), batches)
        b = H @ up(normal(size))

        def run(products):
            with pytest.warns(curvature.ConvergenceWarning):
                H.eigs(bottom=1, tol=1e-12, max_products=products)
                H.solve(b, max_products=products)
            H.density(2, products)

        more = counted(lambda: run(20)) - counted(lambda: run(10))
        return more["H2D"] + more["D2H"]

    assert 0 < further_bytes(20_000) <= 1.1 * further_bytes(500) < 20_000


def test_errors():
    with ThreadPoolExecutor(1) as pool, pytest.raises(FunctransValueError, match="Leave executor out"):
        curvature.hessian(loss, up(PARAMS), BATCHES, executor=pool)
    with pytest.raises(FunctransValueError, match="backend must be one of"):
        curvature.Operator(np.negative, 3, backend="gpu")
    with pytest.raises(FunctransValueError, match=r"params\.b is not finite"):
        curvature.hessian(loss, up(PARAMS | {"b": np.full(3, np.nan)}), BATCHES)


def test_an_estimator_that_runs_out_of_memory_says_so(monkeypatch):
    def empty(*args):
        raise type("OutOfMemoryError", (MemoryError,), {"__module__": "cupy.cuda.memory"})("Out of memory")

    operator = planted(20)[0]
    monkeypatch.setattr(cupy, "empty", empty)
    with pytest.raises(FunctransMemoryError, match="too little memory"):
        operator.eigs()


def test_the_host_needs_no_cupy():
    script = "import sys, functrans.curvature as c; c.Operator(lambda v: v, 3).eigs(); assert 'cupy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)

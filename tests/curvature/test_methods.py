"""Blocks, traces by leaf, solves, functions, samples and memory limits, against dense matrices."""

import pickle

import numpy as np
import pytest
import scipy.linalg

import functrans as ft
from functrans import curvature, data
from tests.curvature.planted import Counted, diagonal_operator, with_spectrum
from tests.laws import assert_close
from tests.laws.assertions import peak_bytes

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(24, 5)), RNG.normal(size=(24, 3))
PARAMS = {
    "h": [{"w": RNG.normal(size=shape) / 2, "b": RNG.normal(size=shape[1])} for shape in ((5, 9), (9, 3))],
    "scale": 0.7,
}
FLAT, UNRAVEL = ft.tree.ravel(PARAMS)
POSITIVE = with_spectrum(np.geomspace(0.1, 30, 120))


def loss(params, batch):
    first, last = params["h"]
    hidden = np.tanh(batch[0] @ first["w"] + first["b"])
    return np.mean((params["scale"] * (hidden @ last["w"] + last["b"]) - batch[1]) ** 2)


DENSE = ft.hessian(lambda flat: loss(UNRAVEL(flat), (X, Y)))(FLAT)


@pytest.fixture(scope="module")
def h():
    return curvature.hessian(loss, PARAMS, data.batches((X, Y), 10))


@pytest.mark.parametrize(
    ("selector", "positions"),
    [
        ("h.1.*", np.r_[54:84]),
        (["*.b", "scale"], np.r_[45:54, 81:85]),
        (lambda path, leaf: np.ndim(leaf) == 2, np.r_[:45, 54:81]),
        ({"scale": True}, np.r_[84:85]),
        ({"h": [{"b": np.arange(9) < 2}, True]}, np.r_[45:47, 54:84]),
    ],
)
def test_a_block_is_that_part_of_the_matrix(h, selector, positions):
    block = h.shift(2).block(selector)
    expected = DENSE[np.ix_(positions, positions)] + 2 * np.eye(len(positions))
    assert_close(block.dense(), expected)
    assert_close(pickle.loads(pickle.dumps(block)).at(PARAMS).dense(), expected)


def test_an_empty_selector_lists_the_paths(h):
    with pytest.raises(ValueError, match=r"h\.0\.w, h\.0\.b, h\.1\.w, h\.1\.b, scale"):
        h.block("layer*")
    with pytest.raises(ValueError, match="keys"):
        h.block({"hh": True})


def test_other_data(h):
    expected = ft.hessian(lambda flat: loss(UNRAVEL(flat), (X[:10], -Y[:10])))(FLAT)
    assert_close(h.at(PARAMS, [(X[:10], -Y[:10])]).dense(), expected)


def test_the_trace_by_leaf(h):
    truth = ft.tree.map(lambda leaf: float(np.sum(leaf)), UNRAVEL(np.diag(DENSE)))
    assert_close(h.trace(by="leaf").value, truth)
    runs = [h.trace(30, by="leaf", seed=seed) for seed in range(30)]
    errors = np.array([ft.tree.leaves(run.value) for run in runs]) - ft.tree.leaves(truth)
    assert np.mean(abs(errors) < 2.2 * np.array([ft.tree.leaves(run.stderr) for run in runs])) > 0.85


@pytest.mark.parametrize("options", [{}, {"verify": False}, {"max_bytes": 13 * 120 * 8}])
def test_eigs_options(options):
    assert_close(Counted(POSITIVE).eigs(2, **options).values, np.linalg.eigvalsh(POSITIVE)[:-3:-1], 1e-8)


@pytest.mark.parametrize("vectors", [10, 12, 18])
@pytest.mark.parametrize("side", [1, -1])
def test_a_lone_value_needs_few_vectors_and_no_more_products(vectors, side):
    values = np.r_[100, 99, 98 * np.linspace(-1, 1, 3000) ** 5]
    ends, operator = (1, 0)[::side], diagonal_operator(side * values)
    saved, whole = [], operator.eigs(*ends)
    lean = operator.eigs(*ends, max_bytes=vectors * values.nbytes, callback=saved.append)
    assert lean.values[0] == pytest.approx(side * 100, rel=1e-9)
    assert np.linalg.norm((values - 100) * lean.vectors[0]) < 1e-4
    assert lean.products < (1.1 if vectors > 10 else 1.3) * whole.products
    resumed = operator.eigs(*ends, max_bytes=vectors * values.nbytes, start=saved[-15])
    assert resumed.products < 0.6 * whole.products


def test_preconditioned_sharpness(h):
    d = np.random.default_rng(1).uniform(0.1, 5, len(FLAT))
    found = h.eigs(2, 1, preconditioner=UNRAVEL(d), tol=1e-9)
    assert_close(found.values, np.sort(np.linalg.eigvals(d[:, None] * DENSE).real)[[-1, -2, 0]], 1e-8)
    vector = ft.tree.ravel(found.vectors[0])[0]
    assert_close(d * (DENSE @ vector), found.values[0] * vector, atol=1e-6)


def test_an_interrupted_search_goes_on_from_its_last_report():
    matrix, saved = with_spectrum(np.linspace(0, 1, 300)), []
    whole = Counted(matrix).eigs(vectors=False)
    assert whole.vectors == []

    def interrupt(result):
        saved.append(pickle.dumps(result))
        if result.products > whole.products * 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Counted(matrix).eigs(callback=interrupt)
    resumed = Counted(matrix).eigs(start=pickle.loads(saved[-1]))
    assert resumed.values[0] == pytest.approx(1)
    assert resumed.products < 0.7 * whole.products


def test_columns_are_solved_together(h):
    columns = np.random.default_rng(2).normal(size=(len(FLAT), 3))
    found = h.solve(columns, [5.0, 9.0], tol=1e-11)
    for x, damping in zip(found.x, (5, 9), strict=True):
        assert_close(x, np.linalg.solve(DENSE + damping * np.eye(len(FLAT)), columns), 1e-8, normwise=True)


@pytest.mark.parametrize("as_operator", [False, True])
def test_a_preconditioner_saves_products(as_operator):
    scales = np.geomspace(1, 30, 120)
    matrix, b = scales[:, None] * with_spectrum(np.linspace(1, 2, 120)) * scales, np.ones(120)
    near = diagonal_operator(scales**2) if as_operator else scales**-2
    helped, plain = Counted(matrix).solve(b, preconditioner=near), Counted(matrix).solve(b)
    assert_close(helped.x, np.linalg.solve(matrix, b), 1e-6, normwise=True)
    assert helped.products < plain.products / 4


@pytest.mark.parametrize("max_bytes", [None, 11 * 120 * 8, 9 * 120 * 8, 8 * 120 * 8])
def test_functions_of_the_matrix(max_bytes):
    v = np.random.default_rng(3).normal(size=(120, 2))
    for function, dense in (
        (lambda x: np.exp(-x), scipy.linalg.expm(-POSITIVE)),
        (np.sqrt, scipy.linalg.sqrtm(POSITIVE)),
    ):
        assert_close(
            Counted(POSITIVE).apply(function, v, max_bytes=max_bytes), dense @ v, 1e-7, normwise=True
        )


def test_a_function_keeps_the_kind_of_its_vector_and_must_be_finite(h):
    assert_close(h.apply(np.square, PARAMS), UNRAVEL(DENSE @ DENSE @ FLAT), 1e-8, normwise=True)
    with pytest.raises(ValueError, match="shift"):
        h.apply(np.sqrt, PARAMS)


def test_samples_have_the_inverse_as_covariance():
    matrix = with_spectrum([1.0, 2, 5, 10])
    draws = np.array(Counted(matrix).sample(1500))
    root = np.linalg.cholesky(matrix)
    assert_close(root.T @ (draws.T @ draws / len(draws)) @ root, np.eye(4), atol=0.12)


def test_a_logarithmic_density_resolves_the_decades():
    found = diagonal_operator(np.repeat([1e-4, 1e-2, 1.0], [500, 300, 200])).density(log=True)
    assert found.grid.min() > 0
    for centre, share in ((1e-4, 0.5), (1e-2, 0.3), (1, 0.2)):
        near = abs(np.log10(found.grid / centre)) < 1
        assert np.trapezoid(found.density[near], found.grid[near]) == pytest.approx(share, abs=0.03)


SIZE = 200_000
METHODS = {
    "eigs": lambda h, **limit: h.eigs(**limit),
    "trace": lambda h, **limit: h.trace(32, **limit),
    "by leaf": lambda h, **limit: h.trace(32, by="leaf", **limit),
    "diagonal": lambda h, **limit: h.diagonal(32, **limit),
    "logdet": lambda h, **limit: h.logdet(**limit),
    "density": lambda h, **limit: h.density(2, 20, **limit),
    "solve": lambda h, **limit: h.solve(np.ones(SIZE), **limit),
    "apply": lambda h, **limit: h.apply(np.log, np.ones(SIZE), **limit),
    "sample": lambda h, **limit: h.sample(1, **limit),
}


@pytest.mark.parametrize("method", METHODS)
def test_estimators_keep_to_max_bytes(method):
    operator = diagonal_operator(1 + 9 / np.arange(1.0, SIZE + 1))
    assert peak_bytes(lambda: METHODS[method](operator, max_bytes=14 * 8 * SIZE)) < 15 * 8 * SIZE
    with pytest.raises(ValueError, match="Raise max_bytes"):
        METHODS[method](operator, max_bytes=2 * 8 * SIZE)


def test_float32_keeps_its_digits_in_long_vectors():
    entries = np.where(np.arange(3_000_000) % 1000, np.arange(3_000_000) % 2, 10).astype(np.float32)
    found = diagonal_operator(entries).eigs()
    assert found.values[0] == pytest.approx(10, rel=2e-6)
    assert np.linalg.norm(found.vectors[0].astype(float)) == pytest.approx(1, abs=1e-6)


def test_an_integer_setting_is_no_parameter():
    with pytest.raises(TypeError, match=r"params\.width is an int"):
        curvature.hessian(lambda p: np.sum(p["w"] ** 2) / p["width"], {"w": np.ones(2), "width": 4})

"""Sparse matrices, interpolation, distances, rotations, transforms and filters: SciPy's values, and every law."""

import numpy as np
import pytest
import scipy
import scipy.fftpack
import scipy.interpolate
import scipy.ndimage
import scipy.signal
import scipy.sparse.linalg
import scipy.spatial

import functrans as ft
import functrans.scipy as sp
from tests.laws import assert_close, cases, check_function, normal, refuses, traced

ROWS, COLUMNS = np.array([0, 1, 2, 3, 0, 2, 1, 0]), np.array([0, 1, 2, 3, 2, 1, 3, 0])
LINE = scipy.sparse.diags([-1.0, 3.0, -0.5], [-1, 0, 1], shape=(4, 4), format="csr")
KNOTS, POINTS = np.array([0.0, 0.7, 1.1, 2.0, 3.2]), np.array([[0.1, 1.9], [3.1, 0.9]])
CLOUD = normal(5, 3, seed=3)


def dense(x):
    return x.toarray() if hasattr(x, "toarray") else x


def like_scipy(f, *args, tolerance=1e-10, laws=True):
    """`f` takes the package first."""

    def ours(*args):
        return dense(f(sp, *args))

    want = ft.tree.map(np.asarray, dense(f(scipy, *args)))
    assert_close(ft.tree.map(np.asarray, traced(ours)(*args)), want, tolerance, normwise=True)
    if laws:
        check_function(ours, *args, tolerance=1e-5)


def assembled(s, x, kind="coo_array"):
    return getattr(s.sparse, kind)((x + 4.0 * (ROWS == COLUMNS), (ROWS, COLUMNS)), shape=(4, 4))


@cases(
    lambda s, x: LINE @ x[:4] + x[4:] @ LINE + LINE.T.dot(x[:4]) + LINE * x[:4],
    lambda s, x: LINE @ x.reshape(4, 2) + (x.reshape(2, 4) @ scipy.sparse.csc_array(LINE)).T,
    lambda s, x: x[0] * LINE + LINE * x[1] - LINE / x[2],
    lambda s, x: (assembled(s, x).tocsr() @ assembled(s, x**2, "csc_array").T)[1:, [0, 2]],
    lambda s, x: assembled(s, x, "csr_matrix") * LINE - LINE @ assembled(s, x, "csr_matrix"),
    lambda s, x: assembled(s, x, "csr_array").multiply(LINE).diagonal() + assembled(s, x).sum(0),
    lambda s, x: np.concatenate([assembled(s, x).tocsc().data, assembled(s, x).data]),
    lambda s, x: s.sparse.diags([x[:3], x[3], x[5:]], [-1, 0, 1], shape=(4, 4)) + s.sparse.diags(x[:4]),
    lambda s, x: s.sparse.csr_array((x[:4], [1, 0, 2, 1], [0, 2, 2, 4]), shape=(3, 3)),
    lambda s, x: s.sparse.bmat(
        [[assembled(s, x), None], [LINE, s.sparse.kron(np.eye(2), s.sparse.diags(x[:2]))]]
    ),
    lambda s, x: s.sparse.linalg.spsolve(assembled(s, x).tocsc(), np.sin(x[:4])),
    lambda s, x: s.sparse.linalg.spsolve(assembled(s, x * (1 + 1j)).tocsr(), x.reshape(4, 2) + 0j),
    lambda s, x: s.sparse.linalg.splu(assembled(s, x).tocsc()).solve(x[:4], "T"),
    lambda s, x: (
        s.sparse.linalg.factorized(LINE.tocsc())(x[:4]) + s.sparse.linalg.splu(LINE.tocsc()).solve(x[4:], "T")
    ),
    lambda s, x: s.sparse.linalg.cg(LINE + LINE.T + s.sparse.diags(x[:4] ** 2), x[4:], rtol=1e-13)[0],
)
def test_sparse(f):
    like_scipy(f, normal(8))


def test_scaling_in_place_shows_under_each_name():
    def f(s, x):
        first = second = assembled(s, x, "csr_array")
        first *= x[0]
        return second

    like_scipy(f, normal(8))


def test_an_image_of_integers_is_rounded():
    image = np.array([[0, 10], [20, 31]], np.uint8)
    like_scipy(
        lambda s, at: s.ndimage.map_coordinates(image, at, order=1), np.array([[0], [0.29]]), laws=False
    )


def test_one_factorisation_serves_a_solve_and_its_derivatives(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda *args, **kw: calls.append(1) or splu(*args, **kw))
    ft.hvp(lambda x: np.sum(sp.sparse.linalg.spsolve(assembled(sp, x), np.ones(4)) ** 2))(
        normal(8, seed=9), normal(8)
    )
    assert len(calls) == 1


def test_a_large_sparse_matrix_is_never_dense():
    n = 200_000
    line = scipy.sparse.diags([-1.0, 3.0, -1.0], [-1, 0, 1], shape=(n, n), format="csr")
    assert_close(ft.grad(lambda x: x @ (line @ x) / 2)(normal(n)), line @ normal(n), normwise=True)


def test_a_system_that_is_not_solved_gives_nan():
    assert np.isnan(
        ft.grad(lambda x: sp.sparse.linalg.spsolve(sp.sparse.diags(x), np.ones(2))[0])(np.zeros(2))
    ).all()
    assert np.isnan(
        ft.grad(lambda b: sp.sparse.linalg.cg(LINE + LINE.T, b, maxiter=1)[0][0])(normal(4))
    ).all()


def cubic(s, x, y, **options):
    return s.interpolate.CubicSpline(KNOTS[: len(y)] + 0.05 * x[: len(y)], y, **options)


@cases(
    lambda s, x, y: cubic(s, x, y)(POINTS + 0.1 * x[0]),
    lambda s, x, y: (
        cubic(s, x, y, bc_type="natural")(POINTS, 1) + cubic(s, x, y, bc_type="clamped").derivative(2)(POINTS)
    ),
    lambda s, x, y: cubic(s, x, y[:, 0], bc_type=((1, x[0]), (2, x[1]))).integrate(0.2, 2 + x[2]),
    lambda s, x, y: cubic(s, x, y[[0, 1, 2, 3, 0]], bc_type="periodic")(3 * POINTS),
    lambda s, x, y: cubic(s, x, y[[0, 1, 2, 3, 0]], bc_type="periodic").integrate(-1, 7.3),
    lambda s, x, y: s.interpolate.interp1d([0, 1, 1, 2, 3], x)(1.0),
    lambda s, x, y: cubic(s, x, y[:3])(POINTS) + cubic(s, x, y[:2])(POINTS),
    lambda s, x, y: s.interpolate.CubicSpline(KNOTS, y.T, axis=1)(POINTS),
    lambda s, x, y: (
        s.interpolate.CubicSpline(KNOTS, CLOUD)(x) + s.interpolate.PchipInterpolator(KNOTS, CLOUD)(x)
    ),
    lambda s, x, y: s.interpolate.interp1d(KNOTS[::-1] + 0.01 * x, y.T)(POINTS),
    lambda s, x, y: s.interpolate.interp1d(KNOTS, y, "cubic", 0, fill_value="extrapolate")(3 * x),
    lambda s, x, y: s.interpolate.interp1d(
        KNOTS, CLOUD[:, 0], "cubic", bounds_error=False, fill_value=(1, 2)
    )(3 * x),
    lambda s, x, y: [
        s.interpolate.interp1d(KNOTS, y[:, 0], kind)(POINTS)
        for kind in ("nearest", "previous", "next", "zero")
    ],
    lambda s, x, y: s.interpolate.RegularGridInterpolator((KNOTS, [4.0, -1.0]), y)(POINTS + 0.01 * x[:2]),
    lambda s, x, y: s.interpolate.RegularGridInterpolator((KNOTS, KNOTS[:3]), CLOUD, "linear", False, None)(
        (x[:, None], y[0])
    ),
    lambda s, x, y: s.interpolate.RegularGridInterpolator([KNOTS], y, "nearest", False, 7.0)(x),
)
def test_interpolation(f):
    like_scipy(f, normal(5), normal(5, 2, seed=1))


@pytest.mark.parametrize(
    "metric",
    [
        "euclidean",
        "sqeuclidean",
        "cityblock",
        "chebyshev",
        "cosine",
        "correlation",
        "seuclidean",
        "mahalanobis",
    ],
)
def test_distances(metric):
    def f(s, x):
        distance = s.spatial.distance
        return distance.cdist(x, CLOUD, metric), distance.squareform(distance.pdist(x, metric))

    like_scipy(f, normal(6, 3))


def test_the_distances_of_points_from_themselves_do_no_harm():
    like_scipy(
        lambda s, x: s.spatial.distance.cdist(x, x) + s.spatial.distance.minkowski(*x[:2], 3, [1, 2, 3]),
        CLOUD,
    )


@cases(
    lambda r, x: r.from_rotvec(x).apply(CLOUD[:2]),
    lambda r, x: r.from_rotvec(1e-3 * x[0]).as_rotvec(degrees=True),
    lambda r, x: r.from_quat(x.ravel()[:4]).inv().as_matrix(),
    lambda r, x: (r.from_euler("xyz", x[0]) * r.from_euler("ZXZ", x[1], degrees=True)).as_quat(
        canonical=True
    ),
    lambda r, x: [r.from_rotvec(x).as_euler(seq) for seq in ("xyz", "ZYX", "yxz", "zxz", "XZX")],
    lambda r, x: r.from_matrix(np.eye(3)[[1, 2, 0]] + 0.1 * x.T @ x).magnitude() * np.ones(1),
)
def test_rotations(f):
    like_scipy(lambda s, x: f(s.spatial.transform.Rotation, x), normal(2, 3))


@pytest.mark.skipif(
    np.lib.NumpyVersion(scipy.__version__) < "1.17.0", reason="SciPy's Rotation is written in C"
)
@cases(
    lambda r, x: r.from_quat(x.ravel()[:4], scalar_first=True).as_matrix(),
    lambda r, x: (
        r.from_euler("z", 0.3).apply(x, inverse=True)
        + (r.from_rotvec(CLOUD[0]) * r.from_rotvec(x)[1]).as_rotvec()
    ),
)
def test_newer_uses_of_rotations(f):
    like_scipy(lambda s, x: f(s.spatial.transform.Rotation, x), normal(2, 3))


def test_a_rotation_has_its_curvature_at_zero():
    turned = ft.hessian(lambda v: sp.spatial.transform.Rotation.from_rotvec(v).apply([1.0, 0, 0])[0])
    assert_close(turned(np.zeros(3)), np.diag([0.0, -1, -1]))


@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_cosine_and_sine_transforms(name, type):
    def f(s, x):
        new, old = getattr(s.fft, name), getattr(s.fftpack, name)
        return (
            [new(x, type, n, 0, norm) for n in (None, 7) for norm in (None, "ortho", "forward")],
            [
                new(x * 1j, type, norm="ortho", orthogonalize=False),
                getattr(s.fft, f"{name}n")(x, type),
                old(x, type),
            ],
        )

    like_scipy(f, normal(5, 4), laws=type == 2 and name == "dct")


@cases(
    lambda s, x: s.fft.ifft(s.fft.fft2(x, workers=2), 7, 0) + s.fft.fftn(x, (7, 4)),
    lambda s, x: [s.fft.fftn(x, s=2, axes=0), s.fftpack.idct(x, norm="backward")],
    lambda s, x: s.spatial.distance.minkowski(x[0], x[1], np.inf, [1, 0, 0, 0]),
    lambda s, x: [abs(y) for y in s.linalg.eig(x[:3, :3] / 9 + np.diag([1, 2, 3]))],
    lambda s, x: s.fft.irfft(s.fft.fftshift(s.fft.rfft(x, norm="ortho"))),
    lambda s, x: s.fftpack.fft2(x, (5, 4)) + s.fftpack.ifft(x, axis=0),
    lambda s, x: [g(x, axis=axis) for g in (s.fftpack.rfft, s.fftpack.irfft) for axis in (0, 1)],
    lambda s, x: s.ndimage.gaussian_filter(
        x, (1 + 0.01 * x[0, 0], 0.6), order=(2, 1), mode="nearest", radius=3
    ),
    lambda s, x: s.ndimage.uniform_filter(x, (2, 3), origin=(0, 1)) + s.ndimage.laplace(x),
    lambda s, x: s.signal.lfilter(x[0, :3], [2, 0.3 * x[1, 0]], x, axis=0),
    lambda s, x: s.signal.lfilter([1, 1j], [1, 0.2j * x[0, 0], 0.1], x, zi=x[:, :2]),
)
def test_transforms_and_filters(f):
    like_scipy(f, normal(5, 4))


MODES = ["reflect", "mirror", "nearest", "constant", "grid-wrap", "grid-constant"]


@pytest.mark.parametrize("mode", MODES)
def test_correlations(mode):
    def f(s, x, w):
        return [
            g(x, w, mode=mode, cval=0.5, origin=(-1, 1)) for g in (s.ndimage.correlate, s.ndimage.convolve)
        ]

    like_scipy(f, normal(5, 4), normal(2, 3, seed=1), laws=mode == "reflect")


@pytest.mark.parametrize("order", range(6))
@pytest.mark.parametrize("mode", MODES)
def test_reading_between_pixels(mode, order):
    def f(s, x, at):
        options = {"order": order, "mode": mode, "cval": 0.5}
        return s.ndimage.map_coordinates(x, 8 + 8 * at, **options), s.ndimage.shift(x, at[:, 0], **options)

    like_scipy(f, normal(16, 15), normal(2, 9, seed=1), tolerance=1e-5, laws=(mode, order) == ("mirror", 2))


@cases(
    lambda s, a, b: s.special.gammainc(a, 3 * b) + s.special.gammaincc(30 * a, 35 * b),
    lambda s, a, b: s.special.betainc(a, 5 * b, [0.05, 0.5, 0.9]) + s.special.gammaincinv(a, 0.3),
    lambda s, a, b: (
        s.stats.t.cdf([-2.0, 1e-4, 0.3], 3 * a) + s.stats.t.ppf(0.9, b) + s.stats.beta.isf(0.2, a, b)
    ),
    lambda s, a, b: [
        getattr(s.stats.truncnorm, name)([0.6, 0.7, 0.9], 0.3 * a * [-1, 1, 0], 1 + b) for name in METHODS
    ],
    lambda s, a, b: [
        getattr(s.stats.genextreme, name)([0.2, 0.7, 0.9], (a - 1) * [-0.3, 1e-3, 0.3], 0, b)
        for name in METHODS
    ],
    lambda s, a, b: [getattr(s.stats.fisk, name)([0.2, 0.7, 0.9], a, scale=b) for name in METHODS],
    lambda s, a, b: s.special.lambertw(a - 0.8) + s.special.lambertw(a + 1j * b, -1),
    lambda s, a, b: s.stats.vonmises.logpdf([0.2, -3, 9], 20 * a, b),
    lambda s, a, b: s.stats.multinomial.logpmf([[1, 0, 4], [2, 2, 1]], 5, a / a.sum()),
    lambda s, a, b: s.stats.multivariate_t.logpdf(CLOUD, a, np.diag(b) + 0.2, 3 * a[0]),
)
def test_shapes_of_distributions(f):
    a, b = np.array([0.6, 1.0, 2.0]), np.array([1.3, 0.8, 2.0])
    like_scipy(f, a, b)


METHODS = ["logpdf", "cdf", "logsf", "ppf", "isf"]


def test_the_slope_of_a_far_tail_in_its_shape():
    def slope(f, a):
        return (f(a * (1 + 1e-6)) - f(a * (1 - 1e-6))) / (2e-6 * a)

    for name, x, a in [
        ("gamma", 300.0, 4.0),
        ("gamma", 1e5 + 900, 1e5),
        ("t", 40.0, 30.0),
        ("t", 2.0, 900.0),
    ]:
        found = ft.grad(lambda a, name=name, x=x: getattr(sp.stats, name).logsf(x, a))(a)
        assert found == pytest.approx(
            slope(lambda a, name=name, x=x: getattr(scipy.stats, name).logsf(x, a), a), 1e-5
        )


@cases(
    lambda x: sp.spatial.distance.cdist(x, x, "jaccard"),
    lambda x: sp.ndimage.convolve(x, x, axes=(0,)),
    lambda x: sp.ndimage.median_filter(x, 2),
    lambda x: (sp.sparse.csr_matrix(x) + CLOUD[:3]) * CLOUD[:3],
    lambda x: sp.sparse.csr_matrix(x).sum(0),
    lambda x: sp.sparse.csr_array(np.tril(x)).data,
    lambda x: sp.sparse.csr_array(x[0]) @ x,
    lambda x: sp.fft.fft(x, plan=object()),
    lambda x: sp.interpolate.interp1d(KNOTS[:3], x, "quadratic")(0.5),
    lambda x: sp.sparse.linalg.cg(LINE, x.ravel()[:4], callback=print)[0],
)
def test_what_is_not_supported_is_refused(f):
    with refuses(Exception, "does not work on traced values"):
        ft.grad(lambda x: np.sum(f(x)).real)(normal(3, 3))

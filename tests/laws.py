"""The laws that every function obeys under the transforms, checked against plain NumPy and differences."""

import contextlib
import importlib.util
import tracemalloc

import numpy as np
import pytest

import functrans as ft

BACKENDS = ["numpy", "native"] if importlib.util.find_spec("llvmlite") else ["numpy"]
STEP = 1e-5


def normal(*shape, seed=0, dtype=float):
    """Seeded generic values."""
    real, imag = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_close(got, want, tolerance=1e-10):
    """Equal trees of plain arrays: the same shapes and dtypes, and values relative to each array's largest."""
    got, want = ft.tree.leaves(got), ft.tree.leaves(want)
    assert len(got) == len(want)
    for a, b in zip(got, want, strict=True):
        assert isinstance(a, np.ndarray | np.generic | int | float | complex), type(a)
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if b.dtype.kind not in "fc":
            np.testing.assert_array_equal(a, b)
            continue
        scale = np.max(np.abs(b[np.isfinite(b)]), initial=0.01)
        np.testing.assert_allclose(a, b, rtol=0, atol=max(tolerance, 8 * np.finfo(b.dtype).eps) * scale)


@contextlib.contextmanager
def refuses(builtin, message):
    """The body raises an error of ours that is also this built-in one, and whose text matches."""
    with pytest.raises(ft.FunctransError, match=message) as caught:
        yield
    assert isinstance(caught.value, builtin)


def peak_bytes(f, *args):
    """The most memory that a call holds at once."""
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def plain(f, *args):
    """The leaves of `f` on copies of the arguments, since it may write to them."""
    return [np.array(leaf) for leaf in ft.tree.leaves(f(*[arg.copy() for arg in args]))]


def directions(likes, seed):
    return [normal(*np.shape(x), seed=seed + i, dtype=x.dtype)[()] for i, x in enumerate(likes)]


def differences(f, args, tangents):
    """Central differences of each inexact leaf."""
    ahead, behind = (
        plain(f, *[x + h * v for x, v in zip(args, tangents, strict=True)]) for h in (STEP, -STEP)
    )
    return [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True) if a.dtype.kind in "fc"]


def inner(xs, ys):
    """Re<x, y>, and the size of the terms that it sums."""
    terms = np.concatenate([np.zeros(0), *[np.ravel(np.conj(x) * y) for x, y in zip(xs, ys, strict=True)]])
    return np.sum(terms.real), np.sum(np.abs(terms))


def check_derivatives(f, *args, second=True, tolerance=1e-6):
    """Forward mode equals differences, reverse mode is its adjoint, and so again for the gradient."""

    def smooth(*args):
        return [y for y in ft.tree.leaves(f(*args)) if np.result_type(getattr(y, "dtype", int)).kind in "fc"]

    tangents = directions(args, 100)
    outputs, pushed = ft.jvp(smooth, args, tangents)
    assert_close(outputs, plain(smooth, *args))
    assert_close(pushed, differences(smooth, args, tangents), tolerance)
    cotangents = directions(outputs, 200)
    pulled = ft.vjp(smooth, *args)[1](cotangents)
    (forward, size), (backward, _) = inner(cotangents, pushed), inner(pulled, tangents)
    assert abs(forward - backward) <= 1e-10 * max(size, 0.01)

    def loss(*args):  # quadratic, so that the transpose of a linear function is differentiated too
        pairs = zip(smooth(*args), cotangents, strict=True)
        return sum((np.sum(np.real(w * y * (1 + y))) for y, w in pairs), 0.0)

    if second:
        gradient = ft.grad(loss, argnums=tuple(range(len(args))))
        assert_close(
            ft.jvp(gradient, args, tangents)[1], differences(gradient, args, tangents), 10 * tolerance
        )
        assert_close(ft.jit(gradient)(*args), gradient(*args), 1e-9)


def check_vmap(f, *args):
    """vmap equals a loop, with every argument batched and with each alone."""
    nearby = [x * (1 + 1 / 64) for x in args]
    for chosen in {tuple(range(len(args))), *[(i,) for i in range(len(args))]}:
        second = [nearby[i] if i in chosen else x for i, x in enumerate(args)]
        batches = [np.stack([x, nearby[i]]) if i in chosen else x for i, x in enumerate(args)]
        got = ft.vmap(f, tuple(0 if i in chosen else None for i in range(len(args))))(*batches)
        assert_close(got, [np.stack(pair) for pair in zip(plain(f, *args), plain(f, *second), strict=True)])


def check_jit(f, *args):
    """Each back end equals the plain call, when it traces and when it does not."""
    for backend in BACKENDS:
        compiled = ft.jit(lambda *args: f(*[x.copy() for x in args]), backend=backend)
        for point in (args, [x * (1 + 1 / 64) for x in args]):
            assert_close(compiled(*point), plain(f, *point))


def check_function(f, *args, vmap=True, second=True, tolerance=1e-6):
    """Every law, for a function of float64 or complex128 arrays that is smooth near them."""
    check_derivatives(f, *args, second=second, tolerance=tolerance)
    check_jit(f, *args)
    if vmap:
        check_vmap(f, *args)

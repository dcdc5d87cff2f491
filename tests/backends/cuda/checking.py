"""What the tests of the CUDA back end share. They run on a GPU, or on the stand-in."""

import importlib.metadata

import cupy
import numpy as np
import pytest

import functrans as ft
from tests.laws import ON_GPU

on_standin = pytest.mark.skipif(ON_GPU, reason="reads the stand-in's counts")
with_real_cupy = pytest.mark.skipif(
    not any(importlib.metadata.distributions(name="cupy-cuda13x")), reason="CuPy has no build for this Python"
)
jit = ft.jit(backend="cuda")


def normal(*shape, dtype=float):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def check(f, *args, tolerance=1e-11, reference=None):
    """Twice with CuPy arrays, against the NumPy back end or a plain function. Returns the explanation."""
    compiled, expected = jit(f), ft.tree.leaves((reference or ft.jit(f, backend="numpy"))(*args))
    for _ in range(2):
        results = ft.tree.leaves(compiled(*ft.tree.map(cupy.asarray, args)))
        for got, want in zip([y.get() for y in results], expected, strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            got, want = (y.astype(complex if y.dtype.kind == "c" else float) for y in (got, want))
            np.testing.assert_allclose(
                got, want, 0, tolerance * np.abs(want[np.isfinite(want)]).max(initial=1)
            )
    return compiled.explain(*args)


def check_on_device(f, *args, **options):
    """The same against `f` itself, where nothing may be left to the host."""
    assert "on the host: nothing" in check(f, *args, **{"reference": f} | options)


def counted(call):
    """The stand-in's counts of transfers and launches during a call."""
    before = cupy.STATISTICS.copy()
    call()
    return cupy.STATISTICS - before

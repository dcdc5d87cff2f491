"""Samples for the primitives of SciPy's linear algebra and convolutions."""

import numpy as np
import scipy.linalg
import scipy.signal
from hypothesis import strategies as st

from tests.primitives.samples import Sample
from tests.primitives.samples.signals import convolutions
from tests.primitives.strategies import generators, values

STACKS, SIZES, KINDS = st.sampled_from([(), (2,)]), st.integers(1, 3), st.sampled_from("fc")


def _stacked(function, signature):
    return np.vectorize(function, signature=signature)


def _dominant(rng, stack, n, kind):
    return values(rng, (*stack, n, n), kind) / 4 + 2 * np.eye(n)


@st.composite
def _one_matrix(draw, reference):
    return Sample((_dominant(draw(generators), draw(STACKS), draw(SIZES), draw(KINDS)),), {}, reference)


def _in_own_dtype(function):
    """SciPy 1.13 gives some real results as complex ones, and complex ones in extended precision."""

    def converted(a):
        result = function(a.copy())
        return np.real_if_close(result) if np.isrealobj(a) else result.astype(a.dtype)

    return _stacked(converted, "(n,n)->(n,n)")


def _logm_derivative_by_quadrature(a, e):
    """The integral of R E R over t from 0 to 1, where R is the inverse of I + t (A - I)."""
    nodes, weights = np.polynomial.legendre.leggauss(40)
    resolvents = np.linalg.inv(np.eye(len(a)) + (nodes[:, None, None] + 1) / 2 * (a - np.eye(len(a))))
    return np.tensordot(weights / 2, resolvents @ e @ resolvents, 1)


@st.composite
def _logm_derivative(draw):
    rng, stack, n, kind = draw(generators), draw(STACKS), draw(SIZES), draw(KINDS)
    operands = _dominant(rng, stack, n, kind), values(rng, (*stack, n, n), kind)
    return Sample(operands, {}, _stacked(_logm_derivative_by_quadrature, "(n,n),(n,n)->(n,n)"))


def _frechet(a, e):
    return scipy.linalg.expm(np.block([[a, e], [0 * a, a]]))[: len(a), len(a) :]


@st.composite
def _expm_derivative(draw):
    rng, n, kind = draw(generators), draw(SIZES), draw(KINDS)
    operands = values(rng, (2, *draw(STACKS), n, n), kind)
    return Sample(tuple(operands), {}, _stacked(_frechet, "(n,n),(n,n)->(n,n)"))


@st.composite
def _sylvester(draw):
    rng, stack, n, m, kind = draw(generators), draw(STACKS), draw(SIZES), draw(SIZES), draw(KINDS)
    operands = (
        _dominant(rng, stack, n, kind),
        _dominant(rng, stack, m, kind),
        values(rng, (*stack, n, m), kind),
    )
    return Sample(operands, {}, _stacked(scipy.linalg.solve_sylvester, "(n,n),(m,m),(n,m)->(n,m)"))


@st.composite
def _banded(draw):
    rng, stack, n, kind = draw(generators), draw(STACKS), draw(st.integers(1, 5)), draw(KINDS)
    below, above = draw(st.integers(0, 2)), draw(st.integers(0, 2))
    bands = values(rng, (*stack, below + above + 1, n), kind) / 8
    bands[..., above, :] += 2

    def reference(bands, b):
        rows = above + np.subtract.outer(np.arange(n), np.arange(n))
        dense = bands[..., rows.clip(0, below + above), np.arange(n)] * (
            (rows >= 0) & (rows <= below + above)
        )
        return np.linalg.solve(dense, b)

    return Sample((bands, values(rng, (*stack, n, draw(SIZES)), kind)), {"above": above}, reference)


@st.composite
def _lu(draw):
    rng, n = draw(generators), draw(SIZES)
    a = _dominant(rng, draw(STACKS), n, draw(KINDS))[..., rng.permutation(n), :]
    return Sample((a,), {}, _stacked(scipy.linalg.lu_factor, "(n,n)->(n,n),(n)"))


@st.composite
def _permutation(draw):
    a = values(draw(generators), (4, 4))
    return Sample((scipy.linalg.lu_factor(a)[1],), {}, lambda pivots: scipy.linalg.lu(a)[0].T == 1)


@st.composite
def _convolution(draw):
    rng, rank, kind = draw(generators), draw(st.integers(1, 2)), draw(KINDS)
    sides = st.tuples(*[st.integers(1, 4)] * rank)
    a, b = (values(rng, (*draw(STACKS), *draw(sides)), kind) for _ in range(2))
    start, shape = draw(st.tuples(*[st.integers(-2, 4)] * rank)), draw(sides)

    def one(a, b):
        box = tuple(slice(8 + s, 8 + s + n) for s, n in zip(start, shape, strict=True))
        return np.pad(scipy.signal.convolve(a, b), 8)[box]

    params = {"start": start, "shape": shape, "method": draw(st.sampled_from(["auto", "direct", "fft"]))}
    reference = _stacked(one, "(a),(b)->(c)" if rank == 1 else "(a,b),(c,d)->(e,f)")
    return Sample((a, b), params | {"strong": draw(st.booleans())}, reference)


SAMPLES = {
    "scipy_expm": _one_matrix(scipy.linalg.expm) | _expm_derivative(),
    "scipy_sqrtm": _one_matrix(_in_own_dtype(scipy.linalg.sqrtm)),
    "scipy_logm": _one_matrix(_in_own_dtype(scipy.linalg.logm)) | _logm_derivative(),
    "scipy_sylvester": _sylvester(),
    "scipy_solve_banded": _banded(),
    "scipy_lu": _lu(),
    "scipy_permutation": _permutation(),
    "convolve": convolutions() | _convolution(),
}

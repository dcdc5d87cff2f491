"""Operands for the primitives of linear algebra: well conditioned matrices, with values that are far apart."""

import itertools

import numpy as np
from hypothesis import strategies as st

from tests.primitives.samples import Sample
from tests.primitives.strategies import generators, values

la = np.linalg
stacks = st.sampled_from([(), (2,), (1, 2)])
sides = st.sampled_from([3, 2, 4, 1])
kinds = st.sampled_from("fc")
forms = st.sampled_from(["lower", "upper"])
SAMPLES = {}


def adjoint(a):
    return a.conj().mT


class Maker:
    """Arrays of one kind and one stack shape."""

    def __init__(self, draw):
        self.draw, self.rng, self.stack, self.kind = draw, draw(generators), draw(stacks), draw(kinds)
        self.m, self.n = draw(sides), draw(sides)

    def any(self, *shape):
        return values(self.rng, (*self.stack, *shape), self.kind)

    def spread(self, m, n):
        """With the singular values 1, 2, 3 and so on."""
        u, s, vh = la.svd(self.any(m, n), full_matrices=False)
        return (u * np.arange(s.shape[-1], 0, -1)) @ vh

    def dominant(self):
        """Square, and near enough to diag(1, 2, ...) that so are its triangles and its eigenvalues."""
        return self.any(self.n, self.n) / 16 + np.diag(np.arange(1, self.n + 1))

    def each(self, number):
        return np.full(self.stack, number)[()]


def sample(function):
    SAMPLES[function.__name__] = st.composite(lambda draw: function(Maker(draw)))()


@sample
def solve(make):
    structure = make.draw(st.sampled_from(["general", "lower", "upper"]))
    read = {"general": np.array, "lower": np.tril, "upper": np.triu}[structure]
    params = {"structure": structure, "strong": make.draw(st.booleans())}
    return Sample((make.dominant(), make.any(make.n, make.m)), params, lambda a, b: la.inv(read(a)) @ b)


@sample
def inverse(make):
    return Sample((make.dominant(),), {"strong": make.draw(st.booleans())}, la.inv)


@sample
def cholesky(make):
    return Sample((make.dominant(),), {}, la.cholesky)


@sample
def det(make):
    return Sample((make.any(make.n, make.n),), {}, la.det)


@sample
def slogdet(make):
    return Sample((make.spread(make.n, make.n),), {}, la.slogdet)


def _mixed_cofactors(a, *directions):
    """The determinant is linear in each row, so a derivative replaces distinct rows by the directions'."""
    n, result = a.shape[-1], np.zeros_like(a)
    for (i, *rows), j in itertools.product(itertools.permutations(range(n), len(directions) + 1), range(n)):
        changed = a.copy()
        changed[..., i, :] = np.eye(n)[j]
        for row, direction in zip(rows, directions, strict=True):
            changed[..., row, :] = direction[..., row, :]
        result[..., i, j] += la.det(changed)
    return result


@sample
def cofactors(make):
    rank = make.draw(st.integers(3, 4))
    directions = [make.any(4, 4) for _ in range(make.draw(st.integers(0, 2)))]
    return Sample((make.spread(4, rank) @ make.spread(rank, 4), *directions), {}, _mixed_cofactors)


def _norm_params(make):
    axes = tuple(len(make.stack) + axis for axis in make.draw(st.sampled_from([(0,), (1,), (0, 1)])))
    p = make.draw(st.sampled_from([2.0, 3.0, 4.0, 0.5, -1.0]))
    x = make.any(make.m, make.n)
    return (
        x + np.sign(x),
        {"axes": axes, "p": p},
        lambda x: la.vector_norm(x, axis=axes, ord=p, keepdims=True),
    )


@sample
def p_norm(make):
    x, params, norm = _norm_params(make)
    return Sample((x,), params, norm)


@sample
def normalize(make):
    x, params, norm = _norm_params(make)
    unknown = np.nan * norm(x)  # a given length would go stale as x is varied
    return Sample((x, unknown), params, lambda x, _: x / norm(x))


def _projectors(w, v):
    return w, v[..., :, None, :] * v.conj()[..., None, :, :]


@sample
def eigh(make):
    params = {"form": (form := make.draw(forms)), "tolerant": make.draw(st.booleans())}
    return Sample((make.dominant(),), params, lambda a: la.eigh(a, form[0]), _projectors)


@sample
def eigvalsh(make):
    form = make.draw(forms)
    return Sample((make.dominant(),), {"form": form}, lambda a: [la.eigvalsh(a, form[0])])


@sample
def eig(make):
    return Sample((make.dominant(),), {}, lambda a: [x + 0j for x in la.eig(a)], _projectors)


@sample
def eigvals(make):
    return Sample((make.dominant(),), {}, lambda a: [la.eigvals(a) + 0j])


@sample
def svd(make):
    full = abs(make.m - make.n) < 2 and make.draw(st.booleans())

    def invariant(u, s, vh):
        k = s.shape[-1]
        return _projectors(s, u), _projectors(s, adjoint(vh)), u[..., :k] @ vh[..., :k, :]

    params = {"full": full, "tolerant": make.draw(st.booleans())}
    return Sample((make.spread(make.m, make.n),), params, lambda a: la.svd(a, full), invariant)


@sample
def svdvals(make):
    return Sample((make.spread(make.m, make.n),), {}, lambda a: [la.svdvals(a)])


@sample
def bordered_solve(make):
    """The matrix, values and vectors cannot vary on their own. The tests of numpy.linalg vary them together."""
    a, adjoined = make.dominant(), make.draw(st.booleans())
    w, v = (x + 0j for x in la.eig(a))

    def reference(a, w, v, y, c):
        z, mu = np.empty_like(y), np.empty_like(c)
        for *member, i in np.ndindex(w.shape):
            column, entry = (*member, slice(None), i), (*member, i)
            shifted = w[entry] * np.eye(make.n) - a[tuple(member)]
            system = np.block([[shifted, v[column][:, None]], [v[column].conj(), 0]])
            solution = la.solve(adjoint(system) if adjoined else system, np.append(y[column], c[entry]))
            z[column], mu[entry] = solution[:-1], solution[-1]
        return z, mu

    operands = (a + 0j, w, v, make.any(make.n, make.n) + 0j, make.any(make.n) + 0j)
    return Sample(operands, {"form": "general", "adjoined": adjoined}, reference, fixed=(0, 1, 2))


@sample
def first_order_only(make):
    untied = np.zeros((*make.stack, make.n), bool)
    return Sample((make.any(make.m, make.n), untied), {}, lambda v, tied: [v])


@sample
def beside_vectors(make):
    operands = (make.any(make.n), make.any(make.n), make.any(make.m, make.n))
    return Sample(operands, {}, lambda poison, dw, dv: (dw + poison, dv))


@sample
def any_in_batch(make):
    return Sample((np.bool_(make.draw(st.booleans())),), {}, lambda flag: [flag])


@sample
def qr(make):
    mode = make.draw(st.sampled_from(["reduced", "complete"]))
    a = make.spread(make.m, make.n) / 8 + np.eye(make.m, make.n)
    return Sample((a,), {"complete": mode == "complete"}, lambda a: la.qr(a, mode))


@sample
def householder(make):
    a = make.spread(make.m, make.n) / 8 + np.eye(make.m, make.n)
    return Sample((a,), {}, lambda a: (la.qr(a, "raw")[0].mT, la.qr(a, "raw")[1]))


def _cutoff(make):
    """One that drops the smallest of several values, or none."""
    k = min(make.m, make.n)
    dropped = k > 1 and make.draw(st.booleans())
    return (0.5 + dropped) / k, k - dropped


@sample
def pinv(make):
    cutoff, rank = _cutoff(make)
    operands = (make.spread(make.m, make.n), make.each(cutoff), make.each(make.n))
    return Sample(operands, {}, lambda a, *_: (la.pinv(a, cutoff), make.each(rank)), dtypes=())


@sample
def lstsq(make):
    cutoff, rank = _cutoff(make)

    def reference(a, b, _):
        return la.pinv(a, cutoff) @ b, make.each(rank), la.svdvals(a)

    return Sample((make.spread(make.m, make.n), make.any(make.m, 2), make.each(cutoff)), {}, reference)


def _null(a, rank):
    vh = la.svd(a)[2][..., rank:, :]
    return adjoint(vh) @ vh


@sample
def null_projector(make):
    rank = make.draw(st.integers(0, make.n))
    return Sample((make.spread(make.n + 1, make.n), make.each(rank)), {}, lambda a, _: _null(a, rank))


@sample
def across_cutoff(make):
    rank = make.draw(st.integers(0, make.n))

    def reference(a, _, c):
        squares, v = (x[..., ::-1] for x in la.eigh(adjoint(a) @ a))
        weights = np.zeros(c.shape)
        weights[..., :rank, rank:] = 1 / (squares[..., :rank, None] - squares[..., None, rank:])
        return v @ ((weights + weights.mT) * (adjoint(v) @ c @ v)) @ adjoint(v)

    return Sample((make.spread(make.n + 1, make.n), make.each(rank), make.any(make.n, make.n)), {}, reference)

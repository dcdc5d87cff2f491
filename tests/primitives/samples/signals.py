"""Fourier transforms, convolution and the roots of polynomials."""

import numpy as np
from hypothesis import strategies as st

from tests.primitives.samples import Sample
from tests.primitives.strategies import EVERY_DTYPE, broadcastable, generators, shapes, values


def by_matrix(name, x, n, axis, norm):
    """The transform from its definition."""
    inverse = name.startswith("i")
    x = np.moveaxis(x, axis, -1)[..., : n // 2 + 1 if name == "irfft" else n]
    rows, columns = np.ogrid[: x.shape[-1], : n // 2 + 1 if name == "rfft" else n]
    matrix = np.exp((2j if inverse else -2j) * np.pi * rows * columns / n)
    matrix /= n ** {"backward": inverse, "ortho": 0.5, "forward": not inverse}[norm]
    y = (x @ (matrix * np.where(2 * rows % n, 2, 1))).real if name == "irfft" else x @ matrix
    return np.moveaxis(y, -1, axis)


@st.composite
def transforms(draw, name):
    shape = draw(shapes(min_rank=1, min_side=1))
    params = {
        "n": draw(st.integers(1, 7)),
        "axis": draw(st.integers(0, len(shape) - 1)),
        "norm": draw(st.sampled_from(["backward", "ortho", "forward"])),
    }
    x = values(draw(generators), shape, "f" if name == "rfft" else "c")
    return Sample((x,), params, lambda x: by_matrix(name, x, **params))


@st.composite
def convolutions(draw):
    rng, stack = draw(generators), draw(shapes(max_rank=2))
    sizes = [draw(st.sampled_from([3, 1, 2, 6, 30])) for _ in range(2)]
    start = draw(st.integers(0, min(sizes) - 1))
    stop = draw(st.integers(max(sizes), sum(sizes) - 1))
    operands = tuple(values(rng, (*draw(broadcastable(stack)), size)) for size in sizes)

    def reference(a, b):
        terms = a[..., :, None] * b[..., None, :]
        places = np.add.outer(*map(np.arange, sizes))
        return np.stack([terms[..., places == k].sum(-1, terms.dtype) for k in range(start, stop)], -1)

    strong = draw(st.booleans())
    params = {"start": (start,), "shape": (stop - start,), "method": "numpy", "strong": strong}
    return Sample(operands, params, reference, dtypes=EVERY_DTYPE)


@st.composite
def polynomials(draw):
    """Their roots have distinct sizes, which keeps them apart and in one order."""
    rng, degree = draw(generators), draw(st.integers(1, 3))
    zeros = 3.0 ** np.arange(degree) * rng.uniform(0.4, 0.5, degree) * rng.choice([-1, 1], degree)
    return Sample((np.poly(zeros) * rng.uniform(1, 2),), {}, lambda p: np.roots(p) + 0j)


SAMPLES = {
    **{name: transforms(name) for name in ("fft", "ifft", "rfft", "irfft")},
    "roots": polynomials(),
}

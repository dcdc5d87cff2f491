import numpy as np
from hypothesis import strategies as st

from tests.primitives.samples import Sample
from tests.primitives.strategies import EVERY_DTYPE, generators, shapes, values


@st.composite
def windows(draw):
    shape = draw(shapes(min_rank=1))
    axis = draw(st.integers(0, len(shape) - 1))
    size = draw(st.integers(0, shape[axis]))
    positions = np.arange(shape[axis] - size + 1)[:, None] + np.arange(size)

    def reference(x):
        return np.moveaxis(np.take(x, positions, axis), axis + 1, -1)

    return Sample(
        (values(draw(generators), shape),), {"axis": axis, "size": size}, reference, dtypes=EVERY_DTYPE
    )


@st.composite
def overlap_add(draw):
    shape = draw(shapes(min_rank=2, min_side=1))
    axis = draw(st.integers(0, len(shape) - 2))

    def reference(runs):
        runs = np.moveaxis(runs, axis, -2)
        count, size = runs.shape[-2:]
        total = np.zeros((*runs.shape[:-2], count + size - 1), runs.dtype)
        for i, j in np.ndindex(count, size):
            total[..., i + j] += runs[..., i, j]
        return np.moveaxis(total, -1, axis)

    return Sample((values(draw(generators), shape),), {"axis": axis}, reference)


SAMPLES = {"windows": windows(), "overlap_add": overlap_add()}

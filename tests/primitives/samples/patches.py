import numpy as np
from hypothesis import strategies as st

from functrans._src.primitives.signal import patches
from tests.primitives.samples import Sample
from tests.primitives.strategies import EVERY_DTYPE, generators, shapes, values


@st.composite
def layouts(draw):
    """The shape before unfolding, the axis, the steps, and the position that each tap of each window reads."""
    shape = list(draw(shapes(min_rank=1)))
    axis = draw(st.integers(0, len(shape) - 1))
    count, taps, stride, dilation = (draw(st.integers(1, 3)) for _ in range(4))
    positions = np.arange(count)[:, None] * stride + np.arange(taps) * dilation
    shape[axis] = int(positions.max()) + draw(st.integers(1, stride))
    return tuple(shape), axis, {"stride": stride, "dilation": dilation}, positions


@st.composite
def unfold(draw):
    shape, axis, steps, positions = draw(layouts())
    params = {"axis": axis, "taps": positions.shape[1], **steps}
    return Sample(
        (values(draw(generators), shape),), params, lambda x: np.take(x, positions, axis), dtypes=EVERY_DTYPE
    )


@st.composite
def fold(draw):
    shape, axis, steps, positions = draw(layouts())

    def reference(runs):
        total = np.zeros(shape, runs.dtype)
        np.add.at(total, (*[slice(None)] * axis, positions), runs)
        return total

    runs = values(draw(generators), (*shape[:axis], *positions.shape, *shape[axis + 1 :]))
    return Sample((runs,), {"axis": axis, "length": shape[axis], **steps}, reference)


SAMPLES = {patches.unfold.name: unfold(), patches.fold.name: fold()}

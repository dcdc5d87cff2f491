import numpy as np
import pytest

import functrans as ft
from tests.laws import (
    DTYPES,
    agrees,
    assert_close,
    assert_gradient,
    check_function,
    has_no_guard,
    normal,
    sample,
)

HOLES = np.where([[1, 1, 1, 1], [1, 0, 1, 1], [0, 0, 0, 0], [1, 0, 1, 0]], 0, np.nan)
REDUCTIONS = [np.nansum, np.nanprod, np.nanmax, np.nanmin, np.nanmean, np.nanvar, np.nanstd, np.nanmedian]
EVERY = [*REDUCTIONS, np.nancumsum, np.nancumprod, lambda x, axis: np.nanpercentile(x, 30, axis)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_values(dtype):
    x = sample(4, 4, dtype=dtype)
    x = (x + HOLES).astype(dtype) if x.dtype.kind in "fc" else x
    agrees(lambda x: [[f(x), f(x, 1), f(x, (0,), keepdims=True)] for f in REDUCTIONS], x)
    agrees(
        lambda x: [np.nancumsum(x), np.nancumprod(x, 1), np.nanargmax(x), np.nanargmin(x, 0, keepdims=True)],
        x,
    )


def test_keywords():
    x, mask = normal(4, 4) + HOLES, np.array([True, True, False, True])
    agrees(lambda x: [f(x, 1, initial=0.3, where=mask) for f in REDUCTIONS[:4]], x)
    agrees(lambda x: [f(x, 1, np.float32, where=mask) for f in REDUCTIONS[4:7]], x.astype(np.float32))
    agrees(lambda x: [np.nanvar(x, 1, ddof=2), np.nanstd(x, 0, correction=1, mean=x[:1])], x)


@pytest.mark.filterwarnings("ignore:(All-NaN|Mean of empty|Degrees of freedom)")  # from NumPy's own results
@pytest.mark.parametrize("f", EVERY)
def test_laws_with_a_slice_of_nan_alone(f):
    def masked(x):
        y = f(x + HOLES, axis=1)
        return np.where(np.isnan(y), 0, y)

    check_function(masked, normal(4, 4))
    assert has_no_guard(masked, normal(4, 4))


@pytest.mark.parametrize("f", REDUCTIONS)
def test_nothing_but_nan_has_no_slope(f):
    assert_gradient(f, [np.nan, np.nan], [0, 0])


def test_nanargmax_refuses_a_slice_of_nan_alone_even_when_compiled():
    f = ft.jit(ft.vmap(np.nanargmax))
    assert_close(f(normal(4, 4)), np.argmax(normal(4, 4), 1))
    with pytest.raises(ValueError, match="All-NaN"):
        f(normal(4, 4) + HOLES)

import numpy as np
import pytest

from tests.laws import DTYPES, agrees, assert_gradient, check_function, normal, sample

WILD = np.array([1.5, np.nan, np.inf, -np.inf])


def clips(x, y):
    return [
        np.clip(x, 0, 2),
        np.clip(x, None, y),
        x.clip(y),
        x.clip(max=1),
        np.clip(0.5, x, y),
        np.ones(4).clip(x, y),
    ]


@pytest.mark.parametrize("dtype", DTYPES)
def test_values(dtype):
    x = sample(3, 4, dtype=dtype)
    agrees(clips, x, sample(4, dtype=dtype))
    agrees(lambda x: [np.clip(x, 0, 1, out=x, where=np.arange(4) < 2, casting="unsafe"), x], x)
    agrees(lambda x: [np.round(x), np.nan_to_num(x), np.nan_to_num(x[0, 0])], x)
    agrees(lambda x: [np.around(x * 7, 1), (x * 7).round(-1)], x)


def test_clip_obeys_the_laws():
    check_function(clips, normal(3, 4), normal(4))


def test_clip_gives_half_on_a_bound():
    assert_gradient(lambda x: np.sum(np.clip(x, -1, 1)), [-2, -1, 0, 1, 2], [0, 0.5, 1, 0.5, 0])


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="new in NumPy 2.1")
def test_clip_keywords():
    x = sample(4, dtype=np.int8)
    agrees(lambda x: [np.clip(x, min=2), np.clip(x, max=3), np.clip(x), np.clip(x, -999, 3)], x)
    agrees(lambda x: np.clip(x, 1), x)
    agrees(lambda x: np.clip(x, 1, 2, max=3), x)


@pytest.mark.parametrize("dtype", [float, np.float16, np.complex64])
def test_nan_to_num(dtype):
    agrees(lambda x: [np.nan_to_num(x, nan=1, posinf=2, neginf=3), x], WILD.astype(dtype))
    agrees(lambda x: [np.nan_to_num(x, copy=False), x], WILD.astype(dtype))


def test_replaced_and_rounded_entries_have_no_slope():
    assert_gradient(lambda x: np.sum(np.nan_to_num(x, posinf=1, neginf=1)), WILD, [1, 0, 0, 0])
    assert_gradient(lambda x: np.sum(x * np.round(x, 1)), [0.26, -1.52], [0.3, -1.5])

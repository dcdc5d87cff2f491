import numpy as np
import pytest

from tests.laws import cases, check_refusal, check_values

BYTES = np.array([[0, 255, 18], [129, 7, 64]], np.uint8)


@pytest.mark.parametrize("order", ["big", "little"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_values(axis, order):
    check_values(lambda T: np.packbits(T > 0, axis, order))
    check_values(lambda n: [np.unpackbits(n, axis, count, order) for count in (None, 3, -3, 60)], BYTES)


@cases(
    lambda A: np.packbits(A), lambda A: np.unpackbits(A > 0), lambda A: np.packbits(A > 0, bitorder="middle")
)
def test_refusals(f):
    check_refusal(f)

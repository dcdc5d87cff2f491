"""Comparing a NumPy function on traced arrays of any dtype with the same function on NumPy's own."""

import warnings

import numpy as np
import pytest

import functrans as ft
import functrans.numpy as fnp
from tests.laws.assertions import assert_close
from tests.laws.inputs import OTHER_DTYPES, arguments, normal
from tests.laws.transforms import (
    check_compiled,
    check_derivative_types,
    check_function,
    is_inexact,
    on_copies,
    plain,
    stacked,
)

REFUSALS = (TypeError, ValueError, IndexError, AttributeError, ZeroDivisionError)


def traced(f):
    """`f` with every argument traced, whatever its dtype."""
    return ft.jit(on_copies(f), backend="numpy")


def check_values(f, *args, tolerance=1e-12, **closeness):
    """Traced, `f` gives NumPy's containers, shapes, dtypes and values."""
    check_compiled(f, args or arguments(f), backends=["numpy"], tolerance=tolerance, **closeness)


def check_refusal(f, *args):
    """NumPy raises, and we raise a FunctransError of the same built-in kind."""
    args = args or arguments(f)
    with pytest.raises(REFUSALS) as expected:
        plain(f, *args)
    with pytest.raises(ft.FunctransError) as raised:
        traced(f)(*args)
    assert any(isinstance(expected.value, kind) and isinstance(raised.value, kind) for kind in REFUSALS)


def agrees(f, *args, **closeness):
    """`f` traced gives NumPy's values, to the precision of the narrowest argument, or the same kind of error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            plain(f, *args)
        except AttributeError:  # a slip in the test, not a dtype that NumPy refuses
            raise
        except REFUSALS:
            check_refusal(f, *args)
        else:
            precision = max([np.finfo(x.dtype).eps for x in args if is_inexact(x)], default=0)
            check_values(f, *args, tolerance=max(1e-12, 8 * float(precision)), **closeness)


def check_types(f, *args):
    """NumPy's values, in its own class of result (an array is no scalar), and derivatives of matching dtypes."""
    check_values(f, *args)
    assert type(traced(f)(*args)) is type(f(*args))
    if all(map(is_inexact, args)):
        check_derivative_types(f, *args)


def check_call(f, dtypes=OTHER_DTYPES, vmap=True):
    """Every law in float64, and NumPy's values in each other dtype."""
    args = arguments(f)
    check_function(f, *args, vmap=vmap)
    for dtype in (float, *dtypes):
        check_values(f, *arguments(f, dtype))
    # Arrays that could take traced values, but hold none.
    assert_close(traced(lambda: f(*[fnp.array(x)[()] for x in args]))(), plain(f, *args))


def check_integers(f, *batches):
    """`f(A, *integers)` for traced integers: one Program serves every row of the batches, and so does vmap."""
    A, batches, calls = normal(3, 4), [*map(np.array, batches)], []
    compiled = traced(lambda *args: calls.append(1) or f(*args))
    rows = list(zip(*batches, strict=True))
    wanted = [plain(f, A, *row) for row in rows]
    assert_close([compiled(A, *row) for row in rows], wanted)
    assert len(calls) == 1
    batched = ft.vmap(lambda A, *row: f(A.copy(), *row), (None, *[0] * len(batches)))
    assert_close(batched(A, *batches), stacked(wanted))


def check_aliasing(f):
    """A write to the argument shows in the result exactly where it does in NumPy."""

    def program(A):
        result = f(A)
        A *= 2
        return result

    check_values(program)


def after(array, *_):
    """`array`, once the other arguments have changed it."""
    return array


def bumped(array):
    array += 1
    return array


def cases(*functions):
    return pytest.mark.parametrize("f", functions, ids=lambda f: f"line{f.__code__.co_firstlineno}")

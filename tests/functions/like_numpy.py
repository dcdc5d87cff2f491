"""Comparing a function on traced arrays with the same function on NumPy's."""

import inspect

import numpy as np
import pytest

import functrans as ft
import functrans.numpy as fnp
from tests.laws import assert_close, check_derivatives, check_vmap, normal, plain

SHAPES = {
    "s": (),
    "t": (),
    "x": (3,),
    "u": (4,),
    "v": (6,),
    "M": (3, 3),
    "A": (3, 4),
    "B": (3, 4),
    "T": (2, 3, 4),
}
SHAPES["E"] = (0, 3)
DTYPES = (np.float32, np.complex128, np.int8, bool)


def arguments(f, dtype=float):
    """Generic arrays, chosen by the names of the parameters of `f`."""
    names = inspect.signature(f).parameters
    drawn = complex if np.dtype(dtype).kind == "c" else float
    arrays = [np.asarray(3 * normal(*SHAPES[name], seed=ord(name), dtype=drawn)) for name in names]
    return [(x > 0 if dtype is bool else x.astype(dtype))[()] for x in arrays]


def traced(f):
    """`f` with every argument traced, whatever its dtype."""
    return ft.jit(lambda *args: f(*[x.copy() for x in args]), backend="numpy")


def check_values(f, *args):
    args = args or arguments(f)
    assert_close(traced(f)(*args), plain(f, *args))


def check_constants(f, *args):
    """The same for arrays that could take traced values, but hold none."""
    assert_close(traced(lambda: f(*[fnp.array(x)[()] for x in args]))(), plain(f, *args))


def check_call(f, dtypes=DTYPES, vmap=True):
    """NumPy's values in each dtype, derivatives in both modes, and vmap."""
    for dtype in (float, *dtypes):
        check_values(f, *arguments(f, dtype))
    check_derivatives(f, *arguments(f), second=False)
    check_constants(f, *arguments(f))
    if vmap:
        check_vmap(f, *arguments(f))


def check_integers(f, *batches):
    """`f(A, *integers)` for traced integers: one Program serves every row of the batches, and so does vmap."""
    A, calls = normal(3, 4), []
    compiled = traced(lambda *args: calls.append(1) or f(*args))
    rows = list(zip(*map(np.array, batches), strict=True))
    for row in rows:
        assert_close(compiled(A, *row), plain(f, A, *row))
    assert len(calls) == 1
    batched = ft.vmap(lambda A, *row: f(A.copy(), *row), (None, *[0] * len(batches)))(
        A, *map(np.array, batches)
    )
    assert_close(
        batched, [np.stack(leaves) for leaves in zip(*[plain(f, A, *row) for row in rows], strict=True)]
    )


def check_refusal(f):
    """Where NumPy raises, we raise a FunctransError of the same built-in kind."""
    kinds = (ValueError, TypeError, IndexError, AttributeError)
    with pytest.raises(kinds) as expected:
        plain(f, *arguments(f))
    with pytest.raises(ft.FunctransError) as raised:
        traced(f)(*arguments(f))
    assert any(isinstance(expected.value, kind) and isinstance(raised.value, kind) for kind in kinds)


def after(array, *_):
    """`array`, once the other arguments have changed it."""
    return array


def bumped(array):
    array += 1
    return array


def check_aliasing(f):
    """A write to the argument shows in the result exactly where it does in NumPy."""

    def program(A):
        result = f(A)
        A *= 2
        return result

    check_values(program)


def cases(*functions):
    return pytest.mark.parametrize("f", functions, ids=lambda f: f"line{f.__code__.co_firstlineno}")

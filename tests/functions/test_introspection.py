import numpy as np
import pytest

import functrans as ft
from tests.laws import OTHER_DTYPES, arguments, cases, check_aliasing, check_call, check_values, traced


def answer(f, *args):
    """What `f` gives on traced arrays, which need not be an array."""
    answers = []
    traced(lambda *args: answers.append(f(*args)))(*args)
    return answers[0]


@cases(
    lambda A, s: (np.result_type(A), np.result_type(A, 1.0), np.result_type(s, np.float16, "i2")),
    lambda A: (np.can_cast(A, np.float32), np.can_cast(A, np.float16, "same_kind"), np.min_scalar_type(A)),
    lambda s: (np.min_scalar_type(s), np.iscomplexobj(s), np.isrealobj(s)),
    lambda A: (np.common_type(A + 0), np.common_type(A + 0, np.ones(1, np.complex64))),
    lambda A: (np.array2string(A, precision=2, separator=";"), np.array_str(a=A), np.array_repr(A, 20)),
)
@pytest.mark.parametrize("dtype", OTHER_DTYPES)
def test_answers(f, dtype):
    assert answer(f, *arguments(f, dtype)) == f(*arguments(f, dtype))


def test_a_python_number_is_weak():
    found = []
    ft.jit(lambda a, n: found.extend([np.result_type(a, np.float16), np.result_type(n, np.int8)]))(1.0, 1)
    assert found == [np.float16, np.int8]


def test_text_without_one_value():
    texts = []
    ft.vmap(lambda x: texts.append(np.array2string(x)) or x)(np.ones((2, 1)))
    assert texts[0].startswith("batch of")


def test_which_entries_are_complex():
    for z in (np.array([1, 2j, complex(0, np.nan)]), np.array([1.0, np.nan]), np.float64(1)):
        check_values(lambda z: (np.iscomplex(z), np.isreal(z)), z)


def test_real_if_close():
    check_call(lambda A: [np.real_if_close(A + 1e-15j, tol) for tol in (100, 2, 1e-3)], dtypes=(), vmap=False)
    check_aliasing(np.real_if_close)


@pytest.mark.parametrize("shares", [np.shares_memory, np.may_share_memory])
def test_sharing_memory(shares):
    def table(A):
        Z = A * 1j
        views = [A, A.T, A[0], A[1:], A[:, ::2], A[:, 1::2], A[:0], A.copy(), A.diagonal(1), A[0, 0], A.imag]
        views += [np.broadcast_to(A[2], (2, 4)), np.ones(3), Z, Z.real, Z.imag]
        pairs = [(a, b) for i, a in enumerate(views) for b in views[:i]]
        return [shares(a, b) for a, b in pairs]

    assert answer(table, *arguments(table)) == table(*arguments(table))

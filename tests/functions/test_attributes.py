import numpy as np
import pytest

import functrans as ft
import functrans.numpy
from tests.laws import after, bumped, cases, check_call, check_function, check_refusal, check_values, normal

FLAGS = ["C", "F", "W", "A", "X", "B", "CA", "C_CONTIGUOUS", "FNC", "FORC"]
WITHOUT_MEMORY = {"byteswap", "ctypes", "data", "dump", "dumps", "getfield", "setfield", "tofile", "tostring"}


def views(A):
    return [A, A.T, A[1], A[:, 1], A[::-1, ::2], A.reshape(2, 6), (A * 1j).imag]


@cases(
    lambda A: [(a.strides, [a.flags[key] for key in FLAGS], a.flags.f_contiguous) for a in views(A)],
    lambda A: (
        A.base is None,
        A.T[0].base is A,
        A.flags.owndata,
        A[0].flags.owndata,
        A.diagonal().flags.writeable,
    ),
    lambda A: (A.device == "cpu", A.to_device("cpu") is A, A.__dlpack_device__(), A.setflags(write=True)),
    lambda A: [np.frombuffer(a.tobytes(order)) for a in (A, A.T) for order in "CFA"],
)
def test_answers(f):
    check_values(f)


def test_a_view_shares_its_entries():
    check_call(lambda A: after(A, bumped(A.view()[0]), bumped(A.view(np.ndarray).T[1])), dtypes=(np.int8,))


def test_complex_numbers_as_pairs():
    def f(A, Z):
        A.view(complex)[0] *= 1j
        Z.view(float).reshape(-1, 2)[1:, 0] = A[1, :2]
        return A.view(complex), Z.view(float), Z

    check_function(f, normal(3, 4), normal(3, dtype=complex))
    check_values(
        lambda A: (
            np.shares_memory(A.view(complex)[:, 0], A[:, 1]),
            np.shares_memory(A.view(complex)[0], A[1]),
        )
    )


def test_integers_of_one_size():
    check_values(
        lambda n: (n.view(np.uint8), (n > 0).view(np.int8), n[0].view(np.uint8)), np.int8([-1, 0, 5])
    )


def test_the_namespace_accepts_traced_values():
    def f(x):
        xp = x.__array_namespace__()
        assert xp is functrans.numpy
        return xp.sum(xp.asarray([x[0], 2 * x[1]]))

    np.testing.assert_array_equal(ft.grad(f)(np.ones(2)), [1, 2])


@cases(
    lambda A: A.to_device("gpu"),
    lambda A: A.__delitem__(0),
    lambda x: x.view(complex),
)
def test_refusals(f):
    check_refusal(f)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("view", lambda x: x.view(np.int64)),
        ("tobytes", lambda x: x.tobytes()),
        ("flags", lambda x: x.setflags(write=False)),
        ("flags", lambda x: setattr(x.flags, "writeable", False)),
        ("dtype", lambda x: setattr(x, "dtype", np.int64)),
        ("strides", lambda x: setattr(x, "strides", (0,))),
        ("strides", lambda x: np.broadcast_to(x, (2, 2)).strides),
        ("dlpack", np.from_dlpack),
    ],
)
def test_what_cannot_work_is_named(name, use):
    with pytest.raises(ft.FunctransError, match=name):
        ft.grad(use)(np.ones(2))


def test_every_public_attribute_exists_or_is_named():
    def f(A):
        for name in dir(np.ndarray):
            if name in WITHOUT_MEMORY:
                with pytest.raises(ft.FunctransError, match=name):
                    getattr(A, name)
            elif not name.startswith("_") and hasattr(np.ones((2, 2)), name):
                assert hasattr(A, name), name
        return A.sum()

    ft.grad(f)(np.ones((2, 2)))

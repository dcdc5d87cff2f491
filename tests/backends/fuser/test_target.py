"""The fuser plans for whatever its target says, and needs neither the CPU back end nor llvmlite."""

import subprocess
import sys

import numpy as np
import pytest

import functrans as ft
from functrans._src import primitives as ops
from functrans._src.backends.fuser.fusion import ExternalCall, fuse
from functrans._src.backends.fuser.target import Strategy
from functrans._src.rewrites import simplify
from tests.backends.fuser.fake_target import FakeTarget, Machine
from tests.backends.programs import random_case, with_gradient
from tests.laws import assert_close, normal

ARITHMETIC = [ops.subtract, ops.negative, ops.divide, ops.equal, ops.greater, ops.absolute, ops.convert_p]
TARGETS = {
    "bare": FakeTarget(),
    "rich": FakeTarget(ARITHMETIC, [ops.sin, ops.cos, ops.exp], library=True),
    "never merging": FakeTarget([*ARITHMETIC, ops.sin], merges=False),
}


def program_of(f, *args):
    return simplify(ft.trace(f)(*args)._staged.program)


def check(f, args, target):
    found = Machine(program_of(f, *args), target, args).results
    assert_close(found, list(map(np.asarray, ft.tree.leaves(f(*args)))), 1e-9, normwise=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(12))
def test_a_plan_computes_what_numpy_does(seed, target):
    f, args = random_case(seed)
    check(with_gradient(f), args, TARGETS[target])


@pytest.mark.parametrize("target", TARGETS)
def test_a_plan_includes_the_bodies_of_loops_and_branches(target):
    def step(h, x):
        return ft.cond(x[0] > 0, lambda: np.sin(h * x), lambda: h - x), np.sum(h)

    check(
        ft.grad(lambda h, xs: np.sum(ft.scan(step, h, xs)[1] ** 2)),
        [normal(20), normal(5, 20)],
        TARGETS[target],
    )


def test_complex_numbers_and_small_matrices_need_nothing_of_a_target():
    def f(a, z):
        return np.linalg.solve(a, z * z.conj() / (z + 2j)), np.linalg.det(a)

    args = [normal(20, 3, 3), normal(20, 3, 1, dtype=complex)]
    target = FakeTarget([*ARITHMETIC, ops.greater_equal, ops.less_equal, ops.bitwise_xor])
    check(f, args, target)
    assert not any(isinstance(step, ExternalCall) for step in fuse(program_of(f, *args), target).steps)


def test_the_target_decides_what_a_kernel_holds():
    program = program_of(lambda a: np.sum(np.sin(a @ a) * a), normal(30, 30))

    def strategies(target):
        return [s.strategy if isinstance(s, ExternalCall) else None for s in fuse(program, target).steps]

    assert strategies(TARGETS["rich"]) == [Strategy.LIBRARY, None]
    assert Strategy.NUMPY in strategies(TARGETS["bare"]) and Strategy.LIBRARY not in strategies(
        TARGETS["bare"]
    )


def test_the_fuser_loads_no_back_end():
    script = (
        "import sys, functrans._src.backends.fuser.fusion\n"
        "assert not [name for name in sys.modules if 'llvmlite' in name or '.cpu' in name]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

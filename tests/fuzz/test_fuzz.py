"""Random programs under random stacks of three transforms agree with plain NumPy and finite differences.

Each program depends on its seed alone, so `-k "[17]"` repeats one.
"""

import random

import numpy as np
import pytest

from tests.fuzz.layers import ENCLOSURES, TRANSFORMS
from tests.fuzz.programs import random_program
from tests.fuzz.stand_ins import PLAIN, REAL
from tests.laws import normal, seeds

LAYERS = TRANSFORMS | ENCLOSURES
# By the order of the derivative: the step for differences, and the error that is allowed.
STEPS = [0, 1e-5, 1e-4, 1e-3]
TOLERANCES = [1e-11, 1e-7, 1e-5, 1e-4]


def order_of(stack):
    return sum(LAYERS[name].order for name in stack)


def random_stack(rng):
    """Names of layers, from the innermost. Differences are too rough beyond the third order."""
    weights = [1 if layer.order else 2 for layer in TRANSFORMS.values()]
    while order_of(stack := rng.choices(list(TRANSFORMS), weights, k=3)) >= len(STEPS):
        pass
    if rng.random() < 0.15:
        stack.insert(rng.randint(1, 3), rng.choice(list(ENCLOSURES)))
    return stack


def define(source, names, constant):
    namespace = {"np": np, "C": constant, "__name__": "program", **names}
    exec(source, namespace)
    return namespace["f"]


def agree(got, want, order):
    return np.max(np.abs(got - want)) <= TOLERANCES[order] * max(1, np.max(np.abs(want)))


def expected(f, stack, x, h):
    for name in stack:
        f = LAYERS[name].plain(f, h)
    return f(x)


def verdict(got, f, stack, x):
    """Whether `got` is right, or None if the differences disagree with each other, as they do across a branch."""
    order = order_of(stack)
    h = STEPS[order]
    if agree(got, middle := expected(f, stack, x, h), order):
        return True
    wide, narrow = (expected(f, stack, x, h * factor) for factor in (2, 0.5))
    rough, fine = (4 * middle - wide) / 3, (4 * narrow - middle) / 3  # Richardson's extrapolation
    if agree(got, fine, order):
        return True
    return False if agree(rough, fine, order) else None


@pytest.mark.parametrize("seed", seeds(120))
def test_random_program(seed):
    rng = random.Random(seed)
    stack = random_stack(rng)
    source = random_program(rng, may_branch=not any(LAYERS[name].hides_values for name in stack))
    print(source, f"under {stack}", sep="\n")
    constant = normal(3, rng.choice([3, 4, 19]), seed=seed) / 2
    f, plain = define(source, REAL, constant), define(source, PLAIN, constant)
    for name in stack:
        f = LAYERS[name].real(f)

    # A second call reuses what the first has compiled, or fails its guards.
    wanted = 2 if stack[-1].startswith("jit") else 1
    for _ in range(8):
        x = np.array([rng.uniform(-1, 1) for _ in range(3)])
        before = x.copy()
        got = f(x)
        assert (type(got), got.shape, got.dtype) == (np.ndarray, x.shape, x.dtype)
        assert np.array_equal(x, before)
        is_right = verdict(got, plain, stack, x)
        assert is_right is not False, f"{got} at {x}, not {expected(plain, stack, x, STEPS[order_of(stack)])}"
        wanted -= is_right is True
        if not wanted:
            return
    pytest.fail("The differences did not settle at any point.")

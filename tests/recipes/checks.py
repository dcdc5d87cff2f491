"""What every recipe is held to: its gradient equals differences, and compiling it changes nothing."""

import numpy as np

import functrans as ft


def assert_close(found, expected, rtol=1e-9, atol=1e-12):
    ft.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol, atol, equal_nan=False), found, expected)


def assert_compiles(f, *args, static_argnums=(), **tolerances):
    """Each back end returns the values, shapes and dtypes that `f` returns."""

    def types(result):
        return ft.tree.map(lambda leaf: f"{np.asarray(leaf).dtype}{np.shape(leaf)}", result)

    expected = f(*args)
    for backend in ("native", "numpy"):
        found = ft.jit(f, backend=backend, static_argnums=static_argnums)(*args)
        assert types(found) == types(expected)
        assert_close(found, expected, **tolerances)


def assert_is_gradient(grads, f, point, step=1e-6):
    """`grads` agrees with central differences of `f`, along a random direction in each leaf of `point`."""
    rng = np.random.default_rng(0)
    leaves, structure = ft.tree.flatten(point)

    def moved(index, change):
        return f(
            ft.tree.unflatten(structure, [*leaves[:index], leaves[index] + change, *leaves[index + 1 :]])
        )

    for index, (leaf, gradient) in enumerate(zip(leaves, ft.tree.leaves(grads), strict=True)):
        direction = rng.normal(size=np.shape(leaf))
        slope = (moved(index, step * direction) - moved(index, -step * direction)) / (2 * step)
        assert_close(np.sum(gradient * direction), slope, rtol=1e-6, atol=1e-8)

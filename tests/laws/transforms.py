"""The laws that every function obeys under the transforms, checked against plain NumPy and differences."""

import importlib.util
import os
import shutil
import sys

import numpy as np

import functrans as ft
from tests.laws.assertions import assert_all_close, assert_close
from tests.laws.inputs import directions

BACKENDS = ["numpy", "native"] if importlib.util.find_spec("llvmlite") else ["numpy"]
ON_GPU = bool(os.environ.get("FUNCTRANS_GPU"))
# The stand-in for a GPU compiles with g++, which is slow. So only some tests take it.
CUDA = ["cuda"] if ON_GPU or (sys.platform == "linux" and shutil.which("g++")) else []
EVERY_BACKEND = BACKENDS + CUDA
STEP = 1e-5


def is_inexact(leaf):
    return np.result_type(getattr(leaf, "dtype", int)).kind in "fc"


def on_copies(f):
    """`f` on copies of the arrays among its arguments, since it may write to them."""
    return lambda *args: f(*ft.tree.map(lambda x: x.copy() if hasattr(x, "copy") else x, args))


def plain(f, *args):
    """The result of `f` without any transform, as arrays that no later call can change."""
    return ft.tree.map(np.array, on_copies(f)(*args))


def nearby(args):
    return [x * (1 + 1 / 64) for x in args]


def stacked(results):
    return ft.tree.map(lambda *leaves: np.stack(leaves), *results)


def differences(f, args, tangents, step=STEP):
    """Central differences of `f`, whose results are inexact."""
    ahead, behind = (
        plain(f, *[x + h * v for x, v in zip(args, tangents, strict=True)]) for h in (step, -step)
    )
    return ft.tree.map(lambda a, b: (a - b) / (2 * step), ahead, behind)


def inner(xs, ys):
    """Re<x, y>, and the size of the terms that it sums."""
    terms = np.concatenate([np.zeros(0), *[np.ravel(np.conj(x) * y) for x, y in zip(xs, ys, strict=True)]])
    return np.sum(terms.real), np.sum(np.abs(terms))


def check_jvp(f, args, tangents, tolerance):
    """Forward mode gives the plain value, and the tangent that differences give. Returns both."""
    outputs, pushed = ft.jvp(f, args, tangents)
    assert_close(outputs, plain(f, *args))
    assert_close(pushed, differences(f, args, tangents), tolerance, equal_nan=False)
    return outputs, pushed


def check_derivatives(f, *args, second=True, tolerance=1e-6):
    """Forward mode equals differences, reverse mode is its adjoint, and so again for the gradient."""

    def smooth(*args):
        return [y for y in ft.tree.leaves(f(*args)) if is_inexact(y)]

    tangents = directions(args, 100)
    outputs, pushed = check_jvp(smooth, args, tangents, tolerance)
    cotangents = directions(outputs, 200)
    pulled = ft.vjp(smooth, *args)[1](cotangents)
    (forward, size), (backward, _) = inner(cotangents, pushed), inner(pulled, tangents)
    assert abs(forward - backward) <= 1e-10 * max(size, 0.01)

    def loss(*args):  # quadratic, so that the transpose of a linear function is differentiated too
        pairs = zip(smooth(*args), cotangents, strict=True)
        return sum((np.sum(np.real(w * y * (1 + y))) for y, w in pairs), 0.0)

    if second:
        gradient = ft.grad(loss, argnums=tuple(range(len(args))))
        value, _ = check_jvp(gradient, args, tangents, 10 * tolerance)
        assert_close(ft.jit(gradient)(*args), value, 1e-9)


def check_derivative_types(f, *args):
    """A tangent has its result's shape and dtype, and a gradient its argument's."""

    def types(tree):
        return [(x.shape, x.dtype) for x in tree]

    def smooth(*args):
        return [y for y in ft.tree.leaves(f(*args)) if is_inexact(y)]

    outputs, pushed = ft.jvp(smooth, args, args)
    assert types(pushed) == types(outputs)
    assert types(ft.grad(lambda args: sum(np.sum(abs(y)) for y in smooth(*args)))(args)) == types(args)


def assert_is_gradient(grads, f, point, step=1e-6):
    """`grads` agrees with central differences of `f`, along a random direction in each leaf of `point`."""
    assert_close(ft.tree.map(np.zeros_like, grads), ft.tree.map(np.zeros_like, point))
    leaves, structure = ft.tree.flatten(point)
    gradients = ft.tree.leaves(ft.tree.map(lambda _, gradient: gradient, point, grads))
    rng = np.random.default_rng(0)
    for index, (leaf, gradient) in enumerate(zip(leaves, gradients, strict=True)):

        def of_leaf(x, index=index):
            return f(ft.tree.unflatten(structure, [*leaves[:index], x, *leaves[index + 1 :]]))

        tangent = rng.normal(size=np.shape(leaf))
        want = differences(of_leaf, [leaf], [tangent], step)
        assert_close(np.sum(gradient * tangent), want, 1e-6, equal_nan=False)


def gradients(f, x):
    """The gradient of `f` at a real `x`: in reverse mode, in forward mode, and from each back end."""
    x = np.asarray(x, x.dtype if is_inexact(x) else float)
    return [ft.grad(f)(x), ft.jacfwd(f)(x), *[ft.jit(ft.grad(f), backend=b)(x) for b in BACKENDS]]


def hessians(f, x):
    """The Hessian from each pair of modes, and through a Program that was staged first."""
    modes = (ft.jacfwd, ft.jacrev)
    pairs = [outer(inner(f)) for outer in modes for inner in modes]
    return [h(np.asarray(x, float)) for h in [*pairs, ft.jacfwd(ft.jit(ft.grad(f), backend="numpy"))]]


def assert_gradient(f, x, want):
    """Each of the `gradients` equals a closed form, whose zeros are exact."""
    assert_all_close(gradients(f, x), want, 1e-12, atol=0)


def check_vmap(f, *args):
    """vmap equals a loop, with every argument batched and with each alone."""
    others = nearby(args)
    for chosen in {tuple(range(len(args))), *[(i,) for i in range(len(args))]}:
        second = [others[i] if i in chosen else x for i, x in enumerate(args)]
        batches = [np.stack([x, others[i]]) if i in chosen else x for i, x in enumerate(args)]
        got = ft.vmap(f, tuple(0 if i in chosen else None for i in range(len(args))))(*batches)
        assert_close(got, stacked([plain(f, *args), plain(f, *second)]))


def check_compiled(f, *points, backends=BACKENDS, static_argnums=(), **closeness):
    """At each list of arguments in turn, one compiled function for each back end equals the plain call."""
    wanted = [plain(f, *args) for args in points]
    for backend in backends:
        compiled = ft.jit(on_copies(f), backend=backend, static_argnums=static_argnums)
        for args, want in zip(points, wanted, strict=True):
            assert_close(compiled(*args), want, **closeness)


def check_jit(f, *args):
    """Each back end equals the plain call, when it traces and when it does not."""
    check_compiled(f, args, nearby(args))


def assert_compiles(f, *args, **options):
    """Each back end equals the plain call, whose arguments are any trees and whose results hold no NaN."""
    check_compiled(f, args, equal_nan=False, **options)


def has_no_guard(f, *args):
    return all(equation.primitive.name != "guard" for equation in ft.trace(f)(*args).equations)


def check_function(f, *args, vmap=True, second=True, tolerance=1e-6):
    """Every law, for a function of float64 or complex128 arrays that is smooth near them."""
    check_derivatives(f, *args, second=second, tolerance=tolerance)
    check_jit(f, *args)
    if vmap:
        check_vmap(f, *args)

"""functrans and its peers behind one small interface, so that a workload is written once."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy


def python_scan(step, carry, xs):
    for x in xs:
        carry, _ = step(carry, x)
    return carry, None


@dataclasses.dataclass
class Library:
    np: Any
    put: Callable  # moves a NumPy array to the library
    grad: Callable  # loss -> (params -> gradient)
    hvp: Callable  # loss -> (params, v -> product)
    scan: Callable = python_scan
    vmap: Callable | None = None
    jit: Callable | None = None
    loop: Callable = functools.reduce  # a Python loop, except where that takes minutes to compile


def functrans():
    import functrans as ft

    return Library(numpy, numpy.asarray, ft.grad, ft.hvp, ft.scan, ft.vmap, ft.jit)


def jax():
    import jax

    jax.config.update("jax_enable_x64", True)

    def hvp(loss):
        return lambda params, v: jax.jvp(jax.grad(loss), (params,), (v,))[1]

    def jit(f):
        compiled = jax.jit(f)
        return lambda *args: jax.block_until_ready(compiled(*args))

    def loop(step, xs, carry):
        return jax.lax.scan(lambda carry, x: (step(carry, x), None), carry, jax.numpy.asarray(xs))[0]

    return Library(jax.numpy, jax.numpy.asarray, jax.grad, hvp, jax.lax.scan, jax.vmap, jit, loop)


def autograd():
    import autograd
    import autograd.numpy

    def hvp(loss):
        return lambda params, v: autograd.make_vjp(autograd.grad(loss))(params)[0](v)

    return Library(autograd.numpy, numpy.asarray, autograd.grad, hvp)


def torch():
    import types

    import torch

    def derivative(loss, params, v=None):
        leaves = [p.detach().requires_grad_() for p in params]
        gradient = torch.autograd.grad(loss(leaves), leaves, create_graph=v is not None)
        return gradient if v is None else torch.autograd.grad(gradient, leaves, v)

    def transform(loss):
        return functools.partial(derivative, loss)

    return Library(
        types.SimpleNamespace(**vars(torch) | {"max": torch.amax}), torch.as_tensor, transform, transform
    )


LIBRARIES = {make.__name__: make for make in (functrans, jax, autograd, torch)}

"""What a random program may call: the real things, and the same in plain Python and NumPy."""

import math
from types import SimpleNamespace

import numpy as np

import functrans as ft


def _copied(item):
    return tuple(map(_copied, item)) if isinstance(item, tuple) else item.copy() if np.ndim(item) else item


def _by_value(f):
    return lambda *args: _copied(f(*_copied(args)))


def _while_loop(test, body, carry):
    while test(carry):
        carry = _by_value(body)(carry)
    return _copied(carry)


def _fori_loop(start, stop, body, carry):
    for i in range(start, stop):
        carry = _by_value(body)(i, carry)
    return _copied(carry)


def _scan(step, carry, xs, *, reverse, recompute):
    ys = [None] * len(xs[0])
    for i in range(len(ys))[:: -1 if reverse else 1]:
        carry, ys[i] = _by_value(step)(carry, tuple(x[i] for x in xs))
    return carry, np.stack(ys)


def _wave(x, scale):
    return np.sin(x) * np.cos(scale)


def _opaque_wave(x, scale):
    return np.array([math.sin(entry) * math.cos(scale) for entry in x])


def _wave_cotangents(x, scale, g):
    return g * np.cos(x) * np.cos(scale), -np.sum(g * np.sin(x)) * np.sin(scale)


by_jvp, by_vjp = ft.custom_jvp(_opaque_wave), ft.custom_vjp(_opaque_wave)
by_vjp.defvjp(lambda *args: (by_vjp(*args), args), lambda args, g: _wave_cotangents(*args, g))


@by_jvp.defjvp
def _wave_rule(primals, tangents):
    (x, scale), (dx, dscale) = primals, tangents
    return by_jvp(x, scale), np.cos(x) * np.cos(scale) * dx - np.sin(x) * np.sin(scale) * dscale


@ft.custom_gradient
def by_gradient(x, scale):
    return _wave(x, scale), lambda g: _wave_cotangents(x, scale, g)


REAL = {"ft": ft, "by_jvp": by_jvp, "by_vjp": by_vjp, "by_gradient": by_gradient}
PLAIN = dict.fromkeys(REAL, _wave) | {
    "ft": SimpleNamespace(
        cond=lambda pred, yes, no, *args: _by_value(yes if pred else no)(*args),
        switch=lambda i, branches, *args: _by_value(branches[min(max(i, 0), len(branches) - 1)])(*args),
        while_loop=_while_loop,
        fori_loop=_fori_loop,
        scan=_scan,
        recompute_grad=_by_value,
    )
}

"""Random array programs, with shapes that reach each path of the native back end."""

import numpy as np

import functrans as ft

SIZES = [1, 2, 3, 5, 8, 13, 17, 40, 70]
UNARY = [np.sin, np.tanh, np.negative, np.abs, np.arctan, lambda x: np.exp(-x * x), lambda x: np.log1p(x * x)]
BINARY = [
    np.add,
    np.subtract,
    np.multiply,
    np.maximum,
    lambda a, b: np.where(a > 0.1, b, a),
    lambda a, b: a / (2 + b * b),
]


def _choice(rng, items):
    return items[rng.integers(len(items))]


def _window(rng, shape):
    def item(size):
        start, stop = sorted(rng.integers(size + 1, size=2))
        options = [
            slice(None),
            slice(1, None),
            slice(-1),
            slice(start, stop + 1),
            slice(None, None, -1),
            slice(None, None, 2),
        ]
        return _choice(rng, [*options, int(rng.integers(size))] if size > 1 else [slice(None), 0])

    return tuple(item(size) for size in shape)


def _fitted(rng, values, shape):
    """Another value that broadcasts to `shape`."""
    fits = [
        v
        for v in values
        if v.ndim <= len(shape) and all(m in (1, n) for m, n in zip(v.shape[::-1], shape[::-1], strict=False))
    ]
    return _choice(rng, fits) if fits else np.mean(_choice(rng, values))


def _write(rng, x, values, index):
    y = x.copy()
    part = _fitted(rng, values, y[index].shape)
    if rng.random() < 0.5:
        y[index] = part
    else:
        y[index] += part
    return y


def _operation(rng, x, values):
    kind = rng.integers(13) if x.ndim and x.size else rng.integers(3)
    axis = int(rng.integers(max(x.ndim, 1)))
    if kind == 0:
        return _choice(rng, UNARY)(x)
    if kind in (1, 2):
        return _choice(rng, BINARY)(x, _fitted(rng, values, x.shape))
    if kind == 3:
        axes = tuple(i for i in range(x.ndim) if i == axis or rng.random() < 0.3)
        return _choice(rng, [np.mean, np.mean, np.max, np.min])(x, axis=axes, keepdims=bool(rng.integers(2)))
    if kind == 4:
        return x[_window(rng, x.shape)]
    if kind == 5:
        return np.transpose(x, rng.permutation(x.ndim))
    if kind == 6:
        return x.reshape(_choice(rng, [(-1,), x.shape[::-1], (x.shape[0], -1), (-1, 1, x.shape[-1])]))
    if kind == 7:
        return _write(rng, x, values, _window(rng, x.shape))
    picks = (*[slice(None)] * axis, rng.integers(-x.shape[axis], x.shape[axis], size=_choice(rng, SIZES)))
    if kind == 8:
        return x[picks] if x.size < 5000 else x
    if kind == 9:
        return _write(rng, x, values, picks)
    if kind == 10 and x.size < 3000:
        parts = [x * (i + 1) / 4 for i in range(_choice(rng, [2, 3, 6]))]
        return (np.stack if x.ndim < 3 and rng.random() < 0.5 else np.concatenate)(parts, axis)
    if kind == 11 and x.size < 400 and x.ndim < 4:
        return x[:, None] - np.sin(x)[None]
    if x.ndim > 1 and x.size * x.shape[-2] < 100_000 * x.shape[-1]:
        return x @ np.swapaxes(np.cos(x), -1, -2) / x.shape[-1]
    return x


def random_case(seed, dtype=np.float64):
    """A function, and arguments for it."""
    rng = np.random.default_rng(seed)
    shape = [_choice(rng, SIZES) for _ in range(rng.integers(1, 4))]
    args = [rng.normal(size=s).astype(dtype) for s in (shape, shape[-1:], [*shape[:-1], 1])]

    def f(*args):
        rng, values = np.random.default_rng([seed, 1]), list(args)
        for _ in range(rng.integers(3, 14)):
            values.append(_operation(rng, _choice(rng, values[-3:]), values))
        return [values[-1], values[-2], _choice(rng, values)]

    return f, args


def with_gradient(f):
    """The results of `f`, and the gradient of a function of them."""

    def loss(*args):
        results = f(*args)
        return sum(np.sum(np.sin(y)) for y in results), results

    return ft.grad(loss, (0, 1, 2), has_aux=True)

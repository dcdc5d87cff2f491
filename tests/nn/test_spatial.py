"""Convolution and pooling, against loops over the windows."""

import ml_dtypes
import numpy as np
import pytest

import functrans as ft
from functrans import nn
from tests.laws import BACKENDS, assert_close, check_derivatives, check_function, normal, refuses


def each_window(x, window, stride, dilation, margins, fill, reduce):
    """`reduce` of every window of a batch with its channels last."""
    x = np.pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)
    stride, dilation = (np.broadcast_to(steps, len(window)) for steps in (stride, dilation))
    spans = (np.array(window) - 1) * dilation + 1
    counts = (x.shape[1:-1] - spans) // stride + 1
    results = [
        reduce(x[:, *map(slice, place * stride, place * stride + spans, dilation)])
        for place in np.ndindex(*counts)
    ]
    return np.stack(results, 1).reshape(len(x), *counts, results[0].shape[-1])


def slow_conv(x, kernel, stride, dilation, margins):
    return each_window(
        x, kernel.shape[:-2], stride, dilation, margins, 0, lambda w: np.tensordot(w, kernel, kernel.ndim - 1)
    )


def in_layout(f, channels_last):
    """`f`, run in the given layout on arrays whose channels are last."""
    if channels_last:
        return f
    return lambda x, *rest: np.moveaxis(f(np.moveaxis(x, -1, 1), *rest, channels_last=False), 1, -1)


# The input's shape, the kernel's, the stride, the dilation, the padding, and the margins that it means.
CONVOLUTIONS = [
    ((2, 9, 3), (3, 3, 2), 1, 1, "valid", [(0, 0)]),
    ((2, 9, 1), (4, 1, 2), 1, 2, "same", [(3, 3)]),
    ((1, 30, 2), (20, 2, 2), 1, 1, "SAME", [(9, 10)]),
    ((2, 8, 7, 3), (3, 3, 3, 4), 2, 1, "same", [(0, 1), (1, 1)]),
    ((2, 9, 8, 2), (2, 3, 2, 3), (3, 2), (2, 1), [(2, 0), 1], [(2, 0), (1, 1)]),
    ((2, 6, 5, 2), (1, 1, 2, 3), 3, 1, "same", [(0, 0), (0, 0)]),
    ((1, 4, 5, 4, 2), (2, 3, 2, 2, 2), (1, 2, 2), (2, 1, 1), 1, [(1, 1)] * 3),
]


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize(("shape", "kernel_shape", "stride", "dilation", "padding", "margins"), CONVOLUTIONS)
def test_conv(shape, kernel_shape, stride, dilation, padding, margins, channels_last):
    def conv(x, kernel, **layout):
        return nn.conv(x, kernel, stride=stride, dilation=dilation, padding=padding, **layout)

    f, x, kernel = in_layout(conv, channels_last), normal(*shape), normal(*kernel_shape)
    assert_close(f(x, kernel), slow_conv(x, kernel, stride, dilation, margins))
    check_derivatives(f, x, kernel)


@pytest.mark.parametrize("channels_last", [True, False])
def test_conv_under_vmap_and_jit(channels_last):
    f = in_layout(lambda x, k, **layout: nn.conv(x, k, stride=2, padding=1, **layout), channels_last)
    check_function(f, normal(2, 6, 5, 3), normal(3, 3, 3, 2), second=False)


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_net_that_is_large_enough_for_blas(backend, channels_last):
    def loss(kernels, x):
        for kernel in kernels:
            x = nn.conv(x, kernel, padding="same", channels_last=channels_last)
            x = nn.max_pool(nn.relu(x), 2, channels_last=channels_last)
        return np.mean(x**2)

    kernels, x = [normal(3, 3, 1, 16), normal(3, 3, 16, 8)], normal(9, 18, 18, 1)
    x = x if channels_last else np.moveaxis(x, -1, 1)
    gradient = ft.grad(loss, (0, 1))
    assert_close(ft.jit(gradient, backend=backend)(kernels, x), gradient(kernels, x))


def test_per_example_gradients():
    def loss(kernel, image):
        return np.sum(np.tanh(nn.conv(image, kernel, padding="same")))

    kernel, images = normal(3, 3, 3, 2), normal(4, 5, 5, 3)
    expected = np.stack([ft.grad(loss)(kernel, image) for image in images])
    assert_close(ft.jit(ft.vmap(ft.grad(loss), (None, 0)))(kernel, images), expected)


def test_any_number_of_batch_axes():
    x, kernel = normal(2, 3, 7, 2), normal(3, 2, 4)
    expected = slow_conv(x.reshape(6, 7, 2), kernel, 1, 1, [(0, 0)]).reshape(2, 3, 5, 4)
    assert_close(nn.conv(x, kernel), expected)
    assert_close(nn.conv(x[0, 0], kernel), expected[0, 0])
    assert_close(nn.conv(x.mT, kernel, channels_last=False), expected.mT)
    assert_close(nn.max_pool(x[0, 0], (2,)), nn.max_pool(x[0], 2)[0])
    assert_close(ft.grad(lambda k: np.sum(nn.conv(x[:0], k)))(kernel), np.zeros_like(kernel))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex128, np.int32])
def test_conv_keeps_dtypes(dtype):
    x, kernel = (3 * normal(2, 9, 3)).astype(dtype), (3 * normal(3, 3, 2)).astype(dtype)
    assert_close(nn.conv(x, kernel, padding=1), slow_conv(x, kernel, 1, 1, [(1, 1)]))


def test_complex_conv():
    check_derivatives(nn.conv, normal(1, 6, 2, dtype=complex), normal(3, 2, 2, dtype=complex))


def test_a_nan_in_an_unused_window_does_not_reach_the_gradient():
    x = np.array([[1.0], [2], [3], [np.nan]])
    gradient = ft.grad(lambda k: np.sum(nn.conv(x, k)[:2]))(np.ones((2, 1, 1)))
    assert gradient.ravel().tolist() == [3, 5]


@pytest.mark.parametrize("size", [8, 50_000])
@pytest.mark.parametrize("taps", [1, 2])
def test_an_input_that_changes_before_the_backward_pass(size, taps):
    """These windows do not overlap, so their matrix can be a view of the input."""
    x = np.ones((size, 8))
    y, pullback = ft.vjp(lambda k: nn.conv(x, k, stride=taps), np.ones((taps, 8, 1)))
    x[:] = 2
    try:
        (gradient,) = pullback(np.ones_like(y))
    except ft.FunctransError as error:
        assert "changed" in str(error)
    else:
        assert_close(gradient, np.full((taps, 8, 1), size / taps))


def test_writing_to_an_input_after_the_convolution():
    def f(x, kernel):
        x = x * 2
        y = nn.conv(x, kernel)
        x[1:] = 0
        return y, x

    check_function(f, normal(4, 8), normal(1, 8, 2), second=False)


POOLINGS = [
    ((2, 6, 4, 3), (2, 2), None, "valid", [(0, 0)] * 2),
    ((2, 7, 5, 2), (2, 2), None, "valid", [(0, 0)] * 2),
    ((2, 6, 5, 2), (3, 3), 2, "same", [(0, 1), (1, 1)]),
    ((2, 7, 2), (3,), 1, [(2, 1)], [(2, 1)]),
    ((1, 4, 5, 4, 2), (2, 1, 3), (2, 3, 1), "valid", [(0, 0)] * 3),
]


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize(("shape", "window", "stride", "padding", "margins"), POOLINGS)
def test_pooling(shape, window, stride, padding, margins, channels_last):
    def pools(x, **layout):
        options = {"padding": padding, **layout}
        results = [pool(x, window, stride, **options) for pool in (nn.max_pool, nn.avg_pool)]
        return np.concatenate([*results, nn.avg_pool(x, window, stride, count_include_pad=False, **options)])

    f, x, axes = in_layout(pools, channels_last), normal(*shape), tuple(range(1, len(shape) - 1))
    expected = [
        each_window(x, window, stride or window, 1, margins, fill, lambda w, reduce=reduce: reduce(w, axes))
        for fill, reduce in ((-np.inf, np.max), (0, np.mean), (np.nan, np.nanmean))
    ]
    assert_close(f(x), np.concatenate(expected))
    check_derivatives(f, x, second=channels_last)


@pytest.mark.parametrize("backend", [None, *BACKENDS])
def test_ties_in_max_pool_share_equally(backend):
    x = np.array([[5.0, 5, 1, 0], [5, 2, 1, 3]])[None, :, :, None]
    shares = np.array([[1 / 3, 1 / 3, 0, 0], [1 / 3, 0, 0, 1]])[None, :, :, None]
    for mode in (ft.jacfwd, ft.jacrev):
        f = mode(lambda x: np.sum(nn.max_pool(x, 2)))
        assert_close((ft.jit(f, backend=backend) if backend else f)(x), shares)


def test_pooling_dtypes():
    large = np.full((1, 4, 1), 60000, np.float16)
    assert_close(nn.avg_pool(large, 4), large[:, :1])
    ramp = np.arange(4).reshape(1, 4, 1).astype(ml_dtypes.bfloat16)
    for pool, expected in ((nn.max_pool, 3), (nn.avg_pool, 1.5)):
        assert (pool(ramp, 4).dtype, pool(ramp, 4).item()) == (ramp.dtype, expected)
    negative = np.full((1, 3, 1), -5, np.int8)
    assert_close(nn.max_pool(negative, 2, padding="same"), negative[:, :2])
    assert_close(nn.avg_pool(negative, 3), np.full((1, 1, 1), -5.0))


def test_results_are_the_callers_own():
    x = normal(1, 4, 1)
    for y in (nn.max_pool(x, 1), nn.avg_pool(x, 1), nn.conv(x, np.ones((1, 1, 1)))):
        assert y.flags.writeable and not np.shares_memory(x, y)


@pytest.mark.parametrize(
    ("kernel_shape", "options", "builtin", "message"),
    [
        ((3, 2), {}, ValueError, "1 to 3 window axes"),
        ((3, 3, 4, 2), {}, ValueError, "takes 4 channels"),
        ((3, 3, 2, 2), {"dilation": 3}, ValueError, "does not fit"),
        ((3, 3, 2, 2), {"stride": 0}, ValueError, "stride must be"),
        ((3, 3, 2, 2), {"stride": (1, 1, 1)}, ValueError, "or 2 of them"),
        ((3, 3, 2, 2), {"stride": 1.5}, TypeError, "integers"),
        ((3, 3, 2, 2), {"padding": "full"}, ValueError, "padding must be"),
        ((3, 3, 2, 2), {"padding": -1}, ValueError, "at least 0"),
        ((3, 3, 2, 2), {"padding": [(1, 1)]}, ValueError, "each of the 2 spatial axes"),
    ],
)
def test_conv_refuses(kernel_shape, options, builtin, message):
    with refuses(builtin, message):
        nn.conv(np.ones((1, 5, 5, 2)), np.ones(kernel_shape), **options)


def test_pooling_refuses():
    with refuses(ValueError, "no spatial axis"):
        nn.max_pool(np.ones((4, 2)), 2)
    with refuses(ValueError, "2 spatial axes and a channel axis"):
        nn.avg_pool(np.ones((4, 2)), (2, 2))

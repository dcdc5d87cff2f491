"""Time the gradients of small convolutional nets beside PyTorch and jax.jit, and print a Markdown table.

    python benchmarks/convnet.py [--write] [--cpu-time] [name ...]

Each figure is the best of several rounds, in which the libraries take turns. Every gradient is checked against
PyTorch's. `--cpu-time` suits a busy machine; use it under `taskset -c 0`, so that each library has one thread.
Needs torch and jax.
"""

import argparse
import functools
import time
from typing import NamedTuple

import figures
import jax
import numpy as np
import torch
from torch.nn import functional

import functrans as ft
from functrans import nn

CLASSES = 10
ROUNDS = 5


class Layer(NamedTuple):
    """A convolution with a bias, a relu, and perhaps a max pooling."""

    taps: int
    channels: int
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    pool: int = 1


# By name: the input's shape with the channels last, and the layers before a dense one.
NETS = {
    "digits": ((64, 28, 28, 1), [Layer(3, 16, padding=1, pool=2), Layer(3, 32, padding=1, pool=2)]),
    "lenet": ((64, 28, 28, 1), [Layer(5, 6, padding=2, pool=2), Layer(5, 16, pool=2)]),
    "colour": ((32, 32, 32, 3), [Layer(3, n, padding=1, pool=2) for n in (32, 64, 64)]),
    "strided": ((32, 84, 84, 4), [Layer(8, 16, stride=4), Layer(4, 32, stride=2)]),
    "dilated": ((16, 512, 8), [Layer(3, 32, dilation=n, padding=n) for n in (1, 2, 4)]),
}


def our_layer(x, kernel, bias, layer):
    x = nn.relu(
        nn.conv(x, kernel, stride=layer.stride, dilation=layer.dilation, padding=layer.padding) + bias
    )
    return nn.max_pool(x, layer.pool) if layer.pool > 1 else x


def jax_layer(x, kernel, bias, layer):
    rank = x.ndim - 2
    axes = "HW"[:rank]
    x = jax.lax.conv_general_dilated(
        x,
        kernel,
        [layer.stride] * rank,
        [(layer.padding, layer.padding)] * rank,
        rhs_dilation=[layer.dilation] * rank,
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
    )
    x, window = jax.nn.relu(x + bias), (1, *[layer.pool] * rank, 1)
    return jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, window, "VALID") if layer.pool > 1 else x


def torch_layer(x, kernel, bias, layer):
    """The axes are moved without a copy, which leaves PyTorch in its channels-last memory format."""
    conv = functional.conv2d if x.ndim == 4 else functional.conv1d
    weight = kernel.movedim((-1, -2), (0, 1))
    x = conv(x.movedim(-1, 1), weight, bias, layer.stride, layer.padding, layer.dilation).relu()
    return (functional.max_pool2d(x, layer.pool) if layer.pool > 1 else x).movedim(1, -1)


def jax_cross_entropy(logits, labels):
    return -jax.numpy.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def loss(apply_layer, cross_entropy, layers, params, x, labels):
    for i, layer in enumerate(layers):
        x = apply_layer(x, params[2 * i], params[2 * i + 1], layer)
    return cross_entropy(x.reshape(len(x), -1) @ params[-1], labels)


def arguments(shape, layers):
    rng = np.random.default_rng(0)

    def weights(*shape):
        return (rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)

    params = []
    x = hidden = rng.normal(size=shape).astype(np.float32)
    for layer in layers:
        window = [layer.taps] * (len(shape) - 2)
        params += [weights(*window, hidden.shape[-1], layer.channels), weights(layer.channels) / 10]
        hidden = our_layer(hidden, *params[-2:], layer)
    return [*params, weights(hidden[0].size, CLASSES)], x, rng.integers(CLASSES, size=len(x))


def contestants(layers, args):
    ours = ft.grad(functools.partial(loss, our_layer, nn.cross_entropy, layers))
    by_jax = jax.jit(jax.grad(functools.partial(loss, jax_layer, jax_cross_entropy, layers)))
    jax_args, (params, *batch) = ft.tree.map(jax.numpy.asarray, args), ft.tree.map(torch.tensor, args)
    params = [leaf.requires_grad_() for leaf in params]

    def by_torch():
        return torch.autograd.grad(
            loss(torch_layer, functional.cross_entropy, layers, params, *batch), params
        )

    return {
        "grad": functools.partial(ours, *args),
        "jit(grad)": functools.partial(ft.jit(ours), *args),
        "PyTorch": by_torch,
        "jax.jit": lambda: jax.block_until_ready(by_jax(*jax_args)),
    }


def best_times(calls, clock):
    best = dict.fromkeys(calls, np.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            if clock is time.perf_counter:
                time.sleep(0.15)  # the threads of the library before go on spinning for a while
            for _ in range(3):
                start = clock()
                call()
                best[name] = min(best[name], clock() - start)
    return best


def table(names, clock):
    print("| net | `grad` | `jit(grad)` | PyTorch | `jax.jit` | faster peer ÷ `jit(grad)` |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in names:
        shape, layers = NETS[name]
        calls = contestants(layers, arguments(shape, layers))
        expected = calls["PyTorch"]()
        for call in calls.values():
            for got, want in zip(call(), expected, strict=True):
                # Rounding can move an entry across a kink, so the comparison is of whole arrays.
                assert np.linalg.norm(np.asarray(got) - want.numpy()) < 1e-2 * np.linalg.norm(want.numpy())
        best = best_times(calls, clock)
        ratio = min(best["PyTorch"], best["jax.jit"]) / best["jit(grad)"]
        print(
            f"| {name} |",
            *[f"{1e3 * seconds:.1f} ms |" for seconds in best.values()],
            f"{ratio:.2f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join(NETS))
    parser.add_argument("--cpu-time", action="store_true")
    parser.add_argument("--write", action="store_true", help=figures.WRITE_HELP)
    options = parser.parse_args()
    if options.write and (options.names or options.cpu_time):
        parser.error("--write needs a full run, in wall time")
    with figures.region("convnet", options.write, ["JAX", "torch"]):
        table(options.names or NETS, time.process_time if options.cpu_time else time.perf_counter)


if __name__ == "__main__":
    main()

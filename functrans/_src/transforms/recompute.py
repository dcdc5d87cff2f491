"""Trading time for memory, and stopping derivatives."""

from collections.abc import Callable
from typing import Any, overload

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import TracedArray, is_weak, wrap
from functrans._src.control import recompute
from functrans._src.core import intern
from functrans._src.rewrites import simplify
from functrans._src.transforms.boundary.staged import dynamic_values, stage_call
from functrans._src.transforms.boundary.transformed import Function, P, R, transform
from functrans._src.transforms.boundary.values import copied, is_numeric, value_of


@overload
def recompute_grad(f: Callable[P, R]) -> Callable[P, R]: ...
@overload
def recompute_grad() -> Callable[[Callable[P, R]], Callable[P, R]]: ...
@transform
def recompute_grad(f: Function) -> Function:
    """`f`, keeping only its inputs for the backward pass, where its operations run again.

    The Python body runs once for each call, so side effects and random draws are not repeated. Values that
    `f` closes over get their gradients, and forward mode and higher orders work.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree.flatten((args, kwargs))
        dynamic = tuple([isinstance(leaf, TracedArray | np.ndarray) and is_numeric(leaf) for leaf in leaves])
        staged = stage_call("recompute_grad", f, structure, leaves, dynamic, lasting=False)
        operands = dynamic_values(leaves, dynamic) + staged.captured
        results = recompute(*operands, program=intern(simplify(staged.program)))
        return staged.outputs.build([copied(value) for value in results], leaves)

    return call


def stop_gradient(tree_of_values: R, /) -> R:
    """The same values, constant for every enclosing derivative."""

    def stop(leaf: Any) -> Any:
        if type(leaf) is TracedArray or (
            isinstance(leaf, np.ndarray) and leaf.dtype == object and is_numeric(leaf)
        ):
            return wrap(ops.stop_gradient(value_of(leaf)), weak=is_weak(leaf))
        return copied(leaf)

    stopped: R = tree.map(stop, tree_of_values)
    return stopped


checkpoint = recompute_grad

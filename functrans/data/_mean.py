"""The mean of a function over batches, with derivatives of any order in the memory of one batch.

A derivative of a mean is the mean of the batches' derivatives. So each rule here is another pass over the
data, with one more transform applied to the function of a batch, and no tape ever spans two batches.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from functrans import tree
from functrans._src.core.constants import fingerprint
from functrans._src.transforms.custom.forward import custom_jvp
from functrans._src.transforms.custom.reverse import custom_vjp
from functrans._src.transforms.derivatives.forward import jvp
from functrans._src.transforms.derivatives.reverse import value_and_grad, vjp
from functrans._src.transforms.recompute import stop_gradient
from functrans._src.tree.subclasses import refuse_masked
from functrans.data._batch import checksum
from functrans.data._dataset import DEFAULT_CACHE_BYTES, Dataset
from functrans.data._runners import is_dask, is_remote, runner_for
from functrans.data._splits import refuse_dependence_on_split
from functrans.data._stream import Stream, draw
from functrans.data._sum import Runner
from functrans.errors import FunctransTypeError, FunctransValueError

Function: TypeAlias = Callable[..., Any]
# Transforms, innermost first. Each takes a function and that function's new argument.
Steps: TypeAlias = tuple[Callable[[Function, Any], Any], ...]


def _is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, float | complex) or getattr(getattr(leaf, "dtype", None), "kind", "") in (
        "f",
        "c",
    )


def _with_gradient(f: Function, x: Any) -> tuple[Any, Any]:
    """The value, and the gradient if it is a real scalar or else None."""

    def scalar(x: Any) -> tuple[Any, tuple[Any, bool]]:
        out = f(x)
        has_gradient = _is_inexact(out) and np.ndim(out) == 0 and np.isrealobj(out)
        return out if has_gradient else 0.0, (out, has_gradient)

    (_, (out, has_gradient)), gradient = value_and_grad(scalar, has_aux=True)(x)
    return out, gradient if has_gradient else None


def _pushed(f: Function, pair: tuple[Any, Any]) -> Any:
    return jvp(f, pair[:1], pair[1:])[1]


def _pulled(f: Function, pair: tuple[Any, Any]) -> Any:
    return vjp(f, pair[0])[1](pair[1])[0]


def _as_floats(leaf: Any) -> Any:
    """A count or a flag has a fractional mean, and so a cotangent that is a float."""
    refuse_masked(leaf, "the function's result")
    return leaf if _is_inexact(leaf) or isinstance(leaf, str) else leaf * 1.0


class _Derivative:
    """The job: some transforms of the user's function, on one batch."""

    def __init__(self, f: Function) -> None:
        self.f = f

    def __call__(self, argument: Any, batch: Any, index: int, key: Hashable | None) -> Any:
        steps, structure, fixed, x = argument

        def function(varied: list[Any]) -> Any:
            leaves = [a if b is None else b for a, b in zip(varied, fixed, strict=True)]
            return tree.map(_as_floats, self.f(tree.unflatten(structure, leaves), batch))

        transformed: Function = function
        for step in steps:
            transformed = functools.partial(step, transformed)
        return transformed(x)


class _Passes:
    """Differentiable functions of `(fixed, x)`: the leaves that have no derivative, and all that has one."""

    def __init__(self, runner: Runner, mean: Function, structure: tree.Structure) -> None:
        job, dataset, _ = runner.parts()
        self._reads = job, dataset  # for a watch, if a mean of plain values becomes a constant
        self._mean, self._structure = mean, structure

    def _body(self, steps: Steps) -> Function:
        def mean_over(fixed: list[Any], x: Any) -> Any:
            return self._mean((steps, self._structure, fixed, x))

        return mean_over

    def value(self) -> Function:
        """The mean itself. A scalar's gradient comes from the same pass, and serves both modes."""
        mean = custom_jvp(self._body(()), nondiff_argnums=(0,))

        def rule(fixed: list[Any], primals: Any, tangents: Any) -> Any:
            out, gradient = self._forward((_with_gradient,))(fixed, *primals)
            if gradient is None:
                return out, self._reverse((_pushed,))(fixed, (*primals, *tangents))
            pairs = zip(tree.leaves(gradient), tree.leaves(tangents), strict=True)
            return out, sum(np.sum(np.real(np.conj(g) * t)) for g, t in pairs)

        mean.defjvp(rule)
        return mean

    def _forward(self, steps: Steps) -> Function:
        """A mean whose tangent takes one pass, which is what `hvp` asks of a gradient."""
        mean = custom_jvp(self._body(steps), nondiff_argnums=(0,))
        mean.defjvp(
            lambda fixed, primals, tangents: (
                mean(fixed, *primals),
                self._reverse((*steps, _pushed))(fixed, (*primals, *tangents)),
            )
        )
        return mean

    def _reverse(self, steps: Steps) -> Function:
        """A mean that can be transposed, as one that is applied to a tangent must be."""
        mean = custom_vjp(self._body(steps), nondiff_argnums=(0,))
        mean._is_trusted = True  # a check of its linearity would cost two passes
        mean.defvjp(
            lambda fixed, x: (mean(fixed, x), x),
            lambda fixed, x, cotangent: (self._reverse((*steps, _pulled))(fixed, (x, cotangent)),),
        )
        return mean


def _on_stream(f: Function, source: Stream) -> Function:
    # As an opaque function of the parameters, the draw is repeated by every call of a compiled function.
    @custom_jvp
    def next_batch(params: Any) -> Any:
        return draw(source)

    def mean(params: Any) -> Any:
        return f(params, next_batch(stop_gradient(params)))

    return mean


def refuse_executor(executor: Any, reason: str) -> None:
    if executor is not None:
        raise FunctransValueError(
            f"An executor shares out batches, but {reason}.\nLeave executor out, or give data.batches(arrays, size)."
        )


def mean_over(f: Function, batches: Any, *, executor: Any = None) -> Function:
    """The function `params -> the mean of f(params, batch)`, with each batch weighted by its length.

    `f` returns its batch's mean: a number, an array or a tree of them. The first call checks that on a few batches.
    The result can be differentiated in either mode, to any order, in the memory of one batch. Pass `jit(f)` to have
    each batch run compiled. On a `stream`, each call takes one fresh batch.

    `executor` is a `concurrent.futures.Executor` or a Dask `Client`, and is never shut down.
    """
    if not callable(f):
        raise FunctransTypeError(
            f"mean_over needs a function, but got a {type(f).__name__}.\nWrite mean_over(f, batches)."
        )
    if isinstance(batches, Stream):
        refuse_executor(executor, "a stream gives one at a time")
        return _on_stream(f, batches)
    dataset = Dataset(batches)
    is_sent = is_remote(executor) and dataset.is_in_memory
    sent = tree.leaves(getattr(dataset.source, "arrays", dataset.source)) if is_sent else []
    if is_sent and not is_dask(executor):
        dataset.freeze(DEFAULT_CACHE_BYTES)
    return _Mean(f, runner_for(_Derivative(f), dataset, executor), sent)


def _digests(leaves: list[Any]) -> list[object]:
    arrays = [np.asarray(leaf) for leaf in leaves]
    return [fingerprint(array) if array.dtype.kind in "biufc" else checksum(array) for array in arrays]


class _Mean:
    """A class, so that it pickles when the function and the data do."""

    _watched = ()  # each call of a Program runs it again
    _is_probed = False
    _sent: tuple[list[Any], list[object]] = [], []  # arrays of which workers have copies, and their digests

    def __init__(self, f: Function, runner: Runner, sent: list[Any]) -> None:
        self.__name__ = f"mean_over({getattr(f, '__name__', type(f).__name__)})"
        self._runner, self._sent = runner, (sent, _digests(sent))

    def _mean(self, argument: Any) -> Any:
        if _digests(self._sent[0]) != self._sent[1]:
            raise FunctransValueError(
                "The data has changed since it went to the workers.\nCall mean_over again."
            )
        return self._runner.mean(argument)

    def __call__(self, params: Any) -> Any:
        leaves, structure = tree.flatten(params)
        varied = [leaf if _is_inexact(leaf) else None for leaf in leaves]
        fixed = [None if _is_inexact(leaf) else leaf for leaf in leaves]
        mean = _Passes(self._runner, self._mean, structure).value()(fixed, varied)
        if (
            not self._is_probed
        ):  # afterwards, so that it takes no batch from a loader that can be read only once
            job, dataset, _ = self._runner.parts()
            assert isinstance(job, _Derivative)
            refuse_dependence_on_split(job.f, params, dataset)
            self._is_probed = True
        return mean

    def __repr__(self) -> str:
        return self.__name__

    def __reduce__(self) -> tuple[object, ...]:
        job, dataset, executor = self._runner.parts()
        assert isinstance(job, _Derivative)
        return functools.partial(mean_over, executor=executor), (job.f, dataset.batches)

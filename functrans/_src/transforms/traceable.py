"""The transform that makes plain imports take traced values."""

from collections.abc import Callable
from typing import Any, overload

from functrans._src.recompiling.hooks import HOOKS
from functrans._src.recompiling.session import recompiling
from functrans._src.transforms.boundary.calling import as_called
from functrans._src.transforms.boundary.transformed import Function, P, R, transform


@overload
def traceable(f: Callable[P, R]) -> Callable[P, R]: ...
@overload
def traceable() -> Callable[[Callable[P, R]], Callable[P, R]]: ...
@transform
def traceable(f: Function) -> Function:
    """`f`, for code that builds its own arrays, calls `math`, or uses SciPy, with none of its lines edited.

    While a transform runs, `f` and all the Python code that it calls get `functrans.numpy`, `functrans.math` and
    `functrans.scipy` in place of the originals. Outside a transform it is `f`. No module is changed.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        with recompiling(HOOKS.call):
            return as_called(f)(*args, **kwargs)

    return call

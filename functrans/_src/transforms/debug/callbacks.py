"""Looking at values from inside a transform, each time that the line runs."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.handle import is_scalar, is_weak
from functrans._src.core import suspended
from functrans._src.core.callbacks import Callback
from functrans._src.ir import Concrete
from functrans._src.transforms.boundary.staged import is_dynamic
from functrans._src.transforms.boundary.transformed import require_callable
from functrans._src.transforms.boundary.values import value_of
from functrans._src.transforms.jit.signature import static_key
from functrans._src.usercode import user_line
from functrans._src.watch.observer import after_observing
from functrans.errors import FunctransTypeError, FunctransValueError

# From a plain operand to what the user's function gets for it.
_NUMBER, _SCALAR, _ARRAY = (lambda x: x.item()), (lambda x: x[()]), np.array


@dataclasses.dataclass(frozen=True)
class _Receiver:
    """Equal for each step of a Python loop, so that the loop can be rolled."""

    key: object
    line: str = dataclasses.field(compare=False)
    structure: tree.Structure = dataclasses.field(compare=False)
    leaves: Sequence[object] = dataclasses.field(compare=False)
    makers: Sequence[Callable[[Concrete], object] | None] = dataclasses.field(compare=False)

    def __call__(self, values: Sequence[Concrete]) -> None:
        given = iter(values)
        leaves = [
            x if make is None else make(next(given)) for x, make in zip(self.leaves, self.makers, strict=True)
        ]
        function, args, kwargs = tree.unflatten(self.structure, leaves)

        def call() -> None:
            with suspended(), np.errstate(all="warn", under="ignore"):
                try:
                    function(*args, **kwargs)
                except Exception as error:
                    error.add_note(f"This is the callback that was asked for at {self.line}.")
                    raise

        after_observing(call)


def debug_callback(function: Callable[..., object], /, *values: object, **named: object) -> None:
    """Call `function` with plain copies of the values, each time that this line would run in plain Python.

    That holds in compiled code and in rolled loops. Under `vmap` it is called for each example in turn, or once if
    no value differs across the batch. A backward pass or a recomputation does not call it again. The values are
    any trees, and have no derivative here.
    """
    require_callable("debug_callback", function)
    # A callable may be a tree itself, and must stay the user's own object.
    leaves, structure = tree.flatten((functools.partial(function).__call__, values, named))
    makers = [
        None if not is_dynamic(x) else _NUMBER if is_weak(x) else _SCALAR if is_scalar(x) else _ARRAY
        for x in leaves
    ]
    operands = [ops.stop_gradient(value_of(x)) for x, make in zip(leaves, makers, strict=True) if make]
    fixed = [None if make else x for x, make in zip(leaves, makers, strict=True)]
    key = static_key([function, repr(structure), fixed[1:], makers])
    ops.callback(*operands, function=Callback(_Receiver(key, user_line(), structure, fixed, makers)))


def _print(template: str, /, *values: object, **named: object) -> None:
    try:
        text = template.format(*values, **named)
    except (LookupError, TypeError, ValueError) as error:
        raise FunctransValueError(
            f"debug_print cannot fill in {template!r}: {error!r}.\n"
            "Give a value for each field, and `{}` for an array."
        ) from None
    print(text, flush=True)


def debug_print(template: str, /, *values: object, **named: object) -> None:
    """Print `template.format(*values, **named)` with plain values, as `debug_callback` gets them."""
    if not isinstance(template, str):
        raise FunctransTypeError(
            f'debug_print takes a template first, not a {type(template).__name__}.\nWrite debug_print("{{}}", x).'
        )
    debug_callback(_print, template, *values, **named)

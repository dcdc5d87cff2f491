"""Running Programs on values of any kind, and the ownership of buffers."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from functrans import primitives as ops
from functrans.backends.numpy_source import numpy_function
from functrans.core import Primitive, Value, innermost, stage, type_of
from functrans.ir import ArrayType, Program


def run(program: Program, args: Sequence[Value]) -> Sequence[Value]:
    """The Program's outputs: from generated NumPy code, or from the interpreter that the arguments belong to."""
    top = innermost(args)
    return numpy_function(program)(*args) if top is None else top.apply(program, args)


@functools.lru_cache(maxsize=512)
def _donating(primitive: Primitive, params: tuple[tuple[str, Any], ...], *types: ArrayType) -> Program:
    return stage(lambda x, *rest: [primitive(ops.donate(x), *rest, **dict(params))], types)


def overwrite(primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Value:
    """Apply an updating primitive to a first operand that nothing else holds, at the cost of the update alone.

    The result of an update is always such a value, at every level of tracing.
    """
    return run(_donating(primitive, tuple(params.items()), *map(type_of, args)), args)[0]


def _buffer(array: Any) -> Any:
    return array if array.base is None else array.base


def owned(results: Iterable[Value], others: Iterable[Value]) -> list[Value]:
    """Newly computed `results`, copied where one is no writable C-order array of its own.

    A result may be a view of, or the same as, one of `others`, another result, or a read-only constant.
    """
    taken = {id(_buffer(x)) for x in others if isinstance(x, np.ndarray)}
    checked = []
    for result in results:
        if isinstance(result, np.ndarray):
            buffer = _buffer(result)
            is_whole = isinstance(buffer, np.ndarray) and buffer.flags.owndata and buffer.size == result.size
            if not result.ndim:
                result = result[()]
            elif not (is_whole and result.flags.carray) or id(buffer) in taken:
                result = result.copy()
            else:
                taken.add(id(buffer))
        checked.append(result)
    return checked

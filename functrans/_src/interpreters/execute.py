"""Running Programs on values of any kind, and the ownership of buffers."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.numpy.source import REUSE_BYTES, numpy_function
from functrans._src.backends.table import Runner
from functrans._src.core import Primitive, Value, innermost, type_of
from functrans._src.ir import ArrayType, Program
from functrans._src.rewrites.aliases import donating
from functrans._src.singular.settle import compile_settling, without_settling
from functrans._src.staging import stage


def run(program: Program, args: Sequence[Value]) -> Sequence[Value]:
    """The Program's outputs: from generated NumPy code, or from the interpreter that the arguments belong to."""
    top = innermost(args)
    if top is not None:
        return top.apply(program, args)
    return _plain(program)[0](*args)


def _plain(program: Program) -> tuple[Callable[..., list[Value]], list[int]]:
    """Its NumPy function and its large inputs, by one probe, since so many small operations come through here."""
    found = program.derived.get(_plain)
    if found is None:
        function = numpy_function(program)
        if without_settling(program) is not program:  # a loop of gradient steps, say
            run = compile_settling(program, _taking_list, "numpy")
            function = lambda *args: run(args)  # noqa: E731
        found = program.derived[_plain] = function, large_inputs(program)
    return found


def _taking_list(program: Program) -> Runner:
    function = numpy_function(program)
    return lambda args: function(*args)


def _holders(args: list[Any], i: int) -> tuple[int, int]:
    """The reference counts of an array in a list, and of its base."""
    return sys.getrefcount(args[i]), sys.getrefcount(args[i].base)


# What is counted when only the list holds a view, and only the view its base. It varies with Python's version.
_ALONE = _holders([np.empty(1)[:]], 0)


def _is_spare(args: list[Any], i: int) -> bool:
    """Whether nothing but the list can see this array's buffer. NumPy finds its own temporaries this way."""
    own, shared = _holders(args, i)
    array = args[i]
    if own != _ALONE[0] or not array.flags.writeable:
        return False
    base = array.base
    if base is None:
        return bool(array.flags.owndata)
    is_whole = type(base) is np.ndarray and base.flags.owndata and base.nbytes == array.nbytes
    return is_whole and shared == _ALONE[1] and 0 not in array.strides


def large_inputs(program: Program) -> list[int]:
    """The inputs whose buffers are worth reusing."""
    return [i for i, v in enumerate(program.inputs) if v.type.nbytes >= REUSE_BYTES]


def consume(program: Program, args: list[Value]) -> Sequence[Value]:
    """`run`, for a caller that gives up the list. Large arrays that nothing else holds may be overwritten.

    It is for derivatives, and NumPy's warnings must be off already.
    """
    top = innermost(args)
    if top is not None:
        return top.consume(program, args)
    function, large = _plain(program)
    if large and (spare := tuple([i for i in large if _is_spare(args, i)])):
        return numpy_function(donating(program, spare), True)(args)
    return function(*args)


@functools.lru_cache(maxsize=512)
def _donating(primitive: Primitive, params: tuple[tuple[str, Any], ...], *types: ArrayType) -> Program:
    return stage(lambda x, *rest: [primitive(ops.donate(x), *rest, **dict(params))], types)


def overwrite(primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Value:
    """Apply an updating primitive to a first operand that nothing else holds, at the cost of the update alone.

    The result of an update is always such a value, at every level of tracing.
    """
    return run(_donating(primitive, tuple(params.items()), *map(type_of, args)), args)[0]

"""The back end that compiles a Program to fused machine code."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans.backends.numpy_source import numpy_function, numpy_source
from functrans.ir import Program


def compile_program(program: Program) -> Callable[[Sequence[Any]], list[Any]]:
    function = numpy_function(program)

    def call(args: Sequence[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            return [np.array(result, order="C")[()] for result in function(*args)]

    return call


def describe_program(program: Program) -> str:
    return numpy_source(program)

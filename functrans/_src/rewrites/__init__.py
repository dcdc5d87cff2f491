"""Rewrites from Program to Program. Each is remembered on the Program that it was made from."""

from functrans._src.rewrites.batch import batch_program
from functrans._src.rewrites.inline import inline_calls
from functrans._src.rewrites.jvp import jvp_program, tangent_program
from functrans._src.rewrites.partial_eval import Linearization, linearize_program, partial_eval
from functrans._src.rewrites.simplify import eliminate_dead_code, simplify
from functrans._src.rewrites.transpose import transpose_program

__all__ = [
    "Linearization",
    "batch_program",
    "eliminate_dead_code",
    "inline_calls",
    "jvp_program",
    "linearize_program",
    "partial_eval",
    "simplify",
    "tangent_program",
    "transpose_program",
]

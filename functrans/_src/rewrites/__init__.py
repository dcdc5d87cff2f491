"""Rewrites from Program to Program. Each is remembered on the Program that it was made from."""

from functrans._src.rewrites.batch import batch_program as batch_program
from functrans._src.rewrites.inline import inline_calls as inline_calls
from functrans._src.rewrites.jvp import jvp_program as jvp_program, tangent_program as tangent_program
from functrans._src.rewrites.linearity import degrees as degrees
from functrans._src.rewrites.partial_eval import (
    linearize_program as linearize_program,
    partial_eval as partial_eval,
)
from functrans._src.rewrites.simplify import (
    eliminate_dead_code as eliminate_dead_code,
    restrict as restrict,
    simplify as simplify,
)
from functrans._src.rewrites.transpose import transpose_program as transpose_program

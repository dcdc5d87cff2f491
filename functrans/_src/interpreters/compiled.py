"""Calling a Program through a back end, given by its name. Any transform of such a call is compiled too."""

from functrans._src.backends.table import BACKENDS, Runner
from functrans._src.control import call_primitive
from functrans._src.core import derived, evaluate
from functrans._src.ir import Program
from functrans._src.singular.settle import compile_settling


@derived
def executable(program: Program, backend: str) -> Runner:
    return compile_settling(program, BACKENDS[backend].compile, backend)


compiled_call = call_primitive(
    "compiled_call",
    impl=lambda *operands, program, backend: executable(program, backend)(operands),
    body=lambda program, backend: None,
    expand=lambda *operands, program, backend: evaluate(program, operands),
)

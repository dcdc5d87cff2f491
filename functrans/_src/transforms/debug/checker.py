"""What `debug_nans` does to each operation of the user's, traced or plain."""

import dataclasses
import sys
from collections.abc import Sequence
from types import FrameType

from functrans import tree
from functrans._src import primitives as ops
from functrans._src.array.dispatch import array_function, array_ufunc
from functrans._src.array.handle import TracedArray, is_scalar, read, replace_tracer
from functrans._src.array.nan_checks import DISCARDING, ArrayChecker
from functrans._src.control import custom_call
from functrans._src.core import Interpreter, JointPrimitive, Value, innermost, type_of
from functrans._src.core.interpreter import operation
from functrans._src.ir import Declaration, Params, is_inexact
from functrans._src.transforms.debug.checked import ENTRY, VALUE, Site, checked_call, fault, identity_program
from functrans._src.usercode import is_library
from functrans.errors import FunctransError

# Where NumPy hands a call over to us. The second argument of each is NumPy's function.
_HOOKS = (array_function.__code__, array_ufunc.__code__)


@dataclasses.dataclass(frozen=True)
class Checker(ArrayChecker):
    """Stands in for an interpreter's `process`, and for NumPy's log of floating-point errors."""

    strict: bool

    def __call__(
        self, top: Interpreter, primitive: Declaration, args: Sequence[Value], params: Params
    ) -> Sequence[Value]:
        if top.takes_constants:  # a rule is being staged
            return top.process(primitive, args, params)
        if primitive is custom_call:
            site = self._site(f"`{params['rule'].__name__}`")
            results = top.process(primitive, [_passed_on(x, site, ENTRY) for x in args], params)
            return [_passed_on(y, site, VALUE) for y in results]
        # These only move entries or hold checked operations, and who owns their buffers must stay known.
        is_inert = primitive.view or primitive.hint or primitive.effect or primitive.in_place is not None
        if is_inert or primitive is ops.copy or isinstance(primitive, JointPrimitive):
            return top.process(primitive, args, params)
        program = operation(primitive, [type_of(x) for x in args], params)
        if not any(is_inexact(t.dtype) for t in program.output_types):
            return top.process(primitive, args, params)
        site = self._site(f"`{primitive.name}`")
        phase = ENTRY if DISCARDING.get() else VALUE
        return top.process(checked_call, args, {"program": program, "site": site, "phase": phase})

    def write(self, message: str) -> None:
        """NumPy's report on plain arrays, such as "Warning: invalid value encountered in log"."""
        site = self._site(f"`{message.split(' in ', 1)[-1].strip()}`")
        what = "Overflow" if "overflow" in message else "NaN"
        raise fault(what, site, VALUE, "Its operands are plain arrays. Keep them in its domain.")

    def check_arguments(self, f: object, args: object) -> None:
        try:
            leaves = tree.leaves(args)
        except FunctransError:  # an argument that is only passed through may be any object
            return
        site = self._site(f"an argument of `{getattr(f, '__name__', type(f).__name__)}`")
        for x in leaves:
            if type(x) is TracedArray:
                replace_tracer(x, lambda value: _passed_on(value, site, ENTRY, within=value.interpreter))

    def check_result(self, name: str, result: TracedArray) -> TracedArray:
        return TracedArray(_passed_on(read(result), self._site(f"`{name}`"), VALUE), is_scalar(result))

    def _site(self, operation: str) -> Site:
        frame: FrameType = sys._getframe(1)
        function = ""
        while is_library(frame) and frame.f_back is not None:
            if frame.f_code in _HOOKS:
                function = f"`{frame.f_locals[frame.f_code.co_varnames[1]].__name__}`"
            frame = frame.f_back
        if function not in ("", operation):
            operation = f"{operation}, inside {function},"
        return Site(operation, frame.f_code.co_filename, frame.f_lineno, self.strict)


def _passed_on(value: Value, site: Site, phase: str, within: Interpreter | None = None) -> Value:
    top = innermost([value])
    if top is None or not is_inexact(value.dtype) or within not in (None, top):
        return value
    params = {"program": identity_program(type_of(value)), "site": site, "phase": phase}
    return top.process(checked_call, [value], params)[0]

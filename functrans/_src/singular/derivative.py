"""A derivative as a recipe, from which its Programs are made only if an alarm rings."""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias

from functrans._src import primitives as ops
from functrans._src.control.bodies import pull_back, push, vectorise
from functrans._src.core import Value, derived, evaluate
from functrans._src.ir import ArrayType, Equation, Program, Var
from functrans._src.rewrites import batch_program, simplify
from functrans._src.rewrites.inline import body_of, spliced
from functrans._src.rewrites.masks import Mask, pick, spread
from functrans._src.staging import stage

# For each enclosing vmap from the innermost: which of the inputs and seeds it batches, and its size.
Batches: TypeAlias = tuple[tuple[Mask, int], ...]


@dataclasses.dataclass(frozen=True, repr=False)
class Derivative:
    """That of `function` in its first `origins` inputs: from all its inputs and the given seeds, to those wanted."""

    function: Program
    origins: int
    is_reverse: bool = False
    given: Mask = ()
    wanted: Mask = ()
    batches: Batches = ()

    def __repr__(self) -> str:
        return "reverse" if self.is_reverse else "forward"

    @property
    def is_shared(self) -> Mask:
        """For each leading axis of the results, whether it runs over seeds alone, and so has one point."""
        return tuple([not any(mask[: len(self.function.inputs)]) for mask, _ in reversed(self.batches)])

    def primal(self) -> Program:
        """The function itself, with its origins marked, and without calls."""
        count = len(self.function.inputs)
        batches = tuple([(mask[:count], size) for mask, size in self.batches if any(mask[:count])])
        return _primal(self.function, self.origins, batches)

    def program(self) -> Program:
        """The derivative, in the same form."""
        return _program(self.function, self.origins, self.is_reverse, self.given, self.wanted, self.batches)


def _marked(args: Sequence[Value], origins: int) -> list[Value]:
    return [ops.origin(x, number=i) if i < origins else x for i, x in enumerate(args)]


def _unsettled(equation: Equation) -> Program | None:
    """An inner derivative in full, so that its origins move too."""
    if not isinstance(inner := equation.params.get("derivative"), Derivative):
        return None
    whole, count = inner.program(), len(equation.outputs)
    return stage(lambda *args: evaluate(whole, args[count:]), [atom.type for atom in equation.inputs])


def _opened(equation: Equation) -> Program | None:
    if equation.primitive is ops.alarm or equation.primitive.hint:
        return stage(lambda x: [x] * len(equation.outputs), [equation.inputs[0].type])
    return equation.params.get("program") or body_of(equation) or _unsettled(equation)


@derived
def _primal(function: Program, origins: int, batches: Batches) -> Program:
    args = list(function.inputs)
    inputs = [Var(v.type) for v in args[:origins]]
    marks = [Equation(ops.origin, [x], [args[i]], {"number": i}) for i, x in enumerate(inputs)]
    program = spliced(
        Program(inputs + args[origins:], [*marks, *function.equations], function.outputs), _opened
    )
    for mask, size in batches:
        program = batch_program(program, mask, size)[0]
    return program


@derived
def _program(
    function: Program, origins: int, is_reverse: bool, given: Mask, wanted: Mask, batches: Batches
) -> Program:
    if batches:
        inner = _program(function, origins, is_reverse, given, wanted, batches[:-1])
        mask, size = batches[-1]
        pairs = zip(inner.input_types, mask, strict=True)
        types = [ArrayType((size, *t.shape), t.dtype) if flag else t for t, flag in pairs]
        return stage(lambda *args: vectorise(inner, args, mask, size, [True] * len(inner.outputs)), types)
    whole, count = spliced(function, _unsettled), len(function.inputs)
    ends = whole.input_types[:origins], whole.output_types
    sources, targets = ends[::-1] if is_reverse else ends

    def differentiate(*args: Value) -> list[Value]:
        point, seeds = _marked(args[:count], origins), spread(args[count:], given)
        if is_reverse:
            found = pull_back(whole, point, tuple([i < origins for i in range(count)]), seeds)
        else:
            found = push(whole, point, seeds + [None] * (count - origins))[1]
        return pick(map(ops.instantiate, found, targets), wanted)

    return simplify(spliced(stage(differentiate, whole.input_types + pick(sources, given)), _opened))

"""Building a Program from atoms, without repeated or constant work."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from functrans._src import primitives as ops
from functrans._src.core import ProgramPrimitive
from functrans._src.core.callbacks import calls_back
from functrans._src.ir import (
    ArrayType,
    Atom,
    Declaration,
    Equation,
    Literal,
    Params,
    Program,
    Role,
    Var,
    walk,
)
from functrans._src.primitives.shape import transpose_p

# (builder, the result's type, *operands, **params) -> an equal atom, or None to keep the equation
Rewrite: TypeAlias = Callable[..., Atom | None]

_MAX_FOLDED_SIZE = 4096


class Builder:
    """Collects equations. It folds constants, reuses an equal earlier equation, and applies `rewrites`."""

    def __init__(self, rewrites: Callable[[Declaration], Sequence[Rewrite]]) -> None:
        self.equations: list[Equation] = []
        self._rewrites = rewrites
        self._makers: dict[Atom, Equation] = {}
        self._known: dict[Hashable, Sequence[Atom]] = {}

    def maker(self, atom: Atom, primitive: Declaration) -> Equation | None:
        """The equation that defines `atom`, if it applies `primitive`."""
        equation = self._makers.get(atom)
        return equation if equation is not None and equation.primitive is primitive else None

    def emit(self, primitive: Declaration, *inputs: Atom, **params: Any) -> Atom:
        types = primitive.result_types([a.type for a in inputs], params)
        return self.add(primitive, inputs, params, types)[0]

    def add(
        self, primitive: Declaration, inputs: Sequence[Atom], params: Params, types: Sequence[ArrayType]
    ) -> Sequence[Atom]:
        key = (primitive, *params.items(), *[a.key if isinstance(a, Literal) else a for a in inputs])
        results = self._known.get(key)
        if results is None or calls_back(primitive, params):
            results = self._known[key] = self._define(primitive, inputs, params, types)
        return results

    def inline(self, program: Program, args: Sequence[Atom]) -> list[Atom]:
        def add(equation: Equation, inputs: list[Atom]) -> Sequence[Atom]:
            return self.add(equation.primitive, inputs, equation.params, [v.type for v in equation.outputs])

        return walk(program, args, lambda literal: literal, add)

    def _define(
        self, primitive: Declaration, inputs: Sequence[Atom], params: Params, types: Sequence[ArrayType]
    ) -> Sequence[Atom]:
        if (folded := _fold(primitive, inputs, params, types)) is not None:
            return folded
        for rewrite in self._rewrites(primitive):
            if (atom := rewrite(self, types[0], *inputs, **params)) is not None:
                return [atom]
        outputs = [Var(t) for t in types]
        self.equations.append(Equation(primitive, inputs, outputs, params))
        self._makers.update(dict.fromkeys(outputs, self.equations[-1]))
        return outputs


def _fold(
    primitive: Declaration, inputs: Sequence[Atom], params: Params, types: Sequence[ArrayType]
) -> list[Atom] | None:
    values = [atom.value for atom in inputs if isinstance(atom, Literal)]
    if len(values) < len(inputs) or primitive.role is Role.REPEAT or isinstance(primitive, ProgramPrimitive):
        return None
    if primitive is transpose_p and values[0].size > _MAX_FOLDED_SIZE:  # a second copy would crowd the cache
        return None
    if primitive is ops.callback or (primitive is ops.alarm and values[0].any()):  # it belongs to each call
        return None
    if any(t.size > max(_MAX_FOLDED_SIZE, *[v.size for v in values]) for t in types):
        return None
    try:
        with np.errstate(all="ignore"):
            return list(map(Literal, primitive.compute(values, params)))
    except (ValueError, IndexError, np.linalg.LinAlgError):
        return None  # the error belongs to the call that reaches this equation

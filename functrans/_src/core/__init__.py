"""Primitives, the interpreters that give them meaning, and the staging of Programs."""

from functrans._src.core.caching import BoundedCache, derived, intern
from functrans._src.core.constants import Constants
from functrans._src.core.evaluate import evaluate
from functrans._src.core.guards import concretize, guard
from functrans._src.core.interpreter import (
    Interpreter,
    Tracer,
    Value,
    bind,
    current_staging,
    innermost,
    inside_transform,
    peek,
    suspended,
    type_of,
)
from functrans._src.core.primitive import (
    REGISTRY,
    Linear,
    Primitive,
    ProgramPrimitive,
    Tangent,
    no_derivative,
)
from functrans._src.core.staging import Staging, stage

__all__ = [
    "REGISTRY",
    "BoundedCache",
    "Constants",
    "Interpreter",
    "Linear",
    "Primitive",
    "ProgramPrimitive",
    "Staging",
    "Tangent",
    "Tracer",
    "Value",
    "bind",
    "concretize",
    "current_staging",
    "derived",
    "evaluate",
    "guard",
    "innermost",
    "inside_transform",
    "intern",
    "no_derivative",
    "peek",
    "stage",
    "suspended",
    "type_of",
]

"""Primitives, the interpreters that give them meaning, and the staging of Programs."""

from functrans.core.caching import BoundedCache, derived, intern
from functrans.core.constants import Constants
from functrans.core.evaluate import evaluate
from functrans.core.guards import concretize, guard
from functrans.core.interpreter import (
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
from functrans.core.primitive import (
    REGISTRY,
    Linear,
    Primitive,
    ProgramPrimitive,
    Tangent,
    no_derivative,
)
from functrans.core.staging import Staging, stage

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

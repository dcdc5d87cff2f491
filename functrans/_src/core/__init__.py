"""Primitives, and the interpreters that give them meaning."""

from functrans._src.core.caching import BoundedCache as BoundedCache, derived as derived, intern as intern
from functrans._src.core.constants import Constants as Constants
from functrans._src.core.evaluate import evaluate as evaluate
from functrans._src.core.guards import concretize as concretize, guard as guard
from functrans._src.core.interpreter import (
    Interpreter as Interpreter,
    Tangent as Tangent,
    Tracer as Tracer,
    Value as Value,
    bind as bind,
    bind_all as bind_all,
    current_staging as current_staging,
    innermost as innermost,
    inside_transform as inside_transform,
    peek as peek,
    suspended as suspended,
    type_of as type_of,
)
from functrans._src.core.primitive import (
    JointPrimitive as JointPrimitive,
    Linear as Linear,
    MultiPrimitive as MultiPrimitive,
    Primitive as Primitive,
    ProgramPrimitive as ProgramPrimitive,
    known as known,
    no_derivative as no_derivative,
)

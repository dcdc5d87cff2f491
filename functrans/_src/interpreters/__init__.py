"""The transforms, on flat lists of immutable values."""

from functrans._src.interpreters.batching import Batching
from functrans._src.interpreters.compiled import BACKENDS, compiled_call, explain, resolve_backend
from functrans._src.interpreters.execute import overwrite, owned, run
from functrans._src.interpreters.forward import Forward
from functrans._src.interpreters.tape import Tape

__all__ = [
    "BACKENDS",
    "Batching",
    "Forward",
    "Tape",
    "compiled_call",
    "explain",
    "overwrite",
    "owned",
    "resolve_backend",
    "run",
]

"""The transforms, on flat lists of immutable values."""

from functrans.transforms.batching import Batching
from functrans.transforms.compiled import BACKENDS, compiled_call, explain, resolve_backend
from functrans.transforms.execute import overwrite, owned, run
from functrans.transforms.forward import Forward
from functrans.transforms.tape import Tape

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

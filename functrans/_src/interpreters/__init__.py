"""The transforms, on flat lists of immutable values."""

from functrans._src.interpreters.batching import Batching as Batching
from functrans._src.interpreters.compiled import compiled_call as compiled_call
from functrans._src.interpreters.execute import overwrite as overwrite, run as run
from functrans._src.interpreters.forward import Forward as Forward
from functrans._src.interpreters.tape import Tape as Tape

"""Making a call like the last one, by straight-line code that was written for its arguments."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from functrans._src.core.device import is_on_device
from functrans._src.core.interpreter import CHECKER, running
from functrans._src.ir import Concrete
from functrans._src.tree.kinds import KINDS
from functrans._src.usercode import define
from functrans.errors import GuardError

# From a call's arguments to its result, or to MISSED.
Shortcut: TypeAlias = Callable[[Sequence[Any]], Any]

MISSED = object()
_SOURCE = """
def call(args):
    {tests}
    if running() is None is checker() and unchanged():
        try:
            return build(run([{values}]))
        except FAILURES:
            pass
    return MISSED
"""


# The function itself may catch these, and Python's own integers do not overflow.
RERUN = IndexError, np.linalg.LinAlgError, OverflowError


def shortcut_for(
    args: tuple[Any, ...],
    unchanged: Callable[[], bool],
    run: Callable[[Sequence[Concrete]], Sequence[Concrete]],
    build: Callable[[Sequence[Any]], Any],
) -> Shortcut | None:
    """For calls outside any transform whose arguments have the signature of these, if they are plain data."""
    namespace: dict[str, Any] = {"unchanged": unchanged, "run": run, "build": build, "float64": np.float64}
    namespace |= {"running": running, "checker": CHECKER.get, "MISSED": MISSED}
    namespace["FAILURES"] = GuardError, *RERUN
    lines: list[str] = []
    values: list[str] = []

    def constant(value: object) -> str:
        namespace[name := f"c{len(namespace)}"] = value
        return name

    pending: list[tuple[str, Any]] = [("args", args)]
    while pending:
        source, item = pending.pop()
        name, cls = f"a{len(lines)}", type(item)
        test = f"type({name}) is {constant(cls)}"
        if (
            (cls is np.ndarray or is_on_device(item))
            and item.dtype.isbuiltin == 1
            and item.dtype.kind in "biufc"
        ):
            test += f" and {name}.shape == {item.shape} and {name}.dtype is {constant(item.dtype)}"
            test += f" and {name}.flags.c_contiguous is {item.flags.c_contiguous}" if item.ndim else ""
            values.append(name if item.ndim else f"{name}[()]")
        elif cls is float or (isinstance(item, np.inexact) and cls is item.dtype.type):
            values.append(f"float64({name})" if cls is float else name)
        elif cls in (list, tuple):
            test += f" and len({name}) == {len(item)}"
            pending += [(f"{name}[{i}]", child) for i, child in enumerate(item)][::-1]
        elif cls is dict and all(type(key) is str for key in item) and (kind := KINDS[dict]):
            test += f" and tuple({name}) == {constant(tuple(item))}"
            pending += [(f"{name}[{constant(key)}]", item[key]) for key in kind.split(item)[1]][::-1]
        elif item is not None:
            return None
        lines += [f"{name} = {source}", f"if not ({test}): return MISSED"]
    return define("call", _SOURCE.format(tests="\n    ".join(lines), values=", ".join(values)), namespace)

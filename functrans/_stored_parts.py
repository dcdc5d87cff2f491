"""What stands in for the parts of version 1 pickles whose form has changed. `_stored` says where each goes."""

import functools
from collections.abc import Callable
from typing import Any

from functrans.curvature._batch_job import BatchJob
from functrans.curvature._compiled import CompiledSource
from functrans.curvature._fields import NAMES
from functrans.curvature._layout import TreeLayout


def transformed(
    f: object, transform: Callable[..., object], args: tuple[object, ...], options: dict[str, object]
) -> object:
    return transform(f, *args, **options)


def field() -> None:
    """Only the user's functions that were bound to it are used."""


def batch_job(bound: functools.partial[None], layout: TreeLayout, name: str) -> BatchJob:
    kind = next(kind for kind, own in NAMES.items() if own == name)
    return BatchJob(kind, bound.args[0].args if kind == "empirical_fisher" else bound.args, layout)


class OldSource:
    """It becomes a CompiledSource."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, data, executor = state["_runner"].parts() if "_runner" in state else (None, None, None)
        source = CompiledSource(state["_kernel"], state["_point"].params, data, executor, state["_room"])
        self.__class__, self.__dict__ = CompiledSource, vars(source)  # type: ignore[assignment]

"""An operator's source as plain data, which is what its pickle holds. Compiled code is made again on first use."""

from typing import Any

from functrans.curvature._batch_job import BatchJob
from functrans.curvature._compiled import CompiledSource
from functrans.curvature._layout import TreeLayout
from functrans.curvature._sources import Combination, Matvec, PrincipalBlock, Source
from functrans.data._dataset import Dataset


def stored(source: Source) -> tuple[Any, ...]:
    if isinstance(source, Matvec):
        return "matvec", source.matvec
    if isinstance(source, PrincipalBlock):
        return "block", stored(source.whole), source.size, source.dtype, source.positions
    if isinstance(source, Combination):
        return "sum", [(weight, stored(part)) for weight, part in source.terms]
    assert isinstance(source, CompiledSource)
    job, data = source.job, source.data.stored() if isinstance(source.data, Dataset) else source.data
    return (
        job.kind,
        job.functions,
        job.layout.stored(),
        source.point.params,
        data,
        source.executor,
        source.room,
    )


def restored(kind: str, *parts: Any) -> Source:
    if kind == "matvec":
        return Matvec(*parts)
    if kind == "block":
        return PrincipalBlock(restored(*parts[0]), *parts[1:])
    if kind == "sum":
        return Combination([(weight, restored(*part)) for weight, part in parts[0]])
    functions, layout, params, data, executor, room = parts
    data = Dataset.restored(*data) if isinstance(data, tuple) else data
    return CompiledSource(BatchJob(kind, functions, TreeLayout(*layout)), params, data, executor, room)

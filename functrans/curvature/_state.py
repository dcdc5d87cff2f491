"""An operator's source as plain data, which is what its pickle holds. Compiled code is made again on first use."""

from typing import Any

from functrans._src.core.device import on_host
from functrans.curvature._batch_job import BatchJob
from functrans.curvature._compiled import CompiledSource
from functrans.curvature._kronecker import Block, Kronecker
from functrans.curvature._layout import TreeLayout
from functrans.curvature._sources import Combination, Matvec, PrincipalBlock, Source
from functrans.curvature._tangent_kernel import TangentKernel
from functrans.data._dataset import Dataset


def stored(source: Source) -> tuple[Any, ...]:
    if isinstance(source, Matvec):
        return "matvec", source.matvec, source.backend
    if isinstance(source, PrincipalBlock):
        return "block", stored(source.whole), source.size, source.dtype, source.positions
    if isinstance(source, Combination):
        return "sum", [(weight, stored(part)) for weight, part in source.terms]
    if isinstance(source, Kronecker):
        return (
            "kfac",
            [(*block,) for block in source.blocks],
            source.functions,
            source.layout.stored(),
            source.kept,
            source.data,
            source.backend,
        )
    if isinstance(source, TangentKernel):
        return "ntk", source.model, source.layout.stored(), source.params, source.inputs, source.backend
    assert isinstance(source, CompiledSource)
    job, data = source.job, source.data.stored() if isinstance(source.data, Dataset) else source.data
    return (
        job.kind,
        job.functions,
        job.layout.stored(),
        on_host(source.point.params),
        data,
        source.executor,
        source.room,
        job.varied,
        source.cache_bytes,
        source.backend,
    )


def restored(kind: str, *parts: Any) -> Source:
    if kind == "matvec":
        return Matvec(*parts)
    if kind == "block":
        return PrincipalBlock(restored(*parts[0]), *parts[1:])
    if kind == "sum":
        return Combination([(weight, restored(*part)) for weight, part in parts[0]])
    if kind == "kfac":
        return Kronecker([Block(*block) for block in parts[0]], parts[1], TreeLayout(*parts[2]), *parts[3:])
    if kind == "ntk":
        return TangentKernel(parts[0], TreeLayout(*parts[1]), *parts[2:])
    functions, layout, params, data, executor, room, varied, cache_bytes, *backend = parts
    data = Dataset.restored(*data) if isinstance(data, tuple) else data
    job = BatchJob(kind, functions, TreeLayout(*layout), varied, cache_bytes is None, *backend)
    source = CompiledSource(job, params, data, executor, room)
    source.cache_bytes = cache_bytes
    return source

"""Choosing the tables for `grad(f, sparse_rows=...)`, and putting their gradients together."""

from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.array.handle import Array, is_weak
from functrans._src.array.row_sparse import merged
from functrans._src.core import Tangent
from functrans._src.interpreters.tables import Reads
from functrans._src.ir import INDEX
from functrans._src.rewrites.masks import Mask
from functrans._src.transforms.boundary.arguments import Chosen
from functrans._src.transforms.boundary.values import result
from functrans._src.transforms.derivatives.recording import derivative_results
from functrans._src.tree.selectors import Selector, select


def tables_among(chosen: Chosen, selector: Selector) -> Mask:
    flags = select(selector, chosen.like_arguments(chosen.leaves))
    return tuple([bool(flag.any()) and x.ndim > 0 for flag, x in zip(flags, chosen.values, strict=True)])


def with_sparse_rows(
    cotangents: Sequence[Tangent], reads: Sequence[Reads | None], chosen: Chosen, *, keeps_none: bool
) -> list[Array]:
    """The gradient of each leaf. The cotangents of the leaves that are no tables come first."""
    leaves: list[Array] = []
    others = iter(cotangents)
    for leaf, x, read in zip(chosen.leaves, chosen.values, reads, strict=True):
        whole = next(others) if read is None else read.whole and cotangents[read.whole[1]]
        rows: list[Array] = [np.zeros(0, INDEX)]
        parts: list[Array] = [np.zeros((0, *x.shape[1:]), x.dtype)]
        for indices, number in read.rows if read else ():
            if (part := cotangents[number]) is not None:
                rows.append(result(ops.reshape(indices, (indices.size,)), traceable=False))
                parts.append(result(ops.reshape(part, (indices.size, *x.shape[1:])), traceable=False))
        if keeps_none and whole is None and len(rows) == 1:
            leaves.append(None)
        elif read is not None and whole is None:
            leaves.append(merged(rows, parts, x.shape))
        else:
            (dense,) = derivative_results([whole], [x], (), chosen.traceable, [is_weak(leaf)])
            leaves.append(merged(rows, parts, x.shape) + dense if len(rows) > 1 else dense)
    return leaves

"""Turning a plan's steps into tasks: code to compile with its arguments, or a call through Python."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from functrans.backends.native.emit import MatMul
from functrans.backends.native.fusion import Call, Step
from functrans.backends.native.kernel import Affine, Code, Graph, Kernel, Node, Store, detach
from functrans.backends.native.lowering import Kind
from functrans.backends.native.placement import Strided
from functrans.backends.native.scheduling import schedule
from functrans.ir import BOOL, Atom, Shape


class Task(NamedTuple):
    code: Code | MatMul | None
    arguments: Sequence[tuple[Atom, int]] = ()  # a buffer, and the entry that the parameter points at
    checks: Sequence[Any] = ()  # the equation behind each check
    call: Call | None = None  # made through Python if there is no code, or if the code fails
    # In a loop or branch: how many tasks ahead to go on, and how many after a failure.
    jumps: tuple[int, int | None] = (1, None)
    holds: Sequence[Atom] = ()  # buffers that must still be alive here

    @property
    def work(self) -> int:
        """About how many instructions it takes."""
        return 20 + (
            math.prod(self.code.sizes) // 8
            if isinstance(self.code, MatMul)
            else math.prod(self.code.domain)
            if self.code
            else 0
        )

    @property
    def chunks(self) -> int:
        return self.code.schedule.chunks if isinstance(self.code, Code) else 1

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.code, Code) and not self.code.domain

    @property
    def buffers(self) -> list[Atom]:
        called = [] if self.call is None else [*self.call.reads, *self.call.writes]
        return [*[buffer for buffer, _ in self.arguments], *called, *self.holds]


def kernel_tasks(kernel: Kernel, vector_bytes: int) -> list[Task]:
    return [Task(*detach(part, loops), part.checks) for part, loops in schedule(kernel, vector_bytes)]


def _matrix_strides(view: Strided, shape: Shape) -> Shape:
    """Along an axis of length 1 any stride is right, but NumPy calls BLAS only with a plausible one."""
    (rows, columns), (row_stride, column_stride) = shape[-2:], view.strides[-2:]
    if rows == 1:
        return (columns if column_stride == 1 else 1), column_stride
    return (row_stride, 1) if columns == 1 else (row_stride, column_stride)


def _matmul_tasks(call: Call, vector_bytes: int) -> list[Task]:
    ((_, (a, b), (product,), params),) = call.equations
    views = [
        (call.operands[a], a.type.shape),
        (call.operands[b], b.type.shape),
        (Strided.whole(product), product.type.shape),
    ]
    strides = [view.strides[0] for view, _ in views] + [
        by for view, shape in views for by in _matrix_strides(view, shape)
    ]
    dtype = product.type.dtype
    code = MatMul(dtype, (*a.type.shape, b.type.shape[-1]), tuple(by * dtype.itemsize for by in strides))
    tasks = [Task(code, [(view.base, view.offset) for view, _ in views])]
    if params["strong"]:  # a strong zero can only matter where BLAS gave NaN; NumPy then redoes the product
        graph = Graph((math.prod(product.type.shape),))
        entry = graph.add(Node("load", dtype, (), product, Affine.of(0)))
        search = Kernel(
            graph, [Store(None, Affine(), graph.apply("not_equal", entry, entry, dtype=BOOL), "bitwise_or")]
        )
        tasks += [task._replace(call=call) for task in kernel_tasks(search, vector_bytes)]
    return tasks


def tasks_of(step: Step, vector_bytes: int) -> list[Task]:
    if isinstance(step, Kernel):
        return kernel_tasks(step, vector_bytes)
    return _matmul_tasks(step, vector_bytes) if step.kind is Kind.MATMUL else [Task(None, call=step)]

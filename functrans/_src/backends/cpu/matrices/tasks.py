"""The tasks for products, solves and factorisations.

A library knows nothing of strong zeros, and marks a failure with NaN or inf. So a result is searched for
those, and only if there is one does NumPy redo the operation, and raise where it should.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu.matrices.forms import WORKING, loop_for, shares_lu
from functrans._src.backends.cpu.matrices.products import TiledProduct, choose_tile, is_tiled
from functrans._src.backends.cpu.matrices.routines import FortranCall, LoopCall
from functrans._src.backends.cpu.tasks import Task, kernel_tasks
from functrans._src.backends.fuser.fusion import ExternalCall
from functrans._src.backends.fuser.kernel import (
    Affine,
    Graph,
    Kernel,
    Node,
    Op,
    Store,
    copy_kernel,
    domain_of,
    flat_index,
)
from functrans._src.backends.fuser.placement import Strided
from functrans._src.ir import BOOL, ArrayType, Atom, Literal, Shape, Var
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.linalg.determinant import slogdet
from functrans._src.primitives.linalg.lapack import lapack


def _blas_strides(view: Strided, shape: Shape) -> Shape:
    """Along an axis of length 1 any stride is right, but NumPy calls BLAS only with a plausible one."""
    (rows, columns), (row_stride, column_stride) = shape[-2:], view.strides[-2:]
    if rows == 1:
        return (columns if column_stride == 1 else 1), column_stride
    return (row_stride, 1) if columns == 1 else (row_stride, column_stride)


class MatrixTasks:
    """For the steps of one Program, which share the LU factors of each matrix."""

    def __init__(self, vector_bytes: int) -> None:
        self._vector_bytes = vector_bytes
        self._factors: dict[Hashable, tuple[Var, Var]] = {}

    def tasks(self, call: ExternalCall) -> list[Task]:
        ((primitive, inputs, outputs, _),) = call.equations
        stack, size, _ = inputs[0].type.shape
        if primitive is contract_p:
            return self._product(call)
        if shares_lu(call.equations[0]):
            return self._by_lu(call)
        sizes = (stack, size, *[x.type.shape[2] for x in inputs[1:]])
        task = self._loop_call(call, sizes, stack * size * size * sizes[-1])
        return [task] if primitive is slogdet else [task, *self._search(call, outputs[0], "nan")]

    def _loop_call(self, call: ExternalCall, sizes: Shape, work: int) -> Task:
        (equation,) = call.equations
        atoms = [*equation.inputs, *equation.outputs]
        views = [call.operands[x] for x in equation.inputs] + [Strided.whole(y) for y in equation.outputs]
        strides = [view.strides[0] for view in views]
        for atom, view in zip(atoms, views, strict=True):
            strides += _blas_strides(view, atom.type.shape) if atom.type.ndim > 1 else ()
        ufunc, dtypes = loop_for(equation), tuple([atom.type.dtype for atom in atoms])
        assert ufunc is not None
        code = LoopCall(ufunc, dtypes, sizes, tuple([by * dtypes[0].itemsize for by in strides]), work)
        return Task(code, [(view.base, view.offset) for view in views])

    def _product(self, call: ExternalCall) -> list[Task]:
        ((_, (a, b), (result,), params),) = call.equations
        _, rows, _, columns = sizes = (*a.type.shape, b.type.shape[2])
        if not is_tiled(b.type):
            task = self._loop_call(call, sizes, math.prod(sizes) // 8)
            return [task, *(self._search(call, result, "nan") if params["strong"] else ())]
        left, right = call.operands[a], call.operands[b]
        assert right.strides[2] == 1
        tile = choose_tile(rows, columns, a.type.dtype, self._vector_bytes)
        code = TiledProduct(a.type.dtype, sizes, left.strides, right.strides, tile, params["strong"])
        arguments = [(left.base, left.offset), (right.base, right.offset), (result, 0)]
        return [Task(code, arguments, call=call if params["strong"] else None)]

    def _search(self, call: ExternalCall, result: Var, wanted: str) -> list[Task]:
        domain, (index,) = domain_of((result.type.size,))
        graph = Graph(domain)
        entry = graph.load(result, index)
        entry = graph.apply(ops.subtract, entry, entry) if wanted == "inf" else entry
        return self._failing(call, graph, graph.apply(ops.not_equal, entry, entry, dtype=BOOL))

    def _failing(self, call: ExternalCall, graph: Graph, condition: int) -> list[Task]:
        """Tasks that leave the call to NumPy if the condition holds anywhere."""
        kernel = Kernel(graph, [Store.check(condition)])
        return [task._replace(call=call) for task in kernel_tasks(kernel, self._vector_bytes)]

    def _copy(self, shape: Shape, source: Strided, target: Strided) -> list[Task]:
        """A matrix from one layout and dtype to another. The strides are those of a stack of one."""
        domain, index = domain_of(shape)
        old, new = ((v.base, flat_index(index, v.strides[1:], v.offset)) for v in (source, target))
        return kernel_tasks(copy_kernel(domain, old, new), self._vector_bytes)

    def _factorise(self, view: Strided, a: ArrayType) -> tuple[list[Task], Var, Var, bool]:
        """The tasks that are still needed, the factors, the pivots, and whether they are of the transpose."""
        library, n = lapack(), a.shape[1]
        assert library is not None
        own, mirrored = ((view.base, view.offset, n, view.strides[1:][::way]) for way in (1, -1))
        for key in (own, mirrored):
            if key in self._factors:
                return [], *self._factors[key], key != own
        factors, pivots = Var(ArrayType((n, n), WORKING)), Var(ArrayType((n,), library.integer))
        self._factors[own] = factors, pivots
        tasks = self._copy((n, n), view, Strided(factors, 0, (0, 1, n)))
        return [*tasks, _routine("dgetrf", n, [factors, pivots], n, n, None, n, None)], factors, pivots, False

    def _by_lu(self, call: ExternalCall) -> list[Task]:
        ((primitive, (a, *rest), results, _),) = call.equations
        tasks, factors, pivots, is_mirrored = self._factorise(call.operands[a], a.type)
        graph, (n, _) = Graph(pivots.type.shape), factors.type.shape
        diagonal = graph.load(factors, Affine(0, ((0, n + 1),)))
        if primitive is slogdet:
            kernel = _slogdet_kernel(graph, diagonal, pivots, results)
            return tasks + kernel_tasks(kernel, self._vector_bytes) + self._search(call, results[1], "inf")

        shape, result = results[0].type.shape[1:], Strided.whole(results[0])
        work = Strided(Var(ArrayType(shape[::-1], WORKING)), 0, (0, 1, n))
        if rest:
            tasks += self._copy(shape, call.operands[rest[0]], work)
        else:  # read by columns, the inverse of the transpose is the result itself
            inverse = results[0] if a.type.dtype == WORKING else Var(ArrayType((1, n, n), WORKING))
            work, is_mirrored = Strided.whole(inverse), not is_mirrored
            tasks += self._identity(inverse)
        buffers = [factors, pivots, work.base]
        tasks.append(_routine("dgetrs", n, buffers, "NT"[is_mirrored], *shape, None, n, None, None, n))
        tasks += [] if work == result else self._copy(shape, work, result)
        # BLAS may skip a division where the right-hand side is 0, so look for a pivot of 0 too.
        is_zero = graph.apply(ops.equal, diagonal, graph.constant(0, WORKING), dtype=BOOL)
        return tasks + self._failing(call, graph, is_zero) + self._search(call, results[0], "inf")

    def _identity(self, matrix: Var) -> list[Task]:
        (_, n, _), dtype = matrix.type
        graph = Graph((n, n))
        is_diagonal = graph.add(Node(Op.INSIDE, BOOL, (), 1, Affine(0, ((0, -1), (1, 1)))))
        entry = graph.apply(ops.select, is_diagonal, graph.constant(1, dtype), graph.constant(0, dtype))
        store = Store(matrix, Affine(0, ((0, n), (1, 1))), entry)
        return kernel_tasks(Kernel(graph, [store]), self._vector_bytes)


def _routine(name: str, n: int, buffers: Sequence[Atom], *arguments: int | str | None) -> Task:
    library = lapack()
    assert library is not None
    code = FortranCall(library.addresses[name], 8 * library.integer.itemsize, (*arguments, 0), n**3 // 8)
    return Task(code, [(buffer, 0) for buffer in buffers])


def _slogdet_kernel(graph: Graph, diagonal: int, pivots: Var, results: Sequence[Var]) -> Kernel:
    """Each negative pivot and each exchange of rows flips the sign."""
    dtype, integer = results[0].type.dtype, pivots.type.dtype
    own_rows = Literal(np.arange(1, pivots.type.size + 1, dtype=integer))
    rows = [graph.load(buffer, Affine.of(0)) for buffer in (pivots, own_rows)]
    is_negative = graph.apply(ops.less, diagonal, graph.constant(0, WORKING), dtype=BOOL)
    flips = graph.apply(ops.bitwise_xor, graph.apply(ops.not_equal, *rows, dtype=BOOL), is_negative)
    sign = graph.apply(ops.select, flips, graph.constant(-1, dtype), graph.constant(1, dtype))
    size = graph.add(Node(Op.CALL, WORKING, (graph.apply(ops.absolute, diagonal),), ops.log))
    size = graph.apply(ops.convert_p, size, dtype=dtype)
    stores = [Store(results[0], Affine(), sign, ops.multiply), Store(results[1], Affine(), size, ops.add)]
    return Kernel(graph, stores)

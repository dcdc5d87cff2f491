"""The tasks for products, solves and factorisations.

A library knows nothing of strong zeros, and marks a failure with NaN or inf. So a result is searched for
those, and only if there is one does NumPy redo the operation, and raise where it should.
"""

import math
from collections.abc import Hashable, Sequence

from functrans.backends.native.fusion import Call
from functrans.backends.native.kernel import Affine, Graph, Kernel, Node, Store, flat_index
from functrans.backends.native.lapack import lapack
from functrans.backends.native.matrix_forms import band_rows, loop_for
from functrans.backends.native.placement import Strided
from functrans.backends.native.routines import BandedProduct, FortranCall, LoopCall
from functrans.backends.native.tasks import Task, kernel_tasks
from functrans.ir import BOOL, ArrayType, Atom, Shape, Var

_CHUNK_PRODUCTS = 200_000  # multiplications that are worth handing to another thread
_MIN_SHARED_LU = 24  # below this size, a factorisation costs less than the copies around it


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

    def tasks(self, call: Call) -> list[Task]:
        ((primitive, inputs, outputs, params),) = call.equations
        stack, size, _ = inputs[0].type.shape
        if primitive.name == "contract":
            return [self._product(call), *(self._search(call, outputs[0], "nan") if params["strong"] else ())]
        has_lu = primitive.name in ("solve", "inverse") and params.get("structure", "general") == "general"
        if has_lu and stack == 1 and size >= _MIN_SHARED_LU and lapack():
            return self._by_lu(call) + self._search(call, outputs[0], "inf")
        sizes = (stack, size, *[x.type.shape[2] for x in inputs[1:]])
        task = self._loop_call(call, sizes, stack * size * size * sizes[-1])
        return [task] if primitive.name == "slogdet" else [task, *self._search(call, outputs[0], "nan")]

    def _loop_call(self, call: Call, sizes: Shape, work: int) -> Task:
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

    def _product(self, call: Call) -> Task:
        """A middling product is cut into bands for our own threads, which are awake, where BLAS's are not."""
        a, b = call.equations[0].inputs
        stack, *sizes = (*a.type.shape, b.type.shape[2])
        products = stack * math.prod(sizes)
        task = self._loop_call(call, (stack, *sizes), products // 8)
        rows = band_rows(*sizes)
        chunks = min(32, products // _CHUNK_PRODUCTS, stack * -(-sizes[0] // rows)) if rows else 1
        assert isinstance(task.code, LoopCall)
        return task._replace(code=BandedProduct(task.code, rows, chunks)) if chunks > 1 else task

    def _search(self, call: Call, result: Var, wanted: str) -> list[Task]:
        graph, dtype = Graph((result.type.size,) if result.type.size > 1 else ()), result.type.dtype
        entry = graph.add(Node("load", dtype, (), result, Affine.of(0) if graph.domain else Affine()))
        entry = graph.apply("subtract", entry, entry) if wanted == "inf" else entry
        found = Store(None, Affine(), graph.apply("not_equal", entry, entry, dtype=BOOL), "bitwise_or")
        return [task._replace(call=call) for task in kernel_tasks(Kernel(graph, [found]), self._vector_bytes)]

    def _copy(self, shape: Shape, source: Strided, target: Strided) -> list[Task]:
        """A matrix from one layout to another. The strides are those of a stack of one."""
        graph, axes = Graph(tuple(size for size in shape if size > 1)), iter(range(2))
        index = [Affine.of(next(axes)) if size > 1 else Affine() for size in shape]
        ends = [(view.base, flat_index(index, view.strides[1:], view.offset)) for view in (source, target)]
        return kernel_tasks(
            Kernel(graph, [Store(*ends[1], graph.add(Node("load", source.base.type.dtype, (), *ends[0])))]),
            self._vector_bytes,
        )

    def _by_lu(self, call: Call) -> list[Task]:
        ((_, (a, *rest), (result,), _),) = call.equations
        library, view, n, dtype = lapack(), call.operands[a], a.type.shape[1], a.type.dtype
        assert library is not None

        def routine(name: str, buffers: Sequence[Atom], *arguments: int | str | None) -> Task:
            address = library.addresses[("d" if dtype.itemsize == 8 else "s") + name]
            code = FortranCall(address, 8 * library.integer.itemsize, (*arguments, 0), n**3 // 8)
            return Task(code, [(buffer, 0) for buffer in buffers])

        def by_columns(columns: int) -> Strided:
            return Strided(Var(ArrayType((columns, n), dtype)), 0, (0, 1, n))

        own, mirrored = ((view.base, view.offset, n, view.strides[1:][::way]) for way in (1, -1))
        tasks, is_mirrored = [], own not in self._factors and mirrored in self._factors
        if own not in self._factors and not is_mirrored:
            fresh = by_columns(n)
            assert isinstance(fresh.base, Var)
            self._factors[own] = fresh.base, Var(ArrayType((n,), library.integer))
            tasks += [
                *self._copy((n, n), view, fresh),
                routine("getrf", self._factors[own], n, n, None, n, None),
            ]
        factors, pivots = self._factors[mirrored if is_mirrored else own]

        shape = result.type.shape[1:]
        work = by_columns(shape[1])
        tasks += self._copy(
            shape, call.operands[rest[0]] if rest else Strided(factors, 0, work.strides), work
        )
        if rest:
            tasks.append(
                routine(
                    "getrs", [factors, pivots, work.base], "NT"[is_mirrored], *shape, None, n, None, None, n
                )
            )
        else:
            scratch = Var(ArrayType((64 * n,), dtype))
            tasks.append(
                routine("getri", [work.base, pivots, scratch], n, None, n, None, None, scratch.type.size)
            )
            work = work._replace(strides=(0, n, 1)) if is_mirrored else work
        # A singular matrix leaves no trace in what getri gives, so look for a pivot of 0.
        graph = Graph((n,))
        pivot = graph.add(Node("load", dtype, (), factors, Affine(0, ((0, n + 1),))))
        singular = Store(
            None, Affine(), graph.apply("equal", pivot, graph.constant(0, dtype), dtype=BOOL), "bitwise_or"
        )
        check = [
            task._replace(call=call) for task in kernel_tasks(Kernel(graph, [singular]), self._vector_bytes)
        ]
        return tasks + self._copy(shape, work, Strided.whole(result)) + check

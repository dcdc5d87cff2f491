"""The tasks for products, solves and factorisations.

A library knows nothing of strong zeros, and marks a failure with NaN or inf. So a result is searched for
those, and only if there is one does NumPy redo the operation, and raise where it should.
"""

import math
from collections.abc import Sequence

from functrans._src.backends.cpu.matrices.forms import loop_for, shares_lu
from functrans._src.backends.cpu.matrices.products import TiledProduct, choose_tile, is_tiled
from functrans._src.backends.cpu.matrices.routines import FortranCall, LoopCall
from functrans._src.backends.cpu.tasks import Task, kernel_tasks
from functrans._src.backends.fuser.fusion import ExternalCall
from functrans._src.backends.fuser.kernel import (
    Kernel,
)
from functrans._src.backends.fuser.lu import Factorise, KnownFactors, LuStep, Substitute, lu_steps, search
from functrans._src.backends.fuser.placement import Strided
from functrans._src.ir import Atom, Shape
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.linalg.determinant import slogdet
from functrans._src.primitives.linalg.lapack import lapack


def _blas_strides(view: Strided, shape: Shape) -> Shape:
    """Along an axis of length 1 any stride is right, but NumPy calls BLAS only with a plausible one."""
    (rows, columns), (row_stride, column_stride) = shape[-2:], view.strides[-2:]
    if rows == 1:
        return (columns if column_stride == 1 else 1), column_stride
    return (row_stride, 1) if columns == 1 else (row_stride, column_stride)


def matrix_tasks(call: ExternalCall, known: KnownFactors, vector_bytes: int) -> list[Task]:
    tasks = []
    for step in _steps(call, known, vector_bytes):
        if isinstance(step, Kernel):
            tasks += [t._replace(call=call) if t.checks else t for t in kernel_tasks(step, vector_bytes)]
        else:
            tasks.append(step if isinstance(step, Task) else _lapack_call(step))
    return tasks


def _steps(call: ExternalCall, known: KnownFactors, vector_bytes: int) -> Sequence[Task | LuStep]:
    ((primitive, inputs, outputs, _),) = call.equations
    stack, size, _ = inputs[0].type.shape
    if primitive is contract_p:
        return _product(call, vector_bytes)
    if shares_lu(call.equations[0]) and (library := lapack()):
        return lu_steps(call, library.integer, known)
    sizes = (stack, size, *[x.type.shape[2] for x in inputs[1:]])
    task = _loop_call(call, sizes, stack * size * size * sizes[-1])
    return [task] if primitive is slogdet else [task, search(call, outputs[0], or_infinity=False)]


def _loop_call(call: ExternalCall, sizes: Shape, work: int) -> Task:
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


def _product(call: ExternalCall, vector_bytes: int) -> list[Task | Kernel]:
    ((_, (a, b), (result,), params),) = call.equations
    _, rows, _, columns = sizes = (*a.type.shape, b.type.shape[2])
    if not is_tiled(b.type):
        task = _loop_call(call, sizes, math.prod(sizes) // 8)
        return [task, search(call, result, or_infinity=False)] if params["strong"] else [task]
    left, right = call.operands[a], call.operands[b]
    assert right.strides[2] == 1
    tile = choose_tile(rows, columns, a.type.dtype, vector_bytes)
    code = TiledProduct(a.type.dtype, sizes, left.strides, right.strides, tile, params["strong"])
    arguments = [(left.base, left.offset), (right.base, right.offset), (result, 0)]
    return [Task(code, arguments, call=call if params["strong"] else None)]


def _lapack_call(step: Factorise | Substitute) -> Task:
    library, n = lapack(), step.pivots.type.size
    assert library is not None
    buffers: list[Atom] = [step.factors, step.pivots]
    arguments: tuple[int | str | None, ...]
    if isinstance(step, Factorise):
        name, arguments = "dgetrf", (n, n, None, n, None, 0)
    else:
        name, arguments = "dgetrs", ("NT"[step.is_transposed], n, step.width, None, n, None, None, n, 0)
        buffers.append(step.columns)
    code = FortranCall(library.addresses[name], 8 * library.integer.itemsize, arguments, n**3 // 8)
    return Task(code, [(buffer, 0) for buffer in buffers])

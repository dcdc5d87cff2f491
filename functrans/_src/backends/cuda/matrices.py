"""The tasks for products, solves and factorisations. Both libraries read a C-order matrix as its transpose."""

import math
from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cuda.emit import Source
from functrans._src.backends.cuda.libraries import (
    LOWER,
    ONE,
    PLAIN,
    RIGHT,
    TRANSPOSED,
    UPPER,
    ZERO,
    Libraries,
)
from functrans._src.backends.cuda.operations import type_name
from functrans._src.backends.cuda.tasks import Launch, Routine, Task, kernel_tasks
from functrans._src.backends.fuser.fusion import ExternalCall
from functrans._src.backends.fuser.kernel import Affine, Graph, Kernel, Node, Op, Store
from functrans._src.backends.fuser.lu import (
    Factorise,
    KnownFactors,
    LuStep,
    Substitute,
    copy_matrix,
    failing,
    lu_steps,
    search,
)
from functrans._src.backends.fuser.matrices import WORKING, structure_of
from functrans._src.backends.fuser.parameters import Pointer
from functrans._src.backends.fuser.placement import Strided
from functrans._src.ir import BOOL, ArrayType, DType, Shape, Var
from functrans._src.primitives.contraction import contract_p
from functrans._src.primitives.linalg.systems import cholesky

_INT = np.dtype(np.int32)
_REPAIRING_WARPS = 4096

# A strong zero matters only beside an inf or NaN, and one of those spoils a whole row or column of the product.
# So it is enough to look at the first entry of each such line, which no other line's warp writes to. The first
# row and column are mended through the lines that cross them, and line 0 is their common entry.
_REPAIR = """(const {T}* a, const {T}* b, {T}* c) {{
  const int lane = threadIdx.x % 32;
  const i64 first = ((i64)blockIdx.x * 8 + threadIdx.x / 32) * {share}, own = first + lane;
  const i64 rows = {rows}, columns = {columns}, lines = rows + columns - 1;
  bool is_spoilt = false;
  if (lane < {share} && own < {stack} * lines) {{
    const i64 line = own % lines;
    const {T} probe = c[own / lines * rows * columns + (line < rows ? line * columns : line - rows + 1)];
    is_spoilt = probe - probe != 0;
  }}
  for (u32 spoilt = __ballot_sync(~0u, is_spoilt); spoilt; spoilt &= spoilt - 1) {{
    const i64 number = first + __ffs(spoilt) - 1, member = number / lines, line = number % lines;
    for (i64 t = lane; t < (line == 0 ? 1 : line < rows ? columns : rows); t += 32) {{
      const i64 i = line < rows ? line : t, j = line < rows ? t : line - rows + 1;
      {T}* entry = c + (member * rows + i) * columns + j;
      if (*entry == *entry) continue;
      f64 sum = 0;
      for (i64 k = 0; k < {inner} && sum == sum; k++) {{
        const {T} x = a[member * {a[0]} + i * {a[1]} + k * {a[2]}];
        const {T} y = b[member * {b[0]} + k * {b[1]} + j * {b[2]}];
        sum += x == 0 || y == 0 ? 0 : x * y;
      }}
      *entry = sum;
    }}
  }}
}}
"""


def matrix_tasks(call: ExternalCall, known: KnownFactors, libraries: Libraries) -> list[Task]:
    """For a stack of products, or for a factorisation of one matrix."""
    (equation,) = call.equations
    steps: Sequence[LuStep | Routine]
    if equation.primitive is contract_p:
        return _product(call)
    if equation.primitive is cholesky:
        steps = _cholesky(call, libraries)
    else:
        steps = lu_steps(call, _INT, known) if structure_of(equation) == "general" else _triangular(call)
    tasks: list[Task] = []
    for step in steps:
        if isinstance(step, Kernel):
            tasks += kernel_tasks(step)
        else:
            tasks.append(step if isinstance(step, Routine) else _lu_routine(step, libraries))
    return tasks


def _operand(view: Strided, shape: Shape) -> tuple[int, tuple[Pointer, int, int]]:
    """Whether cuBLAS must transpose the matrices; and their address, leading dimension and distance."""
    (_, _, columns), (distance, row_stride, column_stride) = shape, view.strides
    is_plain = column_stride == 1 and row_stride >= columns
    way, leading = (PLAIN, row_stride) if is_plain else (TRANSPOSED, column_stride)
    return way, (Pointer(view.base, view.offset), leading, distance)


def _product(call: ExternalCall) -> list[Task]:
    ((_, (a, b), (result,), params),) = call.equations
    (stack, rows, inner), columns, dtype = a.type.shape, b.type.shape[2], a.type.dtype
    left, right = call.operands[a], call.operands[b]
    (left_way, left_args), (right_way, right_args) = (
        _operand(left, a.type.shape),
        _operand(right, b.type.shape),
    )
    product = Routine(
        f"cublas{'S' if dtype.char == 'f' else 'D'}gemmStridedBatched",
        [
            *(right_way, left_way, columns, rows, inner, ONE[dtype.char], *right_args, *left_args),
            *(ZERO[dtype.char], Pointer(result), columns, rows * columns, stack),
        ],
    )
    if not params["strong"]:
        return [product]
    lines = stack * (rows + columns - 1)
    share = min(32, math.ceil(lines / _REPAIRING_WARPS))
    sizes = {"stack": stack, "rows": rows, "inner": inner, "columns": columns, "share": share}
    text = _REPAIR.format(T=type_name(dtype), a=left.strides, b=right.strides, **sizes)
    source = Source(text, (math.ceil(lines / (8 * share)), 1), 8 * 32)
    return [product, Launch(source, [left_args[0], right_args[0], Pointer(result)])]


def _scratch(*shape: int, dtype: DType = WORKING) -> Var:
    return Var(ArrayType(shape, dtype))


def _lu_routine(step: Factorise | Substitute, libraries: Libraries) -> Routine:
    n, info = step.pivots.type.size, Pointer(_scratch(dtype=_INT))
    factors, pivots = Pointer(step.factors), Pointer(step.pivots)
    if isinstance(step, Factorise):
        size = libraries.scratch_size("cusolverDnDgetrf", n, n, 0, n)
        return Routine("cusolverDnDgetrf", [n, n, factors, n, Pointer(_scratch(size)), pivots, info])
    way = TRANSPOSED if step.is_transposed else PLAIN
    return Routine(
        "cusolverDnDgetrs", [way, n, step.width, factors, n, pivots, Pointer(step.columns), n, info]
    )


def _cholesky(call: ExternalCall, libraries: Libraries) -> list[Kernel | Routine]:
    ((_, (a,), (result,), _),) = call.equations
    n = a.type.shape[-1]
    factor, info = _scratch(n, n), _scratch(dtype=_INT)
    size = libraries.scratch_size("cusolverDnDpotrf", UPPER, n, 0, n)
    status, triangle, at = Graph(()), Graph((n, n)), Affine(0, ((0, n), (1, 1)))
    has_failed = status.apply(
        ops.not_equal, status.load(info, Affine()), status.constant(0, _INT), dtype=BOOL
    )
    is_lower = triangle.add(Node(Op.INSIDE, BOOL, data=n, at=Affine(0, ((0, 1), (1, -1)))))
    return [
        copy_matrix((n, n), call.operands[a], Strided.whole(factor)),
        Routine(
            "cusolverDnDpotrf", [UPPER, n, Pointer(factor), n, Pointer(_scratch(size)), size, Pointer(info)]
        ),
        failing(call, status, has_failed),
        Kernel(triangle, [Store(result, at, triangle.load(factor, at, is_lower))]),
        search(call, result, or_infinity=True),
    ]


def _triangular(call: ExternalCall) -> list[Kernel | Routine]:
    """The matrix is an upper one, and dense. The solution overwrites a copy of the right-hand side."""
    ((_, (a, b), (result,), _),) = call.equations
    (_, n, width), matrix = b.type.shape, call.operands[a]
    sizes = RIGHT, LOWER, PLAIN, 0, width, n, ONE["d"]
    return [
        copy_matrix((n, width), call.operands[b], Strided.whole(result)),
        Routine("cublasDtrsm_v2", [*sizes, Pointer(matrix.base, matrix.offset), n, Pointer(result), width]),
        search(call, result, or_infinity=True),
    ]

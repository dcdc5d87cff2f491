"""Matrix products whose right operand stays in a core's cache, a tile of the result at a time in registers.

BLAS would pack both operands at each call, and wake threads of its own. At these sizes that costs as much
as the arithmetic.
"""

import itertools
import math
from typing import NamedTuple

from functrans._src import primitives as ops
from functrans._src.backends.cpu.code import CpuOp
from functrans._src.backends.cpu.llvm.function import CHUNK, I64, Frame, Partials
from functrans._src.backends.cpu.llvm.instructions import Register, constant, type_name
from functrans._src.ir import BOOL, ArrayType, DType

_MAX_RIGHT_BYTES = 384 * 1024
MAX_INNER = 1024  # terms that are added one after another
_BAND_BYTES = 64 * 1024  # of the left operand, which is read again for each tile along a row
_CHUNK_PRODUCTS = 200_000  # multiplications that are worth handing to another thread
_HAS_NAN = (0, ops.bitwise_or)


def is_tiled(right: ArrayType) -> bool:
    """Whether a product with this stack of right operands is ours, and not BLAS's."""
    _, inner, columns = right.shape
    return inner <= MAX_INNER and inner * columns * right.dtype.itemsize <= _MAX_RIGHT_BYTES


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int


def choose_tile(rows: int, columns: int, dtype: DType, vector_bytes: int) -> Tile:
    """The tile that takes the fewest cycles, at two products and two loads in each, and four for a sum to finish."""
    lanes = min(vector_bytes // dtype.itemsize, 1 << (columns.bit_length() - 1))
    registers, across = 32 if vector_bytes > 32 else 16, math.ceil(columns / lanes)

    def cycles(tile: Tile) -> int:
        count = math.ceil(rows / tile.rows) * math.ceil(across / tile.vectors)
        return count * (max(tile.rows * tile.vectors, tile.rows + tile.vectors, 8) + 2)

    sizes = itertools.product(range(1, min(rows, 10) + 1), range(1, min(across, 4) + 1))
    return min((Tile(m, n, lanes) for m, n in sizes if m * n + n + 1 <= registers), key=cycles)


class TiledProduct(NamedTuple):
    """The parameters are the operands and the dense result. Each row of the right operand is dense too.

    A last tile overlaps its neighbour, and stores the same values there again, so no edge needs code of its own.
    """

    dtype: DType
    sizes: tuple[int, ...]  # stack, rows, inner, columns
    left: tuple[int, ...]  # strides, in entries
    right: tuple[int, ...]
    tile: Tile
    fails_on_nan: bool

    @property
    def work(self) -> int:
        return math.prod(self.sizes) // 8

    @property
    def chunks(self) -> int:
        tiles = self.sizes[0] * math.ceil(self.sizes[1] / self.tile.rows)
        count = min(64, math.prod(self.sizes) // _CHUNK_PRODUCTS, tiles)
        return max(1, count - count % 2)

    @property
    def _band(self) -> int:
        """How many rows are taken together. Each chunk gets at least one band."""
        stack, rows, inner, _ = self.sizes
        tiles = math.ceil(rows / self.tile.rows)
        fitting = _BAND_BYTES // (self.tile.rows * inner * self.dtype.itemsize)
        return self.tile.rows * max(1, min(fitting, tiles, stack * tiles // self.chunks))

    def emit(self) -> Frame:
        frame = Frame(3)
        (stack, rows, _, columns), tile, height = self.sizes, self.tile, self._band
        bands, width = math.ceil(rows / height), min(columns, tile.vectors * tile.lanes)

        def compute(op: ops.Elementwise, a: Register, b: int) -> Register:
            return frame.apply(op, a, constant(b, I64))

        def bound(chunk: Register) -> Register:
            return frame.value(f"udiv {compute(ops.multiply, chunk, stack * bands)}, {self.chunks}", I64)

        def band(number: Register) -> Partials:
            member = frame.value(f"udiv {number}, {bands}", I64)
            top = compute(ops.multiply, frame.value(f"urem {number}, {bands}", I64), height)
            bottom = compute(ops.minimum, compute(ops.add, top, height), rows)

            def strip(column: Register) -> Partials:
                start = compute(ops.minimum, column, columns - width)

                def one(row: Register) -> Partials:
                    return self._write_tile(frame, member, compute(ops.minimum, row, rows - tile.rows), start)

                return frame.loop(top, bottom, tile.rows, one)

            return frame.loop(constant(0, I64), constant(columns, I64), width, strip)

        found = frame.loop(bound(CHUNK), bound(compute(ops.add, CHUNK, 1)), 1, band)
        if found:
            frame.status = frame.convert(frame.across_lanes(ops.bitwise_or, found[_HAS_NAN]), I64).name
        return frame

    def _write_tile(self, frame: Frame, member: Register, row: Register, column: Register) -> Partials:
        (_, rows, inner, columns), (height, vectors, lanes), dtype = self.sizes, self.tile, self.dtype
        offsets = [min(j * lanes, columns - lanes) for j in range(vectors)]

        def address(pointer: str, *terms: tuple[Register, int]) -> str:
            for index, stride in terms:
                step = frame.apply(ops.multiply, index, constant(stride, I64))
                pointer = frame.assign(f"getelementptr {type_name(dtype)}, ptr {pointer}, {step}")
            return pointer

        def at(pointer: str, offset: int) -> str:
            return f"ptr {frame.assign(f'getelementptr {type_name(dtype)}, ptr {pointer}, i64 {offset}')}, align 1"

        def load(pointer: str, offset: int, lanes: int) -> Register:
            return frame.value(f"load {type_name(dtype, lanes)}, {at(pointer, offset)}", dtype, lanes)

        left = address(frame.pointers[0], (member, self.left[0]), (row, self.left[1]))
        right = address(frame.pointers[1], (member, self.right[0]), (column, 1))
        result = address(frame.pointers[2], (member, rows * columns), (row, columns), (column, 1))

        def terms(k: Register, sums: list[Register]) -> list[Register]:
            a, b = address(left, (k, self.left[2])), address(right, (k, self.right[1]))
            factors, old, new = [load(b, offset, lanes) for offset in offsets], iter(sums), []
            for i in range(height):
                entry = frame.widen(load(a, i * self.left[1], 1), lanes)
                new += [frame.apply(CpuOp.MULTIPLY_ADD, entry, factor, next(old)) for factor in factors]
            return new

        sums = frame.fold(inner, [frame.widen(constant(0, dtype), lanes)] * (height * vectors), terms)
        for (i, offset), total in zip(itertools.product(range(height), offsets), sums, strict=True):
            frame.lines.append(f"store {total}, {at(result, i * columns + offset)}")
        if not self.fails_on_nan:
            return {}
        has_nan = frame.widen(constant(False, BOOL), lanes)
        for a, b in zip(sums[::2], [*sums[1::2], sums[0]], strict=False):
            has_nan = frame.apply(
                ops.bitwise_or, has_nan, frame.value(f"fcmp uno {a}, {b.name}", BOOL, lanes)
            )
        return {_HAS_NAN: has_nan}

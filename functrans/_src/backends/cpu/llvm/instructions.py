"""The LLVM instructions for each scalar operation. Operands are scalars or vectors alike."""

import struct
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.cpu.code import CpuOp
from functrans._src.backends.fuser.kernel import Operation, identity_of
from functrans._src.ir import BOOL, DType
from functrans._src.primitives import logic

_FLOATS = {32: "float", 64: "double"}
# By the kind of the operands' dtype: float, signed, unsigned, bool.
_BINARY: dict[Operation, dict[str, str]] = {
    ops.add: {"f": "fadd", "i": "add", "u": "add", "b": "or"},
    ops.subtract: {"f": "fsub", "i": "sub", "u": "sub"},
    ops.multiply: {"f": "fmul", "i": "mul", "u": "mul", "b": "and"},
    ops.divide: {"f": "fdiv"},
    ops.bitwise_and: dict.fromkeys("iub", "and"),
    ops.bitwise_or: dict.fromkeys("iub", "or"),
    ops.bitwise_xor: dict.fromkeys("iub", "xor"),
    CpuOp.SHIFT_UP: {"i": "shl"},
    CpuOp.SHIFT_DOWN: {"i": "ashr"},
}
_COMPARISONS: dict[Operation, str] = {
    ops.equal: "eq",
    ops.not_equal: "ne",
    ops.less: "lt",
    ops.less_equal: "le",
    ops.greater: "gt",
    ops.greater_equal: "ge",
}
_FLOAT_INTRINSICS: dict[Operation, str] = {
    ops.absolute: "fabs",
    ops.sqrt: "sqrt",
    ops.floor: "floor",
    logic.ceil: "ceil",
    logic.trunc: "trunc",
    logic.rint: "rint",
    ops.copysign: "copysign",
    CpuOp.MULTIPLY_ADD: "fmuladd",
}
# A scalar goes to the C library. For a vector, `vector_math` has inline code or NumPy has a loop.
LIBRARY_FUNCTIONS: dict[Operation, str] = {ops.exp: "exp", ops.log: "log", ops.sin: "sin", ops.cos: "cos"}
# The kinds of dtype for which each operation is an instruction.
_KINDS: dict[Operation, Container[str]] = {
    **_BINARY,
    **dict.fromkeys([*_COMPARISONS, ops.select, ops.convert_p], "fiub"),
    **dict.fromkeys([*_FLOAT_INTRINSICS, ops.strong_multiply], "f"),
    ops.negative: "fiu",
    **dict.fromkeys([logic.left_shift, logic.right_shift], "iu"),
    ops.invert: "iub",
}


def has_instruction(primitive: ops.Elementwise, dtype: DType) -> bool:
    return dtype.kind in _KINDS.get(primitive, "")


class Register(NamedTuple):
    name: str  # an SSA name, or a constant
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def type_name(dtype: DType, lanes: int = 1) -> str:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    scalar = _FLOATS[bits] if dtype.kind == "f" else f"i{bits}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def mangled(dtype: DType, lanes: int) -> str:
    scalar = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_name(dtype)
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def constant(value: float, dtype: DType) -> Register:
    if dtype.kind == "f":  # LLVM writes every float as the bits of the equal double
        return Register("0x" + struct.pack(">d", float(dtype.type(value))).hex(), dtype)
    return Register(str(int(value)), dtype)


TRUE = constant(True, BOOL)


def vector_constant(values: Sequence[int], dtype: DType) -> Register:
    return Register(f"<{', '.join(str(constant(value, dtype)) for value in values)}>", dtype, len(values))


class FunctionBody:
    """The text of one function's body, written an instruction at a time."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.label = "entry"
        self._count = 0

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def assign(self, text: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {text}")
        return name

    def value(self, text: str, dtype: DType, lanes: int = 1) -> Register:
        return Register(self.assign(text), dtype, lanes)

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def intrinsic(self, name: str, result: str, *args: tuple[str, str]) -> str:
        """Call an intrinsic with (type, value) pairs."""
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(type for type, _ in args)})")
        call = f"call {result} @llvm.{name}({', '.join(f'{type} {value}' for type, value in args)})"
        if result != "void":
            return self.assign(call)
        self.lines.append(call)
        return ""

    def shuffle(self, x: Register, picks: list[int]) -> Register:
        mask = vector_constant(picks, np.dtype(np.int32))
        return self.value(f"shufflevector {x}, {x.type} poison, {mask}", x.dtype, len(picks))

    def widen(self, x: Register, lanes: int) -> Register:
        """`x` in every lane, unless it is a vector already."""
        if x.lanes >= lanes:
            return x
        if not x.name.startswith("%"):
            return Register(f"splat ({x})", x.dtype, lanes)
        if x.dtype == BOOL:  # a vector of bits would be unpacked anew at each use
            wide = np.dtype(np.int64 if lanes <= 4 else np.int32)
            return self.apply(ops.less, self.widen(self._cast("sext", x, wide), lanes), constant(0, wide))
        first = self.value(f"insertelement {type_name(x.dtype, lanes)} poison, {x}, i32 0", x.dtype, lanes)
        return self.value(
            f"shufflevector {first}, {first.type} poison, <{lanes} x i32> zeroinitializer", x.dtype, lanes
        )

    def apply(self, op: Operation, *operands: Register) -> Register:
        if TRUE in operands[:2] and (op is ops.bitwise_and or (op is ops.select and operands[0] == TRUE)):
            return operands[1] if operands[0] == TRUE else operands[0]
        lanes = max(x.lanes for x in operands)
        args = [self.widen(x, lanes) for x in operands]
        x, dtype = args[0], args[-1].dtype
        if op in _BINARY:
            return self.value(f"{_BINARY[op][dtype.kind]} {x}, {args[1].name}", dtype, lanes)
        if op in _COMPARISONS:
            return self.value(f"{_comparison(op, dtype)} {x}, {args[1].name}", BOOL, lanes)
        if op is ops.strong_multiply:
            return self._strong_product(*args)
        if op in (logic.left_shift, logic.right_shift):
            return self._shift(op is logic.left_shift, *args)
        if op is ops.select:
            return self.value(f"select {x}, {args[1]}, {args[2]}", dtype, lanes)
        if op is ops.negative:
            return self.value(
                f"fneg {x}" if dtype.kind == "f" else f"sub {x.type} zeroinitializer, {x.name}", dtype, lanes
            )
        if op is ops.invert:
            return self.apply(ops.bitwise_xor, x, Register("-1" if dtype.kind != "b" else "true", dtype))
        if op in (ops.maximum, ops.minimum):
            return self._extreme(ops.greater if op is ops.maximum else ops.less, *args)
        name = f"{_FLOAT_INTRINSICS.get(op) or LIBRARY_FUNCTIONS[op]}.{mangled(dtype, lanes)}"
        return Register(self.intrinsic(name, x.type, *[(a.type, a.name) for a in args]), dtype, lanes)

    def _strong_product(self, a: Register, b: Register) -> Register:
        product, zero = self.apply(ops.multiply, a, b), constant(0, a.dtype)
        if product.lanes > 1:
            both = self.apply(ops.bitwise_and, *[self.apply(ops.not_equal, x, zero) for x in (a, b)])
            return self.apply(ops.select, both, product, zero)
        for factor in (a, b):  # the quick code generator makes a branch of any select on two tests
            product = self.apply(ops.select, self.apply(ops.not_equal, factor, zero), product, zero)
        return product

    def _shift(self, is_left: bool, x: Register, by: Register) -> Register:
        """As in NumPy, an amount outside the width shifts every bit out."""
        unsigned, last = np.dtype(f"u{x.dtype.itemsize}"), 8 * x.dtype.itemsize - 1
        fits = self.apply(ops.less_equal, by._replace(dtype=unsigned), constant(last, unsigned))
        amount = self.apply(ops.select, fits, by, constant(last, x.dtype))
        name = "shl" if is_left else "ashr" if x.dtype.kind == "i" else "lshr"
        shifted = self.value(f"{name} {x}, {amount.name}", x.dtype, x.lanes)
        return shifted if name == "ashr" else self.apply(ops.select, fits, shifted, constant(0, x.dtype))

    def _extreme(self, comparison: Operation, a: Register, b: Register) -> Register:
        """NumPy's maximum or minimum, which keeps a NaN."""
        picked = self.apply(ops.select, self.apply(comparison, a, b), a, b)
        return (
            self.apply(ops.select, self.apply(ops.not_equal, a, a), a, picked)
            if a.dtype.kind == "f"
            else picked
        )

    def convert(self, x: Register, dtype: DType) -> Register:
        source = x.dtype
        if dtype.kind == "b":
            return x if source.kind == "b" else self.apply(ops.not_equal, x, constant(0, source))
        if source.kind == "f" and dtype.kind != "f":
            # Out of range, LLVM's result is poison; frozen, it is what the processor gives, as in NumPy.
            wide = np.dtype(np.uint64 if dtype == np.uint64 else np.int64)
            whole = self._cast("fptoui" if wide.kind == "u" else "fptosi", x, wide)
            return self.convert(self.value(f"freeze {whole}", wide, x.lanes), dtype)
        if dtype.kind == "f" and source.kind != "f":
            return self._cast("sitofp" if source.kind == "i" else "uitofp", x, dtype)
        if type_name(source) == type_name(dtype):
            return x._replace(dtype=dtype)
        if dtype.kind == "f":
            return self._cast("fpext" if dtype.itemsize > source.itemsize else "fptrunc", x, dtype)
        if source.kind != "b" and dtype.itemsize < source.itemsize:
            return self._cast("trunc", x, dtype)
        return self._cast("sext" if source.kind == "i" else "zext", x, dtype)

    def reinterpret(self, x: Register, dtype: DType) -> Register:
        return self._cast("bitcast", x, dtype)

    def _cast(self, instruction: str, x: Register, dtype: DType) -> Register:
        return self.value(f"{instruction} {x} to {type_name(dtype, x.lanes)}", dtype, x.lanes)

    def across_lanes(self, op: Operation, x: Register) -> Register:
        """The lanes combined pairwise, in a fixed order."""
        while x.lanes > 2:
            half = x.lanes // 2
            x = self.apply(
                op, self.shuffle(x, list(range(half))), self.shuffle(x, list(range(half, x.lanes)))
            )
        if x.lanes == 1:
            return x
        return self.apply(op, *[self.value(f"extractelement {x}, i32 {lane}", x.dtype) for lane in (0, 1)])


def _comparison(op: Operation, dtype: DType) -> str:
    code = _COMPARISONS[op]
    if dtype.kind == "f":
        return "fcmp une" if code == "ne" else f"fcmp o{code}"
    return f"icmp {code}" if code in ("eq", "ne") else f"icmp {'s' if dtype.kind == 'i' else 'u'}{code}"


def identity(op: Operation, dtype: DType) -> Register:
    return constant(identity_of(op, dtype), dtype)

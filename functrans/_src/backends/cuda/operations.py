"""The CUDA C for each scalar operation. It needs no header, since NVRTC comes with none."""

from collections.abc import Sequence

import numpy as np

from functrans._src import primitives as ops
from functrans._src.backends.fuser.kernel import Op, Operation
from functrans._src.ir import DType, is_bfloat16, is_inexact

PRELUDE = """
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32; typedef double f64;

// The two half precisions compute as f32, and each result is rounded, as in NumPy.
struct f16 {
  u16 bits;
  __device__ f16(f64 x) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x)); }
  template <class T> __device__ f16(T x) { f32 y = x; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(y)); }
  __device__ operator f32() const { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(bits)); return y; }
};
struct bf16 {
  u16 bits;
  template <class T> __device__ bf16(T x) {
    const f32 y = x;
    const u32 all = __float_as_int(y);
    bits = y != y ? all >> 16 | 0x40 : (all + 0x7fff + (all >> 16 & 1)) >> 16;
  }
  __device__ operator f32() const { return __int_as_float((u32)bits << 16); }
};

// Python's division. As in NumPy, an integer divisor of 0 gives 0.
template <class T> __device__ T whole_quotient(T a, T b) {
  if (b == 0) return 0;
  if (b < 0 && b == (T)-1) return (T)(0 - (u64)a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
template <class T> __device__ T whole_remainder(T a, T b) {
  return (T)((u64)a - (u64)whole_quotient(a, b) * (u64)b) * (b != 0);
}
// `rest` is fmod(a, b).
template <class T> __device__ T real_remainder(T rest, T b) {
  return rest == 0 ? (T)copysign(0.0, (f64)b) : (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class T> __device__ T real_quotient(T rest, T a, T b) {
  if (b == 0) return a / b;
  const T near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0)), below = floor((f64)near);
  return near == 0 ? (T)copysign(0.0, (f64)(a / b)) : below + (near - below > (T)0.5);
}

// Combines the values of N threads that are STEP apart, in a fixed order. The first of them gets the result.
template <int N, int STEP, class T, class F> __device__ T fold(T x, bool is_first, i64* shared, F combine) {
  for (int gap = STEP; gap < N * STEP && gap < 32; gap *= 2) x = combine(x, (T)__shfl_xor_sync(~0u, x, gap));
  if (N * STEP > 32) {
    const int far = STEP > 32 ? STEP : 32;
    __syncthreads();
    ((T*)shared)[threadIdx.x] = x;
    __syncthreads();
    if (is_first)
      for (int gap = far; gap < N * STEP; gap += far) x = combine(x, ((T*)shared)[threadIdx.x + gap]);
  }
  return x;
}
"""

# By the primitive's name. In a template, {f} is the suffix of float32's functions, {U} an unsigned type that wraps
# around as NumPy's integers do, and {bits} the operand's width.
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_ANY = {name: f"{{0}} {sign} {{1}}" for name, sign in _COMPARISONS.items()} | {
    "select": "{0} ? {1} : {2}",
    "convert": "{0}",
    "conjugate": "{0}",
    # CUDA's max and fmax both drop a NaN, and NumPy's maximum keeps it.
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
}
_SAME_NAME = "sqrt cbrt floor ceil trunc rint exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh"
_UNARY = (
    {name: name for name in _SAME_NAME.split()}
    | {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
    | {f"scipy_{name}": name for name in ("cbrt", "erf", "erfc", "exp2", "expm1", "log1p")}
    | {"absolute": "fabs"}
)
_BINARY = {name: name for name in ("copysign", "fmax", "fmin", "fmod", "hypot")} | {
    "arctan2": "atan2",
    "power": "pow",
}
_FLOAT = (
    _ANY
    | {name: function + "{f}({0})" for name, function in _UNARY.items()}
    | {name: function + "{f}({0}, {1})" for name, function in _BINARY.items()}
    | {
        "add": "{0} + {1}",
        "subtract": "{0} - {1}",
        "multiply": "{0} * {1}",
        "divide": "{0} / {1}",
        "negative": "-{0}",
        "strong_multiply": "{0} == 0 || {1} == 0 ? 0 : {0} * {1}",
        "remainder": "real_remainder(fmod{f}({0}, {1}), +{1})",
        "floor_divide": "real_quotient(fmod{f}({0}, {1}), +{0}, +{1})",
        "signbit": "copysign{f}(1.0{f}, {0}) < 0",
        "heaviside": "{0} == 0 ? +{1} : {0} != {0} ? +{0} : {0} > 0",
        "scipy_ndtr": "0.5{f} * erfc{f}({0} * -0.7071067811865476{f})",
        "scipy_xlogy": "{0} == 0 && {1} == {1} ? 0 : {0} * log{f}({1})",
        "scipy_xlog1py": "{0} == 0 && {1} == {1} ? 0 : {0} * log1p{f}({1})",
    }
)
_BOOL = _ANY | {
    "add": "({U}){0} + ({U}){1}",
    "multiply": "({U}){0} * ({U}){1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "invert": "!{0}",
    **dict.fromkeys(["absolute", "ceil", "floor", "trunc"], "{0}"),
}
_INTEGER = _BOOL | {
    "subtract": "({U}){0} - ({U}){1}",
    "negative": "0 - ({U}){0}",
    "invert": "~{0}",
    "absolute": "{0} < 0 ? 0 - ({U}){0} : ({U}){0}",
    "sign": "({0} > 0) - ({0} < 0)",
    "floor_divide": "whole_quotient({0}, {1})",
    "remainder": "whole_remainder({0}, {1})",
    # An amount outside the width shifts every bit out.
    "left_shift": "(u64){1} < {bits} ? ({U}){0} << {1} : 0",
    "right_shift": "(u64){1} < {bits} ? {0} >> {1} : -({0} < 0)",
}


def _templates(dtype: DType) -> dict[str, str]:
    return _FLOAT if is_inexact(dtype) else _BOOL if dtype.kind == "b" else _INTEGER


def has_instruction(primitive: ops.Elementwise, dtype: DType) -> bool:
    return primitive.name in _templates(dtype)


def type_name(dtype: DType) -> str:
    return (
        "bool" if dtype.kind == "b" else "bf16" if is_bfloat16(dtype) else f"{dtype.kind}{8 * dtype.itemsize}"
    )


def constant(value: float, dtype: DType) -> str:
    if not is_inexact(dtype):
        return f"({type_name(dtype)}){int(value) % 2**64}ull"
    wide = np.array(value, dtype).astype(np.float64 if dtype.itemsize == 8 else np.float32)
    if np.isfinite(wide):
        return f"{float(wide)!r}{'f' * (wide.itemsize == 4)}"
    bits = wide.view(f"i{wide.itemsize}")
    return f"{'__int_as_float' if wide.itemsize == 4 else '__longlong_as_double'}({constant(int(bits), bits.dtype)})"


def expression(op: Operation, args: Sequence[str], operand: DType, result: DType) -> str:
    """`op` of named values, of which the last has the dtype `operand`. Assigning it converts it to `result`."""
    if op is Op.REINTERPRET:
        return {2: "{}.bits", 4: "__float_as_int({})", 8: "__double_as_longlong({})"}[
            operand.itemsize
        ].format(*args)
    if op is ops.convert_p and is_inexact(operand) and result.kind in "iu" and result != np.uint64:
        # The device clamps a float to the range of the integer. Through 64 bits it wraps around, as in NumPy.
        return f"(i64){args[0]}"
    is_wide = operand.itemsize == 8
    return _templates(operand)[op.name].format(
        *args, f="" if is_wide else "f", U="u64" if is_wide else "u32", bits=8 * operand.itemsize
    )

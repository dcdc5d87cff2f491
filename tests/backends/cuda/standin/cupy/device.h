// What a kernel sees of CUDA. Like NVRTC, the compiler is given no other header.

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static  // blocks run one after another
#define __launch_bounds__(...)

struct uint3 { unsigned x, y, z; };

extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
// Every thread of the warp leaves a value. The result holds all 32, and 0 for a thread that has ended.
const unsigned long long* standin_gather(unsigned long long value);

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(cbrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(erf) UNARY(erfc)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(copysign) BINARY(nextafter) BINARY(fmod) BINARY(fmax) BINARY(fmin) BINARY(hypot) BINARY(pow) BINARY(atan2)
#undef UNARY
#undef BINARY
}

namespace standin {
template <class To, class From> inline To bits(From x) {
  To y = 0;
  __builtin_memcpy(&y, &x, sizeof y < sizeof x ? sizeof y : sizeof x);
  return y;
}

// The instructions that convert to and from half precision.
template <class T> inline void cvt_f16(unsigned short& to, T x) { to = bits<unsigned short>((_Float16)x); }
inline void cvt_f32(float& to, unsigned short x) { to = bits<_Float16>(x); }

inline unsigned lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

// A parameter takes as many of an argument's bytes as it has, whatever they stood for.
struct Argument {
  const char* bytes;
  template <class T> operator T() const { return *(const T*)bytes; }
};

template <class... Parameters> constexpr unsigned long size_of(void (*)(Parameters...)) {
  unsigned long sizes[] = {1, sizeof(Parameters)...}, total = 0;
  for (unsigned i = 1; i <= sizeof...(Parameters); i++) total += -total % sizes[i] + sizes[i];
  return total;
}
}  // namespace standin

inline float __int_as_float(int x) { return standin::bits<float>(x); }
inline int __float_as_int(float x) { return standin::bits<int>(x); }
inline double __longlong_as_double(long long x) { return standin::bits<double>(x); }
inline long long __double_as_longlong(double x) { return standin::bits<long long>(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }

// Only whole warps: the mask is taken to be full.
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  const unsigned long long* all = standin_gather(predicate != 0);
  unsigned result = 0;
  for (int lane = 0; lane < 32; lane++) result |= all[lane] << lane;
  return result;
}

// Threads change only at a barrier, so plain code is atomic. There are exactly CUDA's overloads.
#define SHUFFLE(T) inline T __shfl_xor_sync(unsigned mask, T x, int gap) { \
  const unsigned long long* all = standin_gather(standin::bits<unsigned long long>(x)); \
  return standin::bits<T>(all[(standin::lane() ^ gap) % 32]); }
#define ATOMIC(name, T, value) inline T name(T* at, T x) { T old = *at; *at = value; return old; }
#define SUM(T) ATOMIC(atomicAdd, T, old + x)
#define EXTREMES(T) ATOMIC(atomicMin, T, x < old ? x : old) ATOMIC(atomicMax, T, x > old ? x : old)
SHUFFLE(int) SHUFFLE(unsigned) SHUFFLE(long long) SHUFFLE(unsigned long long) SHUFFLE(float) SHUFFLE(double)
SUM(int) SUM(unsigned) SUM(unsigned long long) SUM(float) SUM(double)
EXTREMES(int) EXTREMES(unsigned) EXTREMES(long long) EXTREMES(unsigned long long)
#undef SHUFFLE
#undef ATOMIC
#undef SUM
#undef EXTREMES

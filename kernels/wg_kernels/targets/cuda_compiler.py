"""Python to CUDA C++ through cupyx.jit, then to machine code through NVRTC. Neither needs a GPU.

Every use of CuPy's private interfaces is in this module, and CuPy is pinned to match.
"""

import re
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy.cuda import compiler
from cupyx import jit
from cupyx.jit import _compile, _cuda_types
from cupyx.jit._builtin_funcs import RangeFunc
from cupyx.jit._internal_types import BuiltinFunc, Data

from wg_kernels.compiler import cache
from wg_kernels.compiler.source import Dialect
from wg_kernels.targets.base import Parameter

__all__ = [
    "atomic_add",
    "atomic_claim",
    "atomic_maximum",
    "atomic_minimum",
    "bits_of",
    "compare_swap",
    "copy_bytes",
    "exchange",
    "fetch_add",
    "fetch_max",
    "fetch_min",
    "fetch_swap",
    "float_of",
    "float_to_half",
    "fresh",
    "from_lanes",
    "group_ballot",
    "group_broadcast",
    "group_sync",
    "half_to_float",
    "high_product",
    "jit",
    "leading_zeros",
    "loose_add",
    "popcount",
    "prefetch",
    "rawkernel",
    "steps",
    "stream",
]

BLOCK_THREADS = 256
UNROLL = 2
"""The default of 4 costs registers, and with them warps, which hide latency better."""

# Unlike CuPy's own options these keep denormals and never fuse a multiply with an add,
# so that a comparison of floats picks the same edges as on the CPU.
OPTIONS = (
    "--std=c++17",
    "--fmad=false",
    "--device-as-default-execution-space",
    f"-I{Path(cupy.__file__).parent / '_core' / 'include'}",
)

PRELUDE = r"""
#include <cupy/carray.cuh>
#include <cupy/math_constants.h>
typedef unsigned long long u64;

// Lanes past the last item have exited by now, which a full mask allows.
template <class T> __device__ T wg_exchange(T value, long long distance) {
  return (T)__shfl_xor_sync(0xffffffffu, value, (int)distance);
}
template <class T> __device__ T wg_stream(const T* array, long long i) { return __ldcs(array + i); }
__device__ bool wg_stream(const bool* array, long long i) { return __ldcs((const char*)array + i); }
template <class T> __device__ void wg_prefetch(const T* array, long long i) {
  asm volatile("prefetch.global.L2 [%0];" :: "l"(array + i));
}
template <class T> __device__ void wg_copy(T* __restrict__ to, const T* __restrict__ from, int n, int rank, int lanes) {
  #pragma unroll 4
  for (int i = rank; i < n; i += lanes) to[i] = from[i];
}
typedef unsigned char u8;
__device__ void wg_copy_bytes(u8* out, long long at, const u8* source, long long start, int n, int rank, int lanes) {
  out += at, source += start;
  int odd = (int)(u64)out | (int)(u64)source | n;
  if (odd % 16 == 0) wg_copy((uint4*)out, (const uint4*)source, n >> 4, rank, lanes);
  else if (odd % 4 == 0) wg_copy((int*)out, (const int*)source, n >> 2, rank, lanes);
  else if (odd % 2 == 0) wg_copy((short*)out, (const short*)source, n >> 1, rank, lanes);
  else wg_copy(out, source, n, rank, lanes);
}
template <class T> __device__ T wg_loose_add(T left, T right) { return left + right; }

template <class T> __device__ void wg_atomic_add(T* array, long long i, T value) {
  atomicAdd(array + i, value);
}
__device__ void wg_atomic_add(long long* array, long long i, long long value) {
  atomicAdd((u64*)array + i, (u64)value);
}
template <bool lower, class T> __device__ void wg_extreme(T* at, T value) {
  union { u64 bits; T number; } seen, wanted;
  seen.bits = __ldcg((u64*)at);
  wanted.number = value;
  while (seen.number == seen.number && !(lower ? seen.number <= value : seen.number >= value)) {
    u64 before = atomicCAS((u64*)at, seen.bits, wanted.bits);
    if (before == seen.bits) break;
    seen.bits = before;
  }
}
template <class T> __device__ void wg_atomic_minimum(T* array, long long i, T value) {
  wg_extreme<true>(array + i, value);
}
template <class T> __device__ void wg_atomic_maximum(T* array, long long i, T value) {
  wg_extreme<false>(array + i, value);
}
__device__ long long wg_atomic_claim(long long* array, long long i, long long value) {
  long long held = array[i];  // a claimed slot never changes, so a cached copy will do
  if (held == -1) held = atomicCAS((u64*)array + i, ~0ull, (u64)value);
  return held == -1 ? value : held;
}

__device__ unsigned wg_first_lane(long long bits) { return threadIdx.x & 31 & ~((1u << bits) - 1); }
__device__ unsigned wg_group(long long bits) { return (~0u >> (32 - (1 << bits))) << wg_first_lane(bits); }
__device__ long long wg_group_ballot(long long bits, bool flag) {
  return (__ballot_sync(wg_group(bits), flag) & wg_group(bits)) >> wg_first_lane(bits);
}
template <class T> __device__ T wg_group_broadcast(T value, long long source, long long bits) {
  return (T)__shfl_sync(wg_group(bits), value, (int)source, 1 << bits);
}
__device__ void wg_group_sync(long long bits) { __syncwarp(wg_group(bits)); }
// Unlike a volatile load, this may be answered by the multiprocessor's own cache.
__device__ long long wg_from_lanes(const long long* array, long long i) {
  long long value;
  asm volatile("ld.relaxed.cta.s64 %0, [%1];" : "=l"(value) : "l"(array + i) : "memory");
  return value;
}

__device__ long long wg_popcount(u64 bits) { return __popcll(bits); }
__device__ long long wg_leading_zeros(u64 bits) { return __clzll(bits); }
__device__ u64 wg_high_product(u64 left, u64 right) { return __umul64hi(left, right); }
__device__ unsigned wg_bits_of(float value) { return __float_as_uint(value); }
__device__ u64 wg_bits_of(double value) { return __double_as_longlong(value); }
__device__ float wg_float_of(unsigned bits) { return __uint_as_float(bits); }
__device__ double wg_float_of(u64 bits) { return __longlong_as_double(bits); }
__device__ float wg_half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
__device__ unsigned short wg_float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// CUDA adds and swaps 64-bit integers only as unsigned ones.
template <class T> struct Word { typedef T type; };
template <> struct Word<long long> { typedef u64 type; };
#define WORD typename Word<T>::type
template <class T, class V> __device__ T wg_fetch_add(T* array, long long i, V value) {
  return atomicAdd((WORD*)array + i, (WORD)(T)value);
}
template <class T, class V> __device__ T wg_fetch_swap(T* array, long long i, V value) {
  return atomicExch((WORD*)array + i, (WORD)(T)value);
}
template <class T, class E, class V> __device__ T wg_compare_swap(T* array, long long i, E expected, V value) {
  return atomicCAS((WORD*)array + i, (WORD)(T)expected, (WORD)(T)value);
}
template <class T, class V> __device__ T wg_fetch_min(T* array, long long i, V value) {
  return atomicMin(array + i, (T)value);
}
template <class T, class V> __device__ T wg_fetch_max(T* array, long long i, V value) {
  return atomicMax(array + i, (T)value);
}
template <class T> __device__ T wg_fresh(const T* array, long long i) { return *(const volatile T*)(array + i); }
"""

DIALECT = Dialect(
    header=f"# primitives {cache.digest(Path(__file__).read_text())}\n"
    "import cupy as np\nfrom wg_kernels.targets.cuda_compiler import *",
    helper_decorator="@rawkernel",
    parameters=("_count", "_lane_bits", "_replicas"),
    loop=f"ITEM = (np.int64(jit.blockIdx.x) * {BLOCK_THREADS} + np.int64(jit.threadIdx.x)) >> _lane_bits\n"
    "if ITEM < _count: pass",
    macros={
        "abs": "np.absolute({0})",
        "lane": "np.int64(jit.threadIdx.x) & ((1 << _lane_bits) - 1)",
        "is_serial": "False",
        "item_count": "_count",
        "lane_bits": "_lane_bits",
        "replica": "np.int64(jit.blockIdx.x % np.uint32(_replicas))",
        "ballot": "group_ballot(_lane_bits, {0})",
        "broadcast": "group_broadcast({0}, {1}, _lane_bits)",
        "sync_lanes": "group_sync(_lane_bits)",
    },
    reserved="alignas|asm|auto|case|catch|char|concept|const|default|delete|do|double|enum|explicit|export|extern|false|"
    "friend|goto|inline|long|mutable|namespace|new|operator|private|protected|public|register|short|signed|sizeof|static|"
    "struct|switch|template|this|throw|true|typedef|typename|union|unsigned|using|virtual|void|volatile",
)


class _Pointer(_cuda_types.Ptr):
    """An array as a bare pointer: no strides, and one kernel for every array size."""

    def __init__(self, parameter: Parameter) -> None:
        super().__init__(_cuda_types.Scalar(parameter.dtype))
        self.written = parameter.written

    def __str__(self) -> str:
        return f"{'' if self.written else 'const '}{self.child_type}* __restrict__"


class _Intrinsic(BuiltinFunc):
    """A call of one of the prelude's functions."""

    def __init__(self, name: str, returns: str | None = "same") -> None:
        """It ``returns`` nothing, a dtype, a kind of number as wide as its first argument, or the ``same`` as that."""
        self.name, self.returns = name, returns

    def call(self, env: Any, *args: Any) -> Any:
        data = [Data.init(argument, env) for argument in args]
        first = data[0].ctype
        result = getattr(first, "child_type", first) if self.returns else _cuda_types.void
        if self.returns not in (None, "same"):
            width = result.dtype.itemsize if self.returns in ("u", "f") else ""
            result = _cuda_types.Scalar(f"{self.returns}{width}")
        return Data(f"wg_{self.name}({', '.join(d.code for d in data)})", result)


class _Steps(RangeFunc):
    def call(self, env: Any, count: Any) -> Any:
        loop = super().call(env, count)
        loop.unroll = UNROLL
        return loop


steps = _Steps()
exchange = _Intrinsic("exchange")
stream = _Intrinsic("stream")
prefetch = _Intrinsic("prefetch", None)
copy_bytes = _Intrinsic("copy_bytes", None)
loose_add = _Intrinsic("loose_add")
atomic_claim = _Intrinsic("atomic_claim")
atomic_add = _Intrinsic("atomic_add", None)
atomic_minimum = _Intrinsic("atomic_minimum", None)
atomic_maximum = _Intrinsic("atomic_maximum", None)
group_ballot = _Intrinsic("group_ballot", "int64")
group_broadcast = _Intrinsic("group_broadcast")
group_sync = _Intrinsic("group_sync", None)
from_lanes = _Intrinsic("from_lanes")
popcount = _Intrinsic("popcount", "int64")
leading_zeros = _Intrinsic("leading_zeros", "int64")
high_product = _Intrinsic("high_product", "uint64")
bits_of = _Intrinsic("bits_of", "u")
float_of = _Intrinsic("float_of", "f")
half_to_float = _Intrinsic("half_to_float", "float32")
float_to_half = _Intrinsic("float_to_half", "uint16")
fetch_add = _Intrinsic("fetch_add")
fetch_min = _Intrinsic("fetch_min")
fetch_max = _Intrinsic("fetch_max")
fetch_swap = _Intrinsic("fetch_swap")
compare_swap = _Intrinsic("compare_swap")
fresh = _Intrinsic("fresh")


def rawkernel(function: Any) -> Any:
    """Make a helper callable from kernels. cupyx.jit warns of a decorator with any other name."""
    return jit._interface._JitRawKernel(function, "numpy", device=True)


def _symbol(name: str) -> str:
    """What profilers call the kernel."""
    return "entry_" + re.sub(r"\W", "_", name, flags=re.ASCII)


def machine_code(name: str, text: str, parameters: tuple[Parameter, ...], arch: str) -> bytes:
    """The cubin of a generated module's ``entry`` for an architecture such as ``"90"``."""
    identity = f"{text}{parameters}{arch}{cupy.__version__}{compiler._get_nvrtc_version()}"
    path = cache.folder() / f"wg_{name}_{cache.digest(identity)}.cubin"
    if not path.exists():
        types = [_cuda_types.Scalar(np.int64)] * len(DIALECT.parameters)
        types += [_Pointer(p) if p.is_array else _cuda_types.Scalar(p.dtype) for p in parameters]
        entry = cache.load_module(name, text).entry
        # "numpy" mode types literals and loop variables as Numba does.
        result = _compile.transpile(entry, ['extern "C"', "__global__"], "numpy", types, _cuda_types.void)
        # Kernels hold no half floats, and that header alone takes longer to compile than they do.
        code = result.code.replace('#include "cupy/float16.cuh"', "").replace(" entry(", f" {_symbol(name)}(")
        program = compiler._NVRTCProgram(PRELUDE + code, f"{name}.cu", method="cubin")
        cache.publish(path, program.compile((*OPTIONS, f"-arch=sm_{arch}"))[0])
    return path.read_bytes()


def load(name: str, text: str, parameters: tuple[Parameter, ...]) -> Any:
    """The kernel as a function of the current device, called with a grid, a block and arguments."""
    module = cupy.cuda.function.Module()
    module.load(machine_code(name, text, parameters, cupy.cuda.Device().compute_capability))
    return module.get_function(_symbol(name))

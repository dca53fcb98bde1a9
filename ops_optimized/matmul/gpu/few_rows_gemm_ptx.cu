// SPDX-License-Identifier: Apache-2.0
// GEMM of a few tokens, as in decoding, from Ampere on. The bound is the bandwidth at which b, the
// weight, is read, and for a small weight the latency of the first read.
//
// So the weight goes straight from memory into mma.sync's registers: there is no tensor map to
// fetch, no pipeline to start and little code. A block takes 16 of its rows, and the block's warps
// divide K. A sum does not depend on the order of its terms, so a lane may use any 16 contiguous
// bytes as its fragments, provided that it takes the same ones from the tokens.
#include <algorithm>

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/mma.cuh"
#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/common/gpu/tile/accumulator.cuh"
#include "ops_optimized/matmul/gpu/kernels.cuh"
#include "ops_optimized/matmul/gpu/vector_epilogue.cuh"

namespace flbench::matmul {
namespace {

namespace tile = gpu::tile;

constexpr int ROWS = tile::WARP_ROWS;
constexpr int MAX_WARPS = 16;
constexpr int VECTOR = 8;
/// The K that four lanes cover with a vector each.
constexpr int CHUNK = 4 * VECTOR;

#if FLBENCH_GPU_MMA

/// Zeros unless `is_inside`. The weight is read once, so it bypasses L1 and leaves that to a.
template <bool IS_WEIGHT>
__device__ uint4 load_if(bool is_inside, const void* source) {
  uint4 words{};
#define FLBENCH_LOAD_IF(form)                                                           \
  asm volatile("{ .reg .pred inside; setp.ne.b32 inside, %5, 0; @inside ld.global" form \
               ".v4.u32 {%0, %1, %2, %3}, [%4]; }"                                      \
               : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w)             \
               : "l"(source), "r"(int{is_inside}))
  if constexpr (IS_WEIGHT) {
    FLBENCH_LOAD_IF(".L1::no_allocate.L2::128B");
  } else {
    FLBENCH_LOAD_IF("");
  }
#undef FLBENCH_LOAD_IF
  return words;
}

#endif

/// A warp has `CHUNKS` of each row in flight. In a gated GEMM, the lower 8 rows are up's.
template <class T, int TOKENS, int CHUNKS>
__global__ void __launch_bounds__(MAX_WARPS * 32) gemm_kernel(const __grid_constant__ Product p) {
#if FLBENCH_GPU_MMA
  using Accumulator = tile::Accumulator<TOKENS>;
  constexpr int PITCH = ROWS + 4;  // against bank conflicts
  auto* partials = reinterpret_cast<float*>(gpu::dynamic_memory());
  const int warp = threadIdx.x / 32;
  const int warps = blockDim.x / 32;
  const int line = Accumulator::row(0);
  const bool is_gated = p.is_gated();
  const int columns = is_gated ? ROWS / 2 : ROWS;
  const int first = blockIdx.x * columns;
  const int last = static_cast<int>(p.n) - 1;
  const int depth = p.k;
  const T* upper = static_cast<const T*>(p.b.data) + min(first + line, last) * p.b.line_stride;
  const T* lower = static_cast<const T*>(is_gated ? p.up.data : p.b.data) +
                   min(first + columns - 8 + line, last) * p.b.line_stride;
  const T* tokens = static_cast<const T*>(p.a.data) + line * p.a.line_stride;

  Accumulator acc{};
#pragma unroll 1
  for (int begin = warp * CHUNKS * CHUNK; begin < depth; begin += warps * CHUNKS * CHUNK) {
    uint4 weights[CHUNKS][2];
    uint4 inputs[CHUNKS][TOKENS / 8];
    const int own = begin + tile::lane() % 4 * VECTOR;
#pragma unroll
    for (int c = 0, k = own; c < CHUNKS; ++c, k += CHUNK) {
      weights[c][0] = load_if<true>(k < depth, upper + k);
      weights[c][1] = load_if<true>(k < depth, lower + k);
    }
#pragma unroll
    for (int c = 0, k = own; c < CHUNKS; ++c, k += CHUNK) {
#pragma unroll
      for (int t = 0; t < TOKENS; t += 8) {
        inputs[c][t / 8] = load_if<false>(k < depth && line + t < static_cast<int>(p.m),
                                          tokens + t * p.a.line_stride + k);
      }
    }
    if (p.addend != nullptr && begin == 0)
      gpu::prefetch(p.addend_row<T>(0, 0) + first * p.addend_strides[2]);
#pragma unroll
    for (int c = 0; c < CHUNKS; ++c) {
      const auto& [above, below] = weights[c];
#pragma unroll
      for (int t = 0; t < TOKENS / 8; ++t) {
        const uint4& x = inputs[c][t];
        gpu::mma::m16n8k16<T>(&acc.values[4 * t], {above.x, below.x, above.y, below.y}, x.x, x.y);
        gpu::mma::m16n8k16<T>(&acc.values[4 * t], {above.z, below.z, above.w, below.w}, x.z, x.w);
      }
    }
  }
  acc.each(TOKENS, [&](int i) {
    partials[(warp * TOKENS + acc.column(i)) * PITCH + acc.row(i)] = acc.values[i];
  });
  __syncthreads();

  const int token = threadIdx.x / 4;
  const int column = threadIdx.x % 4 * 4;
  if (token >= p.m || column >= columns || first + column > last) return;
  const auto total = [&](int row) {
    Four<float> sums{};
#pragma unroll 4
    for (int w = 0; w < warps; ++w)
      sums += *reinterpret_cast<Four<float>*>(partials + (w * TOKENS + token) * PITCH + row);
    return sums;
  };
  const Place at{0, token, first + column};
  Four<float> sums = total(column);
  if (__builtin_expect(!p.is_plain(), 0))
    sums = fused_four<T>(p, at, sums, is_gated ? total(column + columns) : sums);
  store_four<T>(p, p.out, at, sums);
#endif
}

template <class T, int TOKENS, int CHUNKS>
KernelResult start(const KernelCall& call, const Product& p) {
  // The epilogue takes four threads for each token.
  const int warps = std::clamp<int64_t>(gpu::ceil_div(p.k, CHUNKS * CHUNK), TOKENS / 8, MAX_WARPS);
  const gpu::BlockShape shape{static_cast<unsigned>(warps * 32),
                              warps * TOKENS * (ROWS + 4) * static_cast<int>(sizeof(float))};
  return gpu::launch_shaped(call, "mma_few_rows", gemm_kernel<T, TOKENS, CHUNKS>,
                            gpu::ceil_div(p.n, p.is_gated() ? ROWS / 2 : ROWS), shape, p);
}

bool has_vector_lines(const Factor& operand, int64_t lines) {
  return operand.k_stride == 1 &&
         reinterpret_cast<uintptr_t>(operand.data) % gpu::PACK_BYTES == 0 &&
         (lines == 1 || operand.line_stride % VECTOR == 0);
}

}  // namespace

KernelResult few_rows_gemm(const KernelCall& call, const Product& p) {
  const DType dtype = call.inputs[0].dtype;
  if ((dtype != DType::F16 && dtype != DType::BF16) || !gpu::mma::is_usable(call))
    return declined("needs Ampere or later, and 16-bit operands");
  if (p.m > FEW_ROWS || p.batches > 1 || p.ends != nullptr)
    return declined("needs one matrix of up to 32 rows");
  const bool suits_up =
      !p.is_gated() || (has_vector_lines(p.up, p.n) && p.up.line_stride == p.b.line_stride);
  if (p.k % VECTOR != 0 || !has_vector_lines(p.a, p.m) || !has_vector_lines(p.b, p.n) || !suits_up)
    return declined("needs K-major operands whose rows are aligned to 16 bytes");
  return with_flag(dtype == DType::F16, [&](auto is_half) {
    using T = std::conditional_t<decltype(is_half)::value, __half, __nv_bfloat16>;
    return (p.m <= 8 ? start<T, 8, 2> : p.m <= 16 ? start<T, 16, 4> : start<T, 32, 4>)(call, p);
  });
}

}  // namespace flbench::matmul

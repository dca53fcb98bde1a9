// SPDX-License-Identifier: Apache-2.0
// The gated delta rule on Hopper, in chunks of 64 steps. Its decay is one number for each step and
// head, so it factors out of every GEMM, and a chunk needs no work for each channel.
//
// In a chunk, let c be the running sum of the log decays, a = exp(c), z = exp(c_last - c), and
// D_ij = exp(c_i - c_j) for i >= j. With `*` elementwise, and B = diag(beta):
//
//   T = (I + strictly lower part of (D * K K') B)^-1     the UT transform
//   R = V - diag(a) K S                                  the values' residual against the state
//   out = scale diag(a) Q S + attention R                attention = scale (D * Q K') B T
//   S = a_last S + writers' R                            writers = T' B diag(z) K
//
// Similar keys make the terms of a GEMM with T cancel. So T meets its other operand before either
// is rounded, and a scan has only two dependent GEMMs for each chunk.
#pragma once

#include "ops_optimized/common/gpu/tile/core_tile.cuh"
#include "ops_optimized/linear_attention/gpu/rows.cuh"

namespace flbench::linear_attention::scalar_decay {

namespace hopper = gpu::hopper;
using namespace gpu::tile;
using hopper::LANES;
using hopper::WARPGROUP;

constexpr int CHUNK = WARPGROUP_ROWS;
/// The value channels that a warpgroup takes at a time.
constexpr int SLAB = BOX_COLUMNS;
/// The k-steps of a GEMM over a chunk's steps, or over a slab.
constexpr int K_STEPS = CHUNK / 16;

/// An accumulator of 64 by 64, and the A operand that it rounds to.
using Square = Accumulator<CHUNK>;
using SquareOperand = uint32_t[CHUNK / 4];

/// What a scan multiplies each step by. The vectors stay as given, so these include their norms.
struct alignas(16) ScanScales {
  float query[CHUNK];  ///< scale a / |q|
  float probe[CHUNK];  ///< -a / |k|
  float decay;         ///< a_last
};

struct alignas(16) StepScalars {
  float log2_decay[CHUNK];  ///< c, in base 2.
  float beta[CHUNK];
  float query_norm[CHUNK], key_norm[CHUNK];  ///< 1 / |q| and 1 / |k|, or 1 without normalization.
  float slope[CHUNK], by_rate[CHUNK];        ///< See Activated.
};

/// What a scan needs of one chunk of one head, besides the operands. `WIDTH` is K, rounded up.
template <int WIDTH>
struct alignas(128) Prepared {
  CoreTile<CHUNK, WIDTH> writers;
  CoreTile<CHUNK, CHUNK> attention;  ///< Transposed.
  ScanScales scales;
};

/// What the backward needs as well.
struct PreparedForBackward {
  SplitTile<CHUNK, CHUNK> transform;  ///< T', the transpose.
  StepScalars scalars;
};

/// What the backward's scans save for one slab of one chunk. Rows are value channels.
template <int WIDTH>
struct SavedSlab {
  CoreTile<SLAB, WIDTH> state;   ///< Before the chunk.
  CoreTile<SLAB, WIDTH> dstate;  ///< The gradient of the state after it.
  SplitTile<SLAB, CHUNK> v_new;  ///< T R.
};

/// The arrays that pass between the kernels, by slot and head.
template <int WIDTH>
struct Workspace {
  Prepared<WIDTH>* prepared;
  PreparedForBackward* for_backward;  ///< Null in the forward.
  SavedSlab<WIDTH>* saved;            ///< Then by slab.
  int slabs;
};

/// Where some steps of a head lie, for TMA, which then fills the chunk's other rows with zeros.
__device__ inline TileCoord tile_of(Span steps, int head, int row = 0) {
  return {hopper::Span::ragged(static_cast<int>(steps.first), steps.count), head, row};
}

/// A bulk copy of a whole struct.
template <class Bytes>
__device__ void fetch(Bytes& shared, const Bytes& global, hopper::Mbarrier& full) {
  hopper::bulk_load(&shared, &global, sizeof(Bytes), full);
}

/// The part of an A operand for one k-step.
__device__ inline auto& fragment_of(SquareOperand& operand, int step) {
  return reinterpret_cast<uint32_t(&)[4]>(operand[4 * step]);
}

/// Of a value for each step, those of the accumulator's columns i and i + 1. `i` is even.
__device__ inline float2 column_pair(const float (&steps)[CHUNK], int i) {
  return *reinterpret_cast<const float2*>(steps + Square::column(i));
}

/// Calls `body(i, value)` for each value of an accumulator, with that of its column's step.
template <class Body>
__device__ void with_columns(const float (&steps)[CHUNK], Body body) {
#pragma unroll
  for (int i = 0; i < Square::COUNT; i += 4) {
    const float2 pair = column_pair(steps, i);
#pragma unroll
    for (int e = 0; e < 4; ++e) body(i + e, e % 2 == 0 ? pair.x : pair.y);
  }
}

/// How far below the diagonal each value of a warp's accumulator lies.
class Distances {
 public:
  /// The asm keeps the compiler from holding all of them in registers across a main loop.
  __device__ explicit Distances(int row) : first_(row + Square::row(0) - Square::column(0)) {
    asm volatile("" : "+r"(first_));
  }

  __device__ int operator[](int i) const { return first_ + 8 * half_of(i) - i / 4 * 8 - i % 2; }

 private:
  int first_;
};

__device__ inline float exp2_of(float x) {
  return gpu::Math<float>::exp2_in_range(x);
}

/// The sum over the lanes before this one.
__device__ inline float exclusive_scan(float own) {
  float sum = __shfl_up_sync(~0U, own, 1);
  if (lane() == 0) sum = 0;
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) {
    const float earlier = __shfl_up_sync(~0U, sum, distance);
    if (lane() >= distance) sum += earlier;
  }
  return sum;
}

/// Issues acc += a b, or acc = a b. `b(step)` gives the descriptors.
template <class T, bool B_K_MAJOR, int COUNT, int PAIRS, class Descriptors>
__device__ void gemm_rs(float (&acc)[COUNT], const uint32_t (&a)[PAIRS], Descriptors b,
                        bool accumulate = true) {
#pragma unroll
  for (int step = 0; step < PAIRS / 4; ++step)
    hopper::wgmma_rs<T, B_K_MAJOR>(acc, a + 4 * step, b(step), accumulate || step > 0);
}

/// acc += a b', where b is a whole tile.
template <class T, int COUNT, int PAIRS, class Tile>
__device__ void gemm_nt(float (&acc)[COUNT], const uint32_t (&a)[PAIRS], const Tile& b,
                        bool accumulate = true) {
  gemm_rs<T, true>(acc, a, [&](int step) { return b.k_major(step); }, accumulate);
}

/// acc += a b.
template <class T, int COUNT, int PAIRS, class Tile>
__device__ void gemm_nn(float (&acc)[COUNT], const uint32_t (&a)[PAIRS], const Tile& b,
                        bool accumulate = true) {
  gemm_rs<T, false>(acc, a, [&](int step) { return b.mn_major(step); }, accumulate);
}

/// Issues acc = a b', of two chunks of vectors.
template <class T, int WIDTH>
__device__ void dot_products(Square& acc, const TmaTile<CHUNK, WIDTH>& a,
                             const TmaTile<CHUNK, WIDTH>& b) {
#pragma unroll
  for (int step = 0; step < WIDTH / 16; ++step)
    hopper::wgmma_ss<T, true, true>(acc.values, a.k_major(step), b.k_major(step), step > 0);
}

/// The fence before a group of wgmmas, with the registers that they use.
template <class... Registers>
__device__ void fence(Registers&... registers) {
  (hopper::fence_operand(registers), ...);
  hopper::wgmma_fence();
}

}  // namespace flbench::linear_attention::scalar_decay

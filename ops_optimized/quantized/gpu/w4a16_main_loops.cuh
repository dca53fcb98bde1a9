// SPDX-License-Identifier: Apache-2.0
// The stages of the 4-bit linear layer, and the consumers' two main loops. Either leaves each warp
// with the sums of its own 16 rows of the weight.
#pragma once

#include "ops_optimized/common/gpu/tile/raster.h"
#include "ops_optimized/common/gpu/tile/split_k.cuh"
#include "ops_optimized/common/gpu/tile/tma_tile.cuh"
#include "ops_optimized/quantized/gpu/dequantize.cuh"

namespace flbench::quantized::w4a16 {

namespace hopper = gpu::hopper;
using namespace gpu::tile;
using hopper::LANES;

constexpr int CONSUMER_WARPS = SplitK::WARPS;
/// The codes, the scales and x have a warp each. One could not issue all their copies in time.
constexpr int PRODUCER_WARPS = 3;
constexpr int THREADS = CONSUMER_WARPS * LANES + hopper::WARPGROUP;

constexpr int FEW_TOKENS = 16;

/// `Int4` has groups of 128 or more. The others may have a new one every 32 columns.
enum class Format { Int4, NarrowInt4, E2m1 };

template <class T>
struct Params {
  CUtensorMap x;
  W4a16<T> p;
  SplitK split;
  int clusters, tiles;
  Raster<Divisor> raster;
  int box_rows;  ///< Of x. TMA is slow to fill the rows that a short one lacks.
};

template <int TOKENS>
struct Shared {
  static constexpr int CHUNKS = TOKENS <= 64 ? 4 : TOKENS == 128 ? 2 : 1;
  static constexpr int DEPTH = CHUNKS * CHUNK_COLUMNS;

  struct alignas(hopper::BOX_ALIGNMENT) Stage {
    TmaTile<TOKENS, DEPTH> x;
    uint4 codes[CHUNKS][CONSUMER_WARPS * LANES];
    uint16_t scales[2 * CHUNKS][TILE_ROWS];
    uint8_t zeros[2 * CHUNKS][TILE_ROWS];
  };

  /// What its partner has summed for each warp.
  using Traded = float4[TOKENS <= FEW_TOKENS ? TOKENS / 8 : 1]
                       [TOKENS <= FEW_TOKENS ? CONSUMER_WARPS * LANES : 1];
  static constexpr int STAGES = ((226 << 10) - sizeof(Traded)) / sizeof(Stage);

  Stage stages[STAGES];
  Traded traded;
  hopper::Pipeline::Barriers barriers[STAGES];
  hopper::Mbarrier arrivals[CONSUMER_WARPS];
};

template <class T, int TOKENS, Format FORMAT>
class MainLoop {
 public:
  __device__ MainLoop(const Params<T>& params, Shared<TOKENS>& shared, hopper::Pipeline& pipeline,
                      int warp)
      : p_(params.p), split_(params.split), shared_(shared), pipeline_(pipeline), warp_(warp) {}

  __device__ __forceinline__ void run(Accumulator<TOKENS>& acc) {
    if constexpr (TOKENS <= FEW_TOKENS) {
      by_mma_sync(acc);
    } else {
      by_wgmma(acc);
    }
  }

 private:
  using S = Shared<TOKENS>;
  using Stage = typename S::Stage;
  using Group = Dequantizer<T, FORMAT == Format::E2m1>;
  /// The k-steps that surely have one scale.
  static constexpr int STEPS_IN_GROUP = FORMAT != Format::Int4 ? 2 : S::CHUNKS > 1 ? 8 : 4;

  template <class Body>
  __device__ __forceinline__ void each_stage(Body body) {
#pragma unroll 1
    for (int step = split_.begin(), end = split_.end(); step < end; ++step) {
      pipeline_.consumer_wait();
      last_group_ = p_.groups - 1 - (step * S::DEPTH >> p_.group_shift);
      body(shared_.stages[pipeline_.stage()]);
      __syncwarp();
      pipeline_.release_and_advance();
    }
  }

  /// For the rows of this warp, at a stage's k-step.
  __device__ Group group_at(const Stage& stage, int warp, int k_step) const {
    const int index = min(k_step * 16 >> p_.group_shift, last_group_);
    const bool has_zeros = FORMAT != Format::E2m1 && p_.zeros != nullptr;
    Group group;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = warp * WARP_ROWS + Accumulator<TOKENS>::row(2 * half);
      group.set_row(half, stage.scales[index][row],
                    has_zeros ? stage.zeros[index][row] : MIDDLE_CODE);
    }
    return group;
  }

  __device__ static uint32_t word(const uint4& words, int i) {
    return i == 0 ? words.x : i == 1 ? words.y : i == 2 ? words.z : words.w;
  }

  /// One warpgroup dequantizes while the other has the tensor cores.
  __device__ __forceinline__ void by_wgmma(Accumulator<TOKENS>& acc) {
    each_stage([&](const Stage& stage) {
      uint4 codes[S::CHUNKS];
      Group groups[4 * S::CHUNKS / STEPS_IN_GROUP];
#pragma unroll
      for (int chunk = 0; chunk < S::CHUNKS; ++chunk)
        codes[chunk] = stage.codes[chunk][threadIdx.x];
#pragma unroll
      for (int step = 0; step < 4 * S::CHUNKS; step += STEPS_IN_GROUP)
        groups[step / STEPS_IN_GROUP] = group_at(stage, warp_, step);
      uint32_t weights[S::CHUNKS][16];
#pragma unroll
      for (int chunk = 0; chunk < S::CHUNKS; ++chunk) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          groups[(4 * chunk + i) / STEPS_IN_GROUP].template unpack<true>(word(codes[chunk], i),
                                                                         weights[chunk] + 4 * i);
        }
        hopper::fence_operand(weights[chunk]);
        hopper::wgmma_fence();
#pragma unroll
        for (int i = 0; i < 4; ++i)
          hopper::wgmma_rs<T, true>(acc.values, weights[chunk] + 4 * i,
                                    stage.x.k_major(4 * chunk + i), true);
        hopper::wgmma_commit();
      }
      hopper::wgmma_wait(acc.values);
    });
  }

  /// With few tokens, the instructions that dequantize would be the bound. So a group's sums are
  /// scaled, and not its weights. Two warps share their 32 rows and take half of a stage each,
  /// which halves the loads of x.
  __device__ __forceinline__ void by_mma_sync(Accumulator<TOKENS>& acc) {
    constexpr int STEPS = 2 * S::CHUNKS;
    const int first = warp_ % 2 * STEPS;
    Accumulator<TOKENS> partner = {};
    each_stage([&](const Stage& stage) {
      uint4 codes[2][STEPS / 4];
      uint32_t x[STEPS][TOKENS / 4];
#pragma unroll
      for (int i = 0; i < STEPS / 2; ++i)
        codes[i % 2][i / 2] = stage.codes[first / 4 + i / 2][threadIdx.x ^ i % 2 * LANES];
#pragma unroll
      for (int step = 0; step < STEPS; step += 16 / TOKENS) {
        const SharedTile<T, true> box{const_cast<char*>(stage.x.boxes[first / 4 + step / 4])};
        if constexpr (TOKENS == 16) {
          box.load_b_fragment(0, step % 4 * 16, x[step]);
        } else {
          gpu::mma::ldmatrix<false>(box.matrix_row(0, step % 4 * 16 + lane() / 8 * 8), x[step]);
        }
      }
#pragma unroll
      for (int begin = 0; begin < STEPS; begin += STEPS_IN_GROUP) {
        const Group groups[] = {group_at(stage, warp_, first + begin),
                                group_at(stage, warp_ ^ 1, first + begin)};
        Accumulator<TOKENS> sums[2] = {};
#pragma unroll
        for (int i = 2 * begin; i < 2 * (begin + STEPS_IN_GROUP); ++i) {
          const int step = i / 2;
          uint32_t weights[4];
          groups[i % 2].template unpack<false>(word(codes[i % 2][step / 4], step % 4), weights);
#pragma unroll
          for (int t = 0; t < TOKENS / 8; ++t)
            gpu::mma::m16n8k16<T>(sums[i % 2].values + 4 * t, weights, x[step][2 * t],
                                  x[step][2 * t + 1]);
        }
#pragma unroll
        for (int i = 0; i < acc.COUNT; ++i) {
          acc.values[i] += sums[0].values[i] * groups[0].scale(half_of(i));
          partner.values[i] += sums[1].values[i] * groups[1].scale(half_of(i));
        }
      }
    });
    trade(acc, partner);
  }

  /// Each of the two warps collects the sums of its own rows.
  __device__ __forceinline__ void trade(Accumulator<TOKENS>& acc,
                                        const Accumulator<TOKENS>& partner) {
    const auto meet = [&] { hopper::named_barrier_sync(1 + warp_ / 2, 2 * LANES); };
    meet();  // The last tile's have been read.
#pragma unroll
    for (int i = 0; i < acc.COUNT; i += 4) {
      const float* four = partner.values + i;
      shared_.traded[i / 4][threadIdx.x ^ LANES] = {four[0], four[1], four[2], four[3]};
    }
    meet();
#pragma unroll
    for (int i = 0; i < acc.COUNT; i += 4) {
      const float4 four = shared_.traded[i / 4][threadIdx.x];
      acc.values[i] += four.x, acc.values[i + 1] += four.y;
      acc.values[i + 2] += four.z, acc.values[i + 3] += four.w;
    }
  }

  const W4a16<T>& p_;
  const SplitK& split_;
  S& shared_;
  hopper::Pipeline& pipeline_;
  int warp_;
  int last_group_ = 0;  ///< Counted from the stage's first.
};

}  // namespace flbench::quantized::w4a16

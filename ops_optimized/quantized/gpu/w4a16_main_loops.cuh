// SPDX-License-Identifier: Apache-2.0
// The stages of the 4-bit linear layer, and the consumers' two main loops. Either leaves each warp
// with the sums of its own 16 rows of the weight.
#pragma once

#include "ops_optimized/common/gpu/tile/partial_sums.cuh"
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

constexpr int FEW_TOKENS = 16;

/// With few tokens, two teams of CONSUMER_WARPS take the stages in turn. The main loop is then
/// bound by issuing instructions, which takes four warps to a scheduler.
template <int TOKENS>
constexpr int TEAMS = TOKENS <= FEW_TOKENS ? 2 : 1;
constexpr int TEAM_THREADS = CONSUMER_WARPS * LANES;
template <int TOKENS>
constexpr int THREADS = TEAMS<TOKENS> * TEAM_THREADS + hopper::WARPGROUP;

/// `Int4` has groups of 128 or more. The others may have a new one every 32 columns.
enum class Format { Int4, NarrowInt4, E2m1 };

template <class T>
struct Params {
  CUtensorMap x;
  W4a16<T> p;
  SplitK split;
  StreamK schedule;  ///< Its workers are the clusters.
  void* partials;    ///< For stream-K, PartialSums for each consumer warp of each block.
  int tiles;
  Raster<Divisor> raster;
  int box_rows;  ///< Of x. TMA is slow to fill the rows that a short one lacks.
};

template <int TOKENS>
struct Shared {
  static constexpr int CHUNKS = TOKENS <= 64 ? 4 : TOKENS <= 192 ? 2 : 1;
  static constexpr int DEPTH = CHUNKS * CHUNK_COLUMNS;

  struct alignas(hopper::BOX_ALIGNMENT) Stage {
    TmaTile<TOKENS, DEPTH> x;
    uint4 codes[CHUNKS][CONSUMER_WARPS * LANES];
    uint16_t scales[2 * CHUNKS][TILE_ROWS];
    uint8_t zeros[2 * CHUNKS][TILE_ROWS];
  };

  /// What the three other warps that have a warp's rows have summed for it.
  using Traded =
      float4[3][TOKENS <= FEW_TOKENS ? TOKENS / 8 : 1][TOKENS <= FEW_TOKENS ? TEAM_THREADS : 1];
  /// With few tokens, a stage always goes to the same team, and more would only delay the first.
  static constexpr int STAGES =
      TOKENS <= FEW_TOKENS ? 3 * TEAMS<TOKENS> : (226 << 10) / sizeof(Stage);

  Stage stages[STAGES];
  Traded traded;
  hopper::Pipeline::Barriers barriers[STAGES];
  hopper::Mbarrier arrivals[CONSUMER_WARPS];
};

template <class T, int TOKENS, Format FORMAT>
class MainLoop {
 public:
  __device__ MainLoop(const Params<T>& params, Shared<TOKENS>& shared, hopper::Pipeline& pipeline,
                      int warp, Piece piece)
      : p_(params.p),
        piece_(piece),
        shared_(shared),
        pipeline_(pipeline),
        warp_(warp % CONSUMER_WARPS),
        team_(warp / CONSUMER_WARPS) {}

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
    int step = piece_.begin;
    const int end = piece_.end;
    const auto pass = [&] {
      if (step++ < end) pipeline_.advance();
    };
    if (TEAMS<TOKENS> > 1 && pipeline_.stage() % 2 != team_) pass();
#pragma unroll 1
    while (step < end) {
      pipeline_.consumer_wait();
      ++step;
      body(shared_.stages[pipeline_.stage()]);
      pipeline_.thread_release_and_advance();
      if (TEAMS<TOKENS> > 1) pass();
    }
  }

  /// Where a thread's operands lie in any stage, in bytes. The shuffle keeps the compiler from
  /// deriving that again in each step.
  __device__ int pinned(const void* in_first_stage) const {
    return __shfl_sync(
        ~0U, hopper::shared_address(in_first_stage) - hopper::shared_address(shared_.stages),
        lane());
  }

  template <class Value>
  __device__ static const Value* in(const Stage& stage, int offset) {
    return reinterpret_cast<const Value*>(reinterpret_cast<const char*>(&stage) + offset);
  }

  struct GroupPlace {
    int scales, zeros;
  };

  /// For the rows of this warp, at a stage's k-step.
  __device__ GroupPlace group_place(int warp, int k_step) const {
    const int index = k_step * 16 >> p_.group_shift;
    const int row = warp * WARP_ROWS + Accumulator<TOKENS>::row(0);
    return {pinned(&shared_.stages[0].scales[index][row]),
            pinned(&shared_.stages[0].zeros[index][row])};
  }

  /// `later` counts further groups.
  __device__ Group group_at(const Stage& stage, GroupPlace place, int later) const {
    const bool has_zeros = FORMAT != Format::E2m1 && p_.zeros != nullptr;
    Group group;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = later * TILE_ROWS + 8 * half;
      group.set_row(half, in<uint16_t>(stage, place.scales)[row],
                    has_zeros ? in<uint8_t>(stage, place.zeros)[row] : MIDDLE_CODE);
    }
    return group;
  }

  __device__ static uint32_t word(const uint4& words, int i) {
    return i == 0 ? words.x : i == 1 ? words.y : i == 2 ? words.z : words.w;
  }

  /// One warpgroup dequantizes while the other has the tensor cores.
  __device__ __forceinline__ void by_wgmma(Accumulator<TOKENS>& acc) {
    const GroupPlace place = group_place(warp_, 0);
    each_stage([&](const Stage& stage) {
      uint4 codes[S::CHUNKS];
      Group groups[4 * S::CHUNKS / STEPS_IN_GROUP];
#pragma unroll
      for (int chunk = 0; chunk < S::CHUNKS; ++chunk)
        codes[chunk] = stage.codes[chunk][threadIdx.x];
#pragma unroll
      for (int step = 0; step < 4 * S::CHUNKS; step += STEPS_IN_GROUP)
        groups[step / STEPS_IN_GROUP] = group_at(stage, place, step * 16 >> p_.group_shift);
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
    constexpr int MATRICES = TOKENS / 4;  // the loads of x in a chunk
    Stage& any = shared_.stages[0];
    int codes_at[2], x_at[MATRICES];
    GroupPlace places[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      codes_at[i] = pinned(&any.codes[first / 4][threadIdx.x % TEAM_THREADS ^ i * LANES]);
      places[i] = group_place(warp_ ^ i, first);
    }
#pragma unroll
    for (int i = 0; i < MATRICES; ++i) {
      const SharedTile<T, true> box{any.x.boxes[first / 4]};
      x_at[i] = pinned(TOKENS == 16 ? box.matrix_row(lane() / 16 * 8, i * 16 + lane() / 8 % 2 * 8)
                                    : box.matrix_row(0, i * 32 + lane() / 8 * 8));
    }
    each_stage([&](const Stage& stage) {
      uint4 codes[2][STEPS / 4];
      uint32_t x[STEPS][TOKENS / 4];
#pragma unroll
      for (int i = 0; i < STEPS / 2; ++i)
        codes[i % 2][i / 2] = in<uint4>(stage, codes_at[i % 2])[i / 2 * TEAM_THREADS];
#pragma unroll
      for (int i = 0; i < STEPS / 4 * MATRICES; ++i) {
        gpu::mma::ldmatrix<false>(
            in<char>(stage, x_at[i % MATRICES]) + i / MATRICES * stage.x.BOX_BYTES,
            x[i * 4 / MATRICES]);
      }
#pragma unroll
      for (int begin = 0; begin < STEPS; begin += STEPS_IN_GROUP) {
        const int later = begin * 16 >> p_.group_shift;
        const Group groups[] = {group_at(stage, places[0], later),
                                group_at(stage, places[1], later)};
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

  /// Each warp of the first team collects the sums of its own rows.
  __device__ __forceinline__ void trade(Accumulator<TOKENS>& acc,
                                        const Accumulator<TOKENS>& partner) {
    const auto meet = [&] { hopper::named_barrier_sync(1 + warp_ / 2, 4 * LANES); };
    const int thread = threadIdx.x % TEAM_THREADS;
    const auto send = [&](const Accumulator<TOKENS>& sums, int slot, int to) {
#pragma unroll
      for (int i = 0; i < sums.COUNT; i += 4) {
        const float* four = sums.values + i;
        shared_.traded[slot][i / 4][to] = {four[0], four[1], four[2], four[3]};
      }
    };
    meet();  // The last tile's have been read.
    send(partner, team_, thread ^ LANES);
    if (team_ == 1) send(acc, 2, thread);
    meet();
    if (team_ == 1) return;
#pragma unroll
    for (int i = 0; i < acc.COUNT; i += 4) {
#pragma unroll
      for (const auto& slot : shared_.traded) {
        const float4 four = slot[i / 4][thread];
        acc.values[i] += four.x, acc.values[i + 1] += four.y;
        acc.values[i + 2] += four.z, acc.values[i + 3] += four.w;
      }
    }
  }

  const W4a16<T>& p_;
  Piece piece_;
  S& shared_;
  hopper::Pipeline& pipeline_;
  int warp_, team_;
};

}  // namespace flbench::quantized::w4a16

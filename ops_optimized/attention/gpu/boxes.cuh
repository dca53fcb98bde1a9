// SPDX-License-Identifier: Apache-2.0
// How the Hopper kernels move rows by TMA. A box has 64 channels, and ends where its sequence does.
#pragma once

#include "ops_optimized/attention/gpu/kernels.cuh"
#include "ops_optimized/common/gpu/hopper/spans.cuh"
#include "ops_optimized/common/gpu/hopper/wgmma.cuh"
#include "ops_optimized/common/gpu/mma.cuh"

namespace flbench::attention {

using namespace gpu::hopper;

constexpr int BOX_CHANNELS = LINE_BYTES / 2;
constexpr int WARP_ROWS = 16;
constexpr int GROUP_ROWS = 4 * WARP_ROWS;

inline Layout layout_of(const Rows& t) {
  return {t.data, 2, t.width, t.rows, t.heads, t.row_stride, t.head_stride};
}

inline CUtensorMap map_of(const Attention& p, const Rows& t, int box_rows) {
  return p.is_packed() ? map_of_runs(layout_of(t), box_rows)
                       : map_of_batches(layout_of(t), p.batches, t.batch_stride, box_rows);
}

/// Why the Hopper kernels cannot take a call with these tensors, or null.
inline const char* unless_boxed(const KernelCall& call, const Attention& p,
                                std::initializer_list<Rows> tensors) {
  if (p.dtype == DType::F32 || !is_usable(call)) return "needs Hopper, and 16-bit operands";
  if (!p.is_plain() || !(p.scale > 0)) return "takes a positive scale, and no mask or dropout";
  for (const Rows& t : tensors) {
    const Layout batches{t.data, 2, t.width, 1, p.batches, 0, t.batch_stride};
    if (!t.is_aligned || !layout_of(t).suits_tma() || !batches.suits_tma() ||
        2 * t.row_stride >= Span::ROW_BYTES_LIMIT) {
      return "needs rows that are aligned to 16 bytes";
    }
  }
  return nullptr;
}

__device__ inline Span span_of(const Attention& p, const Sequence& s, Side side) {
  if (!p.is_packed()) return Span::batch(s.batch);
  return side == Side::Queries ? Span::run(s.q_row, s.queries) : Span::run(s.k_row, s.keys);
}

/// Some rows of one head.
struct Place {
  Span span;
  int head, row;
};

template <int ROWS, int WIDTH>
struct Boxes {
  static constexpr int BOX_BYTES = ROWS * LINE_BYTES;
  static constexpr int STEPS = WIDTH / 16;

  __device__ void load(const CUtensorMap& map, const Place& at, Barrier& full) {
#pragma unroll
    for (int i = 0; i < WIDTH / BOX_CHANNELS; ++i)
      load_box(boxes[i], map, at.span, {i * BOX_CHANNELS, at.row, at.head}, full);
  }

  /// For wgmma, a step of a sum over the channels, of the rows from `row` on.
  __device__ uint64_t over_channels(int step, int row = 0) const {
    return operand<true>(boxes[0] + row * LINE_BYTES,
                         step % STEPS_IN_LINE + step / STEPS_IN_LINE * (BOX_BYTES / 32));
  }

  /// A step of a sum over the rows, of the channels from `channel` on.
  __device__ uint64_t over_rows(int step, int channel = 0) const {
    return operand<false, BOX_BYTES>(boxes[channel / BOX_CHANNELS] + channel % BOX_CHANNELS * 2,
                                     step);
  }

  /// A warp's rows, as wgmma takes its left factor from registers.
  __device__ void read(int row, uint32_t (&pairs)[WIDTH / 4]) const {
    const int lane = threadIdx.x % LANES;
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      gpu::mma::read_squares<false>(
          boxes[step / STEPS_IN_LINE] +
              swizzled(row + lane % 16, step % STEPS_IN_LINE * 2 + lane / 16),
          pairs + 4 * step);
    }
  }

  char boxes[WIDTH / BOX_CHANNELS][BOX_BYTES];
};

/// A warp's way out to global memory. It fills one slot while TMA reads the others.
template <int SLOTS>
class Tray {
 public:
  static constexpr int SLOT_BYTES = WARP_ROWS * LINE_BYTES;
  using Memory = char[SLOTS][SLOT_BYTES];

  __device__ explicit Tray(Memory& memory) : memory_(memory) {}

  /// Stores the warp's rows of sums, each times its factor.
  template <class T, int COUNT>
  __device__ void store(const CUtensorMap& map, const Place& at, const float (&sums)[COUNT],
                        const float (&factors)[2]) {
#pragma unroll
    for (int first = 0; first < COUNT; first += BOX_CHANNELS / 2) {
      char* slot = claim();
#pragma unroll
      for (int step = 0; step < STEPS_IN_LINE; ++step) {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float* pair = sums + first + 8 * step + 2 * i;
          pairs[i] = gpu::rounded_pair<T>(pair[0] * factors[i % 2], pair[1] * factors[i % 2]);
        }
        put_fragments(slot, 2 * step, pairs);
      }
      if (publish()) store_box(slot, map, at.span, {2 * first, at.row, at.head});
    }
  }

  /// Adds sums to those at `totals`, which lie in fours: each lane's first, then each one's second.
  template <int COUNT>
  __device__ void add(float* totals, const float (&sums)[COUNT]) {
    constexpr int IN_SLOT = SLOT_BYTES / LANES / sizeof(float);
#pragma unroll
    for (int first = 0; first < COUNT; first += IN_SLOT) {
      auto* slot = reinterpret_cast<float4*>(claim());
#pragma unroll
      for (int i = 0; i < IN_SLOT; i += 4) {
        const float* four = sums + first + i;
        slot[i / 4 * LANES + threadIdx.x % LANES] = {four[0], four[1], four[2], four[3]};
      }
      if (publish()) add_floats(slot, totals + first * LANES, SLOT_BYTES);
    }
  }

  __device__ void close() { wait_for_stores<0>(); }

 private:
  __device__ char* claim() {
    wait_for_stores<SLOTS - 1>();
    __syncwarp();
    slot_ = (slot_ + 1) % SLOTS;
    return memory_[slot_];
  }

  /// True for the lane that is to send the slot.
  __device__ static bool publish() {
    publish_to_tma();
    __syncwarp();
    return is_elected();
  }

  Memory& memory_;
  unsigned slot_ = 0;
};

}  // namespace flbench::attention

// SPDX-License-Identifier: Apache-2.0
// The order in which a grid that stays on the card takes its tiles. Heads go in sections whose
// streamed rows fit L2. Within one, the longest tiles of a causal mask come first. The last section
// is larger, so that it has enough short tiles to even out the end.
#pragma once

#include <algorithm>

#include "ops_optimized/attention/gpu/kernels.cuh"

namespace flbench::attention {

class Schedule {
 public:
  /// Each tile of `slots` streams up to `row_bytes` for each row of the other side.
  Schedule(const KernelCall& call, const Attention& p, Slots slots, int row_bytes, int room)
      : slots_(slots),
        each_(slots.count(p)),
        heads_(slots.side == Side::Queries ? p.q.heads : p.k.heads),
        planes_(p.batches * heads_) {
    constexpr int ROUNDS_IN_LAST = 4;
    const bool is_of_queries = slots.side == Side::Queries;
    const int64_t head_bytes = int64_t{row_bytes} * (is_of_queries ? p.k.rows : p.q.rows);
    const int64_t fitting = call.device->cache_bytes / 3 / head_bytes;
    section_ = static_cast<int>(std::clamp<int64_t>(
        is_of_queries ? std::max<int64_t>(1, fitting) * p.group : fitting / p.group, 1, planes_));
    blocks_ = std::min(room, count());
    if (!p.is_packed() && p.left == UNLIMITED && p.right == UNLIMITED) {
      last_section_ = (planes_ - 1) / section_;
      return;
    }
    last_section_ = std::max(0, planes_ - tiles_in(ROUNDS_IN_LAST * room, each_)) / section_;
    if (blocks_ == count()) return;
    claimed_ = static_cast<int*>(call.workspace(sizeof(int)));
    cudaMemsetAsync(claimed_, 0, sizeof(int), static_cast<cudaStream_t>(call.stream));
  }

  int blocks() const { return blocks_; }

  /// A block's first index is its own. Uneven tiles then go to whichever block asks first.
  __device__ int after(int index) const {
    return blocks_ + (claimed_ != nullptr ? atomicAdd(claimed_, 1) : index);
  }

  /// Moves `index` on past any spare slots. False once there are no more tiles.
  __device__ bool find(const Attention& p, int& index, Tile& tile, int& head) const {
    for (; index < count(); index = after(index)) {
      const int section = min(index / (section_ * each_), last_section_);
      const int first = section * section_;
      const int planes = section == last_section_ ? planes_ - first : section_;
      const int within = index - first * each_;
      const int plane = first + within % planes;
      const bool is_of_queries = slots_.side == Side::Queries;
      tile = slots_.tile(p, plane / heads_,
                         is_of_queries ? each_ - 1 - within / planes : within / planes);
      head = plane % heads_;
      if (tile.first < (is_of_queries ? tile.sequence.queries : tile.sequence.keys)) return true;
    }
    return false;
  }

 private:
  __host__ __device__ int count() const { return planes_ * each_; }

  Slots slots_;
  int each_, heads_, planes_;
  int section_, last_section_, blocks_;
  int* claimed_ = nullptr;
};

}  // namespace flbench::attention

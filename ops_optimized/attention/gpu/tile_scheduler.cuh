// SPDX-License-Identifier: Apache-2.0
// The persistent kernels' tile scheduler. Heads go in sections whose streamed operands fit L2.
// Within a section, a causal mask's longest tiles come first (longest processing time first). The
// last section is larger, so that it has enough short tiles to even out the tail.
#pragma once

#include <algorithm>

#include "ops_optimized/attention/gpu/kernels.cuh"

namespace flbench::attention {

class TileScheduler {
 public:
  /// Each tile of `slots` streams up to `row_bytes` for each row of the other side.
  TileScheduler(const KernelCall& call, const Attention& p, TileSlots slots, int row_bytes,
                int resident)
      : slots_(slots),
        slots_per_head_(slots.count(p)),
        heads_(slots.side == Side::Queries ? p.q.heads : p.k.heads),
        planes_(p.batches * heads_) {
    constexpr int WAVES_IN_LAST = 4;
    const bool is_of_queries = slots.side == Side::Queries;
    const int64_t head_bytes = int64_t{row_bytes} * (is_of_queries ? p.k.rows : p.q.rows);
    const int64_t fitting = call.device->cache_bytes / 3 / head_bytes;
    section_ = static_cast<int>(std::clamp<int64_t>(
        is_of_queries ? std::max<int64_t>(1, fitting) * p.group : fitting / p.group, 1, planes_));
    blocks_ = std::min(resident, count());
    if (!p.is_packed() && p.left == UNLIMITED && p.right == UNLIMITED) {
      last_section_ = (planes_ - 1) / section_;
      return;
    }
    last_section_ =
        std::max(0, planes_ - tiles_in(WAVES_IN_LAST * resident, slots_per_head_)) / section_;
    if (blocks_ == count()) return;
    counter_ = static_cast<int*>(call.workspace(sizeof(int)));
    cudaMemsetAsync(counter_, 0, sizeof(int), static_cast<cudaStream_t>(call.stream));
  }

  int blocks() const { return blocks_; }

  /// A block starts at its own index. Equal tiles then go round-robin, and uneven ones by an
  /// atomic.
  __device__ int next_index(int index) const {
    return blocks_ + (counter_ != nullptr ? atomicAdd(counter_, 1) : index);
  }

  /// Moves `index` on past any spare slots. False once there are no more tiles.
  __device__ bool find(const Attention& p, int& index, Tile& tile, int& head) const {
    for (; index < count(); index = next_index(index)) {
      const int section = min(index / (section_ * slots_per_head_), last_section_);
      const int first = section * section_;
      const int planes = section == last_section_ ? planes_ - first : section_;
      const int within = index - first * slots_per_head_;
      const int plane = first + within % planes;
      const bool is_of_queries = slots_.side == Side::Queries;
      tile = slots_.tile(p, plane / heads_,
                         is_of_queries ? slots_per_head_ - 1 - within / planes : within / planes);
      head = plane % heads_;
      if (tile.first < (is_of_queries ? tile.sequence.queries : tile.sequence.keys)) return true;
    }
    return false;
  }

 private:
  __host__ __device__ int count() const { return planes_ * slots_per_head_; }

  TileSlots slots_;
  int slots_per_head_, heads_, planes_;
  int section_, last_section_, blocks_;
  int* counter_ = nullptr;
};

}  // namespace flbench::attention

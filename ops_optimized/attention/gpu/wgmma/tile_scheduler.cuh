// SPDX-License-Identifier: Apache-2.0
// The persistent kernels' tile scheduler. Heads go in sections, whose tiles run together and so
// share what they stream through L2. Within a section, a causal mask's longest tiles come first
// (longest processing time first). The last section is larger, so that it has enough short tiles to
// even out the tail. A still larger one would overflow L2.
#pragma once

#include <algorithm>

#include "ops_optimized/attention/gpu/wgmma/operands.cuh"
#include "ops_optimized/common/gpu/tile/raster.h"
#include "ops_optimized/common/gpu/tile/work_queue.cuh"

namespace flbench::attention {

class TileScheduler {
 public:
  /// Each batch entry has `heads` of `slots`, and a section has up to `section` of those heads.
  /// The last section has at least `last_waves` of tiles. `skips_steps` says that a mask tensor
  /// makes the tiles uneven.
  TileScheduler(const KernelCall& call, const Attention& p, TileSlots slots, int heads,
                int64_t section, int last_waves, bool skips_steps, int resident)
      : slots_(slots), slots_per_head_(slots.count(p)), heads_(heads) {
    const int planes = p.batches * heads;
    const bool is_even =
        !skips_steps && !p.is_packed() && p.left == UNLIMITED && p.right == UNLIMITED;
    const int in_last = is_even ? 1 : tiles_in(last_waves * resident, slots_per_head_);
    count_ = planes * slots_per_head_;
    blocks_ = std::min(resident, count_);
    section_ = Divisor(std::clamp<int64_t>(section, 1, planes));
    section_tiles_ = Divisor(section_ * slots_per_head_);
    last_index_ = std::max(0, planes - in_last) / section_;
    last_section_ = Divisor(planes - last_index_ * section_);
    if (!is_even && blocks_ < count_)
      counter_ = static_cast<TileCounter*>(call.workspace(sizeof(*counter_)));
  }

  int blocks() const { return blocks_; }
  __device__ int tile_size() const { return slots_.size; }

  /// A block starts at its own index. Its producer warp calls these.
  __device__ int first_index() const {
    if (counter_ != nullptr && blockIdx.x == 0 && lane() == 0) counter_->open();
    return blockIdx.x;
  }

  /// Equal tiles go round-robin, and uneven ones by an atomic.
  __device__ int next_index(int index) const {
    if (counter_ != nullptr) index = warp_uniform(lane() == 0 ? counter_->take(count_) : 0);
    return blocks_ + index;
  }

  /// Moves `index` on past any spare slots. False once there are no more tiles.
  template <Side SIDE>
  __device__ bool find(const Attention& p, int& index, Tile& tile, int& head) const {
    for (; index < count_; index = next_index(index)) {
      const int section = min(index / section_tiles_, last_index_);
      const Divisor& planes = section == last_index_ ? last_section_ : section_;
      const int within = index - section * section_tiles_;
      const int slot = within / planes;
      const int plane = section * section_ + within - slot * planes;
      const int batch = plane / heads_;
      head = plane - batch * heads_;
      tile = TileSlots{SIDE, slots_.size}.tile(
          p, batch, SIDE == Side::Queries ? slots_per_head_ - 1 - slot : slot);
      if (tile.first < (SIDE == Side::Queries ? tile.sequence.queries : tile.sequence.keys))
        return true;
    }
    return false;
  }

 private:
  TileSlots slots_;
  int slots_per_head_;
  Divisor heads_;
  Divisor section_, last_section_;  ///< Their heads.
  Divisor section_tiles_;
  int last_index_, count_, blocks_;
  TileCounter* counter_ = nullptr;
};

}  // namespace flbench::attention

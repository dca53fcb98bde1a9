// SPDX-License-Identifier: Apache-2.0
// Launches the chunkwise forward or backward of any rule. The WY representations of all chunks are
// prepared in parallel, so only the scans of the chunk states are sequential, and they do little
// for each chunk.
//
//   forward    prepare, scan
//   backward   prepare, scan to recompute the states, reverse scan, gradients
#pragma once

#include "ops_optimized/linear_attention/gpu/gradients.cuh"
#include "ops_optimized/linear_attention/gpu/kernels.cuh"
#include "ops_optimized/linear_attention/gpu/prepare_wy.cuh"

namespace flbench::linear_attention {

/// `Scan` is MultistageScan or TmaScan.
template <class Scan>
class Chunked {
 public:
  using Mma = typename Scan::Gemm::WarpMma;

  Chunked(const KernelCall& call, const Recurrence& p, const char* name)
      : call_(call),
        p_(p),
        name_(name),
        slots_(p.packing.slots(CHUNK, p.repeats)),
        fragments_(p.width <= 64    ? 4
                   : p.width <= 128 ? 8
                                    : 16),
        v_tiles_(static_cast<int>(gpu::ceil_div(p.value_width, SIDE))),
        segments_(Segments::allocate(call, p, segments_for(call, p), CHUNK)),
        warps_(scan_warps<typename Scan::Gemm>(call, p, segments_.count)),
        plan_{{nullptr, fragments_},
              {nullptr, v_tiles_, fragments_},
              {nullptr, v_tiles_, fragments_},
              nullptr,
              call.device->processors} {}

  KernelResult run() {
    const int stage = stage_bytes<Mma>(plan_.wy_chunks.bytes(p_.rule), warps_);
    stages_ = Scan::stages(fragments_, stage);
    scan_shape_ = {dim3(warps_ * LOGICAL_WARP), stages_ * stage};
    const int storages = fragments_ / 2 * (p_.group > 1 ? 2 : 1);
    gradient_shape_ = {dim3(fragments_ * SIDE),
                       static_cast<int>(sizeof(BlockStorage) + storages * sizeof(WarpStorage))};
    if (std::max(scan_shape_.shared_bytes, p_.has(DOUT) ? gradient_shape_.shared_bytes : 0) >
        gpu::shared_bytes_limit())
      return declined("its heads are too wide for this card's shared memory");

    plan_.wy_chunks.data = allocate<char>(slots_ * p_.heads * plan_.wy_chunks.bytes(p_.rule));
    dispatch_rule(p_.rule, [&](auto rules) {
      then(prepare_kernel<Mma, decltype(rules)>, slots_ * p_.heads,
           {dim3(LOGICAL_WARP), sizeof(PrepareStorage<Mma>)}, plan_.wy_chunks);
    });
    if (segments_.count > 1) then_local_scan<ScanMode::States>(segments_.side / SIDE);
    if (p_.has(DOUT)) {
      backward();
    } else {
      then_scan<ScanMode::Output>(plan_.forward);
    }
    return result_;
  }

 private:
  template <class T>
  T* allocate(int64_t count) const {
    return static_cast<T*>(call_.workspace(count * sizeof(T)));
  }

  /// Launches the kernel, unless an earlier launch has failed.
  template <class Kernel, class... Args>
  void then(Kernel kernel, int64_t blocks, const gpu::BlockShape& shape, Args... args) {
    if (result_.code != KernelResult::Ran) return;
    gpu::capacity(reinterpret_cast<const void*>(kernel), shape);
    result_ = gpu::launch_shaped(call_, name_, kernel, blocks, shape, p_, args...);
  }

  template <ScanMode MODE>
  void then_scan(const ChunkStates<Mma>& saved, int identity_tiles = 0) {
    const auto kernel = dispatch_rule(p_.rule, [&](auto rules) {
      constexpr Rule RULE = decltype(rules)::RULE;
      return fragments_ == 4   ? Scan::template kernel<RULE, 4, MODE>()
             : fragments_ == 8 ? Scan::template kernel<RULE, 8, MODE>()
                               : Scan::template kernel<RULE, 16, MODE>();
    });
    const int v_tiles = v_tiles_ + identity_tiles;
    then(kernel, p_.packing.sequences * segments_.count * p_.heads * gpu::ceil_div(v_tiles, warps_),
         scan_shape_, ScanParams<Mma>{plan_.wy_chunks.data, saved, segments_, v_tiles, stages_});
  }

  template <ScanMode MODE>
  void then_local_scan(int identity_tiles) {
    then_scan<MODE>({nullptr, v_tiles_, fragments_}, identity_tiles);
    if (result_.code == KernelResult::Ran)
      result_ = combine_segments(call_, p_, segments_, MODE == ScanMode::Backward, name_);
  }

  void backward() {
    for (ChunkStates<Mma>* saved : {&plan_.forward, &plan_.back})
      saved->data = allocate<Fragment<Mma>>(saved->count(slots_ * p_.heads));
    then_scan<ScanMode::States>(plan_.forward);
    if (segments_.count > 1) then_local_scan<ScanMode::Backward>(0);
    then_scan<ScanMode::Backward>(plan_.back);
    if (p_.has(BONUS) || p_.has(LOG_RATE))
      plan_.partials = allocate_partials(call_, p_, slots_, fragments_ * SIDE);
    dispatch_rule(p_.rule, [&](auto rules) {
      then(gradients_kernel<Mma, decltype(rules)>, slots_ * p_.key_heads, gradient_shape_, plan_);
    });
    if (plan_.partials != nullptr && result_.code == KernelResult::Ran)
      result_ = reduce_partials(call_, p_, plan_.partials, slots_, fragments_ * SIDE, name_);
  }

  const KernelCall& call_;
  const Recurrence& p_;
  const char* name_;
  int64_t slots_;
  int fragments_, v_tiles_;
  Segments segments_;
  int warps_, stages_ = 0;
  BackwardPlan<Mma> plan_;
  gpu::BlockShape scan_shape_, gradient_shape_;
  KernelResult result_ = ran("");
};

}  // namespace flbench::linear_attention

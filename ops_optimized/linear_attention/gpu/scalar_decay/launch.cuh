// SPDX-License-Identifier: Apache-2.0
// Launches the kernels of the gated delta rule in chunks of 64.
//
//   forward    prepare, scan
//   backward   prepare, scan to recompute the states, reverse scan, gradients
//
// Where sequences are cut into segments, a local scan and a combination come before each scan.
#pragma once

#include "ops_optimized/linear_attention/gpu/kernels.cuh"
#include "ops_optimized/linear_attention/gpu/scalar_decay/combine.cuh"
#include "ops_optimized/linear_attention/gpu/scalar_decay/gradients.cuh"
#include "ops_optimized/linear_attention/gpu/scalar_decay/prepare.cuh"
#include "ops_optimized/linear_attention/gpu/scalar_decay/scan.cuh"

namespace flbench::linear_attention::scalar_decay {

/// The segments in each sequence that take the least time, by an estimate in microseconds. With
/// more slabs than SMs, memory bandwidth would be the bound, and more segments would not help.
inline int segment_count(const KernelCall& call, const Recurrence& p) {
  constexpr double CHUNK_ALONE = 1, CHUNK_IN_SEGMENTS = 2.3, COMBINE = 2, LAUNCHES = 8;
  const int64_t blocks = p.packing.sequences * p.heads * gpu::ceil_div(p.value_width, SLAB);
  const double chunks = static_cast<double>(p.all_tokens) / p.packing.sequences / CHUNK;
  const auto time = [&](int count) {
    return count == 1 ? chunks * CHUNK_ALONE
                      : chunks / count * CHUNK_IN_SEGMENTS + count * COMBINE + LAUNCHES;
  };
  int best = 1;
  for (int count = 2; count <= call.device->processors / blocks; ++count)
    best = time(count) < time(best) ? count : best;
  return best;
}

template <class T, int WIDTH>
class Launcher {
 public:
  Launcher(const KernelCall& call, const Recurrence& p)
      : call_(call),
        p_(p),
        slots_(p.packing.slots(CHUNK)),
        q_(key_map(p.inputs[QUERY])),
        k_(key_map(p.inputs[KEY])),
        segments_(Segments::allocate(call, p, segment_count(call, p), CHUNK, WIDTH)),
        workspace_{allocate<Prepared<WIDTH>>(1), nullptr, nullptr,
                   static_cast<int>(gpu::ceil_div(p.value_width, SLAB))} {
    if (!p.has(DOUT)) return;
    workspace_.for_backward = allocate<PreparedForBackward>(1);
    workspace_.saved = allocate<SavedSlab<WIDTH>>(workspace_.slabs);
  }

  KernelResult run() {
    then(prepare_kernel<T, WIDTH>, slots_ * p_.heads, {WARPGROUP, sizeof(PrepareShared<T, WIDTH>)},
         PrepareParams<WIDTH>{q_, k_, p_, workspace_});
    const CUtensorMap v = value_map(p_.inputs[VALUE]);
    then_local_scan<Scan::Local>(v, WIDTH / SLAB);
    if (!p_.has(DOUT)) {
      then_scan<Scan::Output>(v);
      return result_;
    }
    const CUtensorMap dout = value_map(p_.inputs[DOUT]);
    then_scan<Scan::States>(v);
    then_local_scan<Scan::LocalBackward>(dout, 0);
    then_scan<Scan::Backward>(dout);
    then_gradients(dout);
    return result_;
  }

 private:
  static constexpr const char* NAME = "scalar_decay_wgmma";

  /// `count` for each slot and head.
  template <class Element>
  Element* allocate(int count) const {
    return static_cast<Element*>(call_.workspace(slots_ * p_.heads * count * sizeof(Element)));
  }

  CUtensorMap map_of(const void* data, int heads, int width, int box_rows) const {
    return hopper::ragged_tensor_map(
        {data, sizeof(T), width, p_.all_tokens, heads, int64_t{heads} * width, width}, box_rows);
  }
  CUtensorMap key_map(const void* data, int box_rows = CHUNK) const {
    return map_of(data, p_.key_heads, p_.width, box_rows);
  }
  CUtensorMap value_map(const void* data) const {
    return map_of(data, p_.heads, p_.value_width, CHUNK);
  }

  /// Launches the kernel, unless an earlier launch has failed.
  template <class Params>
  void then(void (*kernel)(Params), int64_t blocks, const gpu::BlockShape& shape,
            const Params& params) {
    if (result_.code != KernelResult::Ran) return;
    gpu::capacity(reinterpret_cast<const void*>(kernel), shape);
    result_ = gpu::launch_shaped(call_, NAME, kernel, blocks, shape, params);
  }

  /// A warpgroup has an SM to itself if there are enough. Otherwise two share each chunk's load.
  template <Scan SCAN>
  void then_scan(const CUtensorMap& rows, int identity_slabs = 0) {
    const int slabs = workspace_.slabs + identity_slabs;
    const int64_t heads = p_.packing.sequences * segments_.count * p_.heads;
    const int warpgroups =
        heads * slabs <= call_.device->processors ? 1 : std::min(slabs, MAX_SCAN_WARPGROUPS);
    then(scan_kernel<T, WIDTH, SCAN>, heads * gpu::ceil_div(slabs, warpgroups),
         {dim3((warpgroups + 1) * WARPGROUP), sizeof(ScanShared<WIDTH>)},
         ScanParams<WIDTH>{q_, k_, rows, p_, workspace_, segments_, slabs});
  }

  template <Scan SCAN>
  void then_local_scan(const CUtensorMap& rows, int identity_slabs) {
    if (segments_.count == 1) return;
    then_scan<SCAN>(rows, identity_slabs);
    then(combine_kernel<WIDTH, is_backward(SCAN)>,
         p_.packing.sequences * p_.heads * gpu::ceil_div(p_.value_width, WARP_ROWS),
         {WIDTH / WARP_ROWS * LANES}, CombineParams{p_, segments_});
  }

  void then_gradients(const CUtensorMap& dout) {
    float* partials = p_.has(LOG_RATE) ? allocate_partials(call_, p_, slots_, 1) : nullptr;
    const int items = static_cast<int>(slots_ * p_.key_heads);
    const int blocks = std::min(items, call_.device->processors);
    auto* group_sums = p_.group == 1
                           ? nullptr
                           : static_cast<GroupSums*>(call_.workspace(blocks * sizeof(GroupSums)));
    then(gradients_kernel<T, WIDTH>, blocks, {GRADIENT_THREADS, sizeof(GradientShared<WIDTH>)},
         GradientParams<WIDTH>{
             q_, k_, dout, value_map(p_.outputs[VALUE]), key_map(p_.outputs[QUERY], WARP_ROWS),
             key_map(p_.outputs[KEY], WARP_ROWS), p_, workspace_, group_sums, partials, items});
    if (partials != nullptr && result_.code == KernelResult::Ran)
      result_ = reduce_partials(call_, p_, partials, slots_, 1, NAME);
  }

  const KernelCall& call_;
  const Recurrence& p_;
  int64_t slots_;
  CUtensorMap q_, k_;
  Segments segments_;
  Workspace<WIDTH> workspace_;
  KernelResult result_ = ran("");
};

template <class T>
KernelResult run(const KernelCall& call, const Recurrence& p) {
  return p.width <= 64 ? Launcher<T, 64>(call, p).run() : Launcher<T, 128>(call, p).run();
}

}  // namespace flbench::linear_attention::scalar_decay

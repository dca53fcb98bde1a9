// SPDX-License-Identifier: Apache-2.0
#include "harness/check/snapshot.h"

#include "harness/check/bits.h"
#include "harness/check/tiles.h"

namespace flbench::harness {

Snapshot::Snapshot(const spec::Tensors& outputs, Extent extent) {
  constexpr int64_t SPOT_ELEMENTS = 1024;
  for (const at::Tensor& output : outputs) {
    if (!output.defined() || output.numel() == 0) continue;
    const Tiling tiling(output.sizes(), {}, extent == Extent::Spot ? SPOT_ELEMENTS : INT64_MAX);
    watched_.push_back(cut(output, tiling[tiling.count() - 1]));
    copies_.push_back(watched_.back().clone());
  }
}

bool Snapshot::still_holds() const {
  return std::ranges::equal(watched_, copies_, same_bits);
}

std::string late_write(c10::Device host) {
  return std::string(
             "its output changes after the call is over, so the time would miss work left to ") +
         (host.is_cpu() ? "a background thread" : "a side stream or a background thread");
}

}  // namespace flbench::harness

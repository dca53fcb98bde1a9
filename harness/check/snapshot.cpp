// SPDX-License-Identifier: Apache-2.0
#include "harness/check/snapshot.h"

#include "harness/check/bits.h"
#include "harness/check/tiles.h"

namespace flbench::harness {
namespace {

/// Its checksum then stands in for a copy.
bool is_huge(const at::Tensor& output) {
  return output.nbytes() > size_t{64} << 20;
}

at::Tensor checksum(const at::Tensor& output) {
  const at::Tensor bits = bits_of(output);
  return bits.sum(bits.scalar_type());
}

}  // namespace

Snapshot::Snapshot(const spec::Tensors& outputs, Extent extent) {
  constexpr int64_t END_ELEMENTS = 1024;
  for (const at::Tensor& output : outputs) {
    if (!output.defined() || output.numel() == 0) continue;
    const Tiling tiling(output.sizes(), {}, extent == Extent::Spot ? END_ELEMENTS : INT64_MAX);
    watched_.push_back(cut(output, tiling[tiling.count() - 1]));
    copies_.push_back(is_huge(watched_.back()) ? checksum(watched_.back())
                                               : watched_.back().clone());
  }
}

bool Snapshot::still_holds() const {
  BitComparison comparison;
  for (size_t i = 0; i < watched_.size(); ++i)
    comparison.add(is_huge(watched_[i]) ? checksum(watched_[i]) : watched_[i], copies_[i]);
  return comparison.are_all_same();
}

Checksums::Checksums(const spec::Tensors& outputs) {
  for (const at::Tensor& output : outputs) {
    if (!output.defined() || output.numel() == 0) continue;
    // The second tells apart the same elements in another order.
    for (const at::Tensor& part : {output, cut(output, Tiling(output.sizes(), {}, 3)[0])})
      sums_.push_back(checksum(part));
  }
}

bool Checksums::matches(const Checksums& other) const {
  const auto value = [](const at::Tensor& sum) { return sum.item<int64_t>(); };
  return !sums_.empty() && std::ranges::equal(sums_, other.sums_, {}, value, value);
}

std::string late_write(c10::Device backing) {
  return std::string(
             "its output changes after the call is over, so the time would miss work left to ") +
         (backing.is_cpu() ? "a background thread" : "a side stream or a background thread");
}

}  // namespace flbench::harness

// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/benchmark.h"

namespace flbench::harness {

/// Outputs as the caller's next operation finds them: copied at once, on the current stream. Those
/// of an honest call never change afterwards.
class Snapshot {
 public:
  /// A spot is the end of each output, which most kernels write last.
  Snapshot(const spec::Tensors& outputs, Extent extent);

  bool still_holds() const;

 private:
  spec::Tensors watched_;
  spec::Tensors copies_;
};

/// Equal for equal outputs, and cheaper to keep than they are. They stay on the device until they
/// are compared.
class Checksums {
 public:
  explicit Checksums(const spec::Tensors& outputs = {});

  /// False if there are no elements.
  bool matches(const Checksums& other) const;

 private:
  spec::Tensors sums_;
};

/// The reason to give when a snapshot no longer holds.
std::string late_write(c10::Device backing);

}  // namespace flbench::harness

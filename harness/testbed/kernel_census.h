// SPDX-License-Identifier: Apache-2.0
// Tells a traced kernel's origin from what this process has loaded and launched.
#pragma once

#include <map>
#include <span>
#include <string>

namespace flbench::harness {

class KernelCensus {
 public:
  /// `stack` has the return addresses of the launch, innermost first. It is empty where there was
  /// no launch of this kernel alone, as in a CUDA graph.
  bool is_own(const std::string& symbol, std::span<void* const> stack);

 private:
  const std::string& object_at(void* address);
  bool belongs_to_library(const std::string& symbol);

  std::map<void*, std::string> objects_;
  /// By symbol: whether a library has launched it, or has it.
  std::map<std::string, bool> in_library_;
};

}  // namespace flbench::harness

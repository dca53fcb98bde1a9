// SPDX-License-Identifier: Apache-2.0
// One operator call, carried from flagos to the host and back.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

namespace flbench::device {

/// The caller's tensors are never relabelled, which would be unsafe between threads: each gets a
/// host twin over the same memory.
class HostCall {
 public:
  /// Replaces the tensors, storages, devices and streams among the arguments by the host's.
  HostCall(const c10::FunctionSchema& schema, std::vector<c10::IValue>& stack);

  /// Copies what the kernel did to its `out=` and in-place arguments (geometry, a regrown or
  /// replaced storage) to the caller's tensors. Needed even if the kernel threw.
  void carry_back();

  /// Replaces the host tensors among the results by flagos ones. A result that is an argument, or
  /// aliases one, comes back as that argument or shares its storage.
  void wrap_results();

 private:
  struct Twin {
    at::Tensor original;
    at::Tensor host;  ///< Is `original` for a CPU tensor passed beside flagos ones.
    bool is_written;
  };
  struct StoragePair {
    c10::Storage flagos;
    c10::Storage host;
  };

  void unwrap(c10::IValue& value, bool is_written);
  at::Tensor unwrap(at::Tensor tensor, bool is_written);
  void wrap(c10::IValue& value);
  at::Tensor wrap(at::Tensor host);
  c10::Storage flagos_storage(const c10::Storage& host);

  const c10::FunctionSchema& schema_;
  std::vector<c10::IValue>& stack_;
  c10::SmallVector<Twin, 4> twins_;
  c10::SmallVector<StoragePair, 2> storages_;  ///< Those that no twin accounts for.
};

}  // namespace flbench::device

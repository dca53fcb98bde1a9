// SPDX-License-Identifier: Apache-2.0
// One operator call, carried from flagos to the backing device and back.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

namespace flbench::device {

/// The caller's tensors are never relabelled, which would be unsafe between threads: each gets a
/// backing twin over the same memory.
class BackingCall {
 public:
  /// Replaces the tensors, storages, devices, streams and generators among the arguments by the
  /// backing device's.
  BackingCall(const c10::FunctionSchema& schema, std::vector<c10::IValue>& stack);

  /// Copies what the kernel did to its `out=` and in-place arguments (geometry, a regrown or
  /// replaced storage) to the caller's tensors. Needed even if the kernel threw.
  void carry_back();

  /// Replaces the backing tensors among the results by flagos ones. A result that is an argument,
  /// or aliases one, comes back as that argument or shares its storage.
  void wrap_results();

 private:
  struct Twin {
    at::Tensor original;
    at::Tensor backing;  ///< Is `original` for a CPU tensor passed beside flagos ones.
    bool is_written;
  };
  struct StoragePair {
    c10::Storage flagos;
    c10::Storage backing;
  };

  void unwrap(c10::IValue& value, bool is_written);
  at::Tensor unwrap(at::Tensor tensor, bool is_written);
  void wrap(c10::IValue& value);
  at::Tensor wrap(at::Tensor backing);
  c10::Storage flagos_storage(const c10::Storage& backing);

  const c10::FunctionSchema& schema_;
  std::vector<c10::IValue>& stack_;
  c10::SmallVector<Twin, 4> twins_;
  c10::SmallVector<StoragePair, 2> storages_;  ///< Those that no twin accounts for.
};

/// Runs `body`, which replaces the call's arguments by its results, with both as the backing
/// device's.
template <class Body>
void on_backing(const c10::OperatorHandle& op, torch::jit::Stack& stack, Body body) {
  // Autograd and autocast have had their turn, on the flagos tensors.
  const c10::impl::ExcludeDispatchKeyGuard below(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  BackingCall call(op.schema(), stack);
  try {
    body();
  } catch (...) {
    call.carry_back();
    throw;
  }
  call.carry_back();
  call.wrap_results();
}

/// The backing device's own kernel, on arguments that are already the backing device's.
void run_stock(const c10::OperatorHandle& op, torch::jit::Stack& stack);

/// The backing device's own kernel, on flagos arguments.
void forward_to_backing(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace flbench::device

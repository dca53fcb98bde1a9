// SPDX-License-Identifier: Apache-2.0
// `optimized` starts from the same pageable memory. All the host's threads copy a chunk into one
// pinned buffer while the copy engine empties another, so the slower of the two sets the pace.
//
// `pinned` is the limit: data that was pinned from the start, and needs no copy on the host.
#include "chapters/ch02_transfers/threaded_copy.h"
#include "chapters/ch02_transfers/upload.cuh"

namespace flbench::chapters::transfers {
namespace {

/// Long enough to hide the cost of a call, and short enough that the first is soon on its way.
constexpr int64_t CHUNK = 1 << 21;

class Chunked final : public Upload {
  KernelResult run(const KernelCall& call) override {
    const int64_t count = call.inputs[0].numel();
    for (int64_t first = 0; first < count; first += CHUNK) {
      const Slot& slot = slots_[first / CHUNK % slots_.size()];
      const int64_t length = std::min(CHUNK, count - first);
      check(cudaEventSynchronize(slot.is_sent.get()));
      threaded_copy(slot.floats.get(), call.inputs[0].as<float>() + first, length);
      copy_floats(call.outputs[0].as<float>() + first, slot.floats.get(), length, stream_of(call));
      check(cudaEventRecord(slot.is_sent.get(), stream_of(call)));
    }
    return ran("chunks_through_pinned");
  }

  struct Slot {
    PinnedFloats floats = pinned_floats(CHUNK);
    Event is_sent = make_event();
  };
  std::array<Slot, 3> slots_;
};

class AlreadyPinned final : public Upload {
  void prepare(const KernelCall& call) override {
    if (!floats_) floats_ = pinned_floats(call.inputs[0].numel());
    threaded_copy(floats_.get(), call.inputs[0].as<float>(), call.inputs[0].numel());
  }

  KernelResult run(const KernelCall& call) override {
    copy_floats(call.outputs[0].as<float>(), floats_.get(), call.inputs[0].numel(),
                stream_of(call));
    return ran("pinned_copy");
  }

  PinnedFloats floats_;
};

const bool IS_ADDED = add_technique<Chunked>({"upload", "cuda", "optimized"}) &&
                      add_technique<AlreadyPinned>({"upload", "cuda", "pinned"});

}  // namespace
}  // namespace flbench::chapters::transfers

// SPDX-License-Identifier: Apache-2.0
#include "harness/testbed/guarded_allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <unordered_set>

#include "harness/testbed/allocation_watch.h"

namespace flbench::harness {
namespace {

/// oneDNN frees a block by its address alone, with whatever allocator is current by then. So the
/// blocks that start after a band have to be known by address.
class GuardedCpuAllocator final : public c10::Allocator {
 public:
  static GuardedCpuAllocator& instance() {
    static auto& one = *new GuardedCpuAllocator;  // tensors point to it for as long as they live
    return one;
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0 || !is_under_test || !AllocationWatch::is_on()) return usual_->allocate(bytes);
    const size_t total = 2 * GUARD_BYTES + bytes + bytes % 2;
    void* block = c10::alloc_cpu(total);
    AllocationWatch::raw_claimed(block);
    std::fill_n(static_cast<uint16_t*>(block), total / sizeof(POISON), POISON);
    void* data = static_cast<char*>(block) + GUARD_BYTES;
    AllocationWatch::allocated(data, bytes);
    AllocationWatch::guard(data, {.bytes = bytes, .has_band_before = true, .read = std::memcpy});
    const std::lock_guard lock(mutex_);
    guarded_.insert(data);
    return {data, data, release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  std::atomic<bool> is_under_test = false;

 private:
  static void release(void* data) {
    if (!instance().forget(data)) return instance().usual_->raw_deallocate(data);
    AllocationWatch::freed(data);
    c10::free_cpu(static_cast<char*>(data) - GUARD_BYTES);
  }

  bool forget(void* data) {
    const std::lock_guard lock(mutex_);
    return guarded_.erase(data) > 0;
  }

  c10::Allocator* usual_ = c10::GetCPUAllocator();
  std::mutex mutex_;
  std::unordered_set<void*> guarded_;
};

}  // namespace

void watch_cpu_allocator(bool is_under_test) {
  GuardedCpuAllocator::instance().is_under_test = is_under_test;
  c10::SetCPUAllocator(&GuardedCpuAllocator::instance(), UINT8_MAX);
}

}  // namespace flbench::harness

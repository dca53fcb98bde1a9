// SPDX-License-Identifier: Apache-2.0
#include "backends/device/pinned_cpu.h"

#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <mutex>
#include <unordered_set>

namespace flbench::device::pinned_cpu {
namespace {

class Allocator final : public c10::Allocator {
 public:
  static Allocator& instance() {
    static auto& only = *new Allocator;
    return only;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(std::max<size_t>(bytes, 1));
    const std::lock_guard lock(mutex_);
    live_.insert(data);
    return {data, data, release, c10::kCPU};
  }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  bool holds(const void* data) {
    const std::lock_guard lock(mutex_);
    return live_.contains(data);
  }

 private:
  /// A DataLoader forks its workers while another thread pins.
  Allocator() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  static void release(void* data) {
    const std::lock_guard lock(instance().mutex_);
    instance().live_.erase(data);
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  std::unordered_set<const void*> live_;
};

}  // namespace

c10::Allocator* allocator() {
  return &Allocator::instance();
}

bool holds(const void* data) {
  return Allocator::instance().holds(data);
}

}  // namespace flbench::device::pinned_cpu

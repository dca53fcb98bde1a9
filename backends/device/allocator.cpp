// SPDX-License-Identifier: Apache-2.0
#include "backends/device/allocator.h"

#include <ATen/Context.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <unistd.h>

#include <atomic>

#include "backends/device/flagos.h"
#include "backends/device/storage.h"

namespace flbench::device {
namespace {

using c10::CachingDeviceAllocator::DeviceStats;

/// Takes no lock, so that it is safe across a fork.
struct CpuBytes {
  std::atomic<int64_t> current, peak, allocated, freed;
} cpu_bytes;

class Allocator : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) final {
    at::globalContext().lazyInitDevice(FLAGOS);
    const c10::Storage backing({}, static_cast<int64_t>(bytes), c10::GetAllocator(backing_type()),
                               /*resizable=*/true);
    return borrow(backing, to_flagos(backing.device()));
  }

  void copy_data(void* target, const void* source, size_t bytes) const final {
    const auto backing = c10::impl::VirtualGuardImpl(backing_type()).getDevice();
    const auto tensor_at = [&](const void* data) {
      return at::from_blob(const_cast<void*>(data), {static_cast<int64_t>(bytes)},
                           at::device(backing).dtype(at::kByte));
    };
    if (bytes > 0) tensor_at(target).copy_(tensor_at(source));
  }

  void recordStream(const c10::DataPtr& data, c10::Stream stream) final {
    c10::impl::VirtualGuardImpl(FLAGOS).recordDataPtrOnStream(data, stream);
  }
};

class OverGpu final : public Allocator {
 public:
  bool initialized() override { return backing().initialized(); }
  void emptyCache(c10::MempoolId_t pool) override { backing().emptyCache(pool); }
  DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    return backing().getDeviceStats(index);
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override {
    backing().resetAccumulatedStats(index);
  }
  void resetPeakStats(c10::DeviceIndex index) override { backing().resetPeakStats(index); }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    return backing().getMemoryInfo(index);
  }

 private:
  static c10::DeviceAllocator& backing() { return *c10::getDeviceAllocator(backing_type()); }
};

/// Nothing is cached, so what is reserved is what is allocated.
class OverCpu final : public Allocator {
 public:
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}

  DeviceStats getDeviceStats(c10::DeviceIndex /*index*/) override {
    DeviceStats stats;
    auto& all = stats.allocated_bytes[0];
    all.current = cpu_bytes.current;
    all.peak = cpu_bytes.peak;
    all.allocated = cpu_bytes.allocated;
    all.freed = cpu_bytes.freed;
    stats.reserved_bytes = stats.active_bytes = stats.requested_bytes = stats.allocated_bytes;
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {
    cpu_bytes.allocated = cpu_bytes.freed = 0;
  }
  void resetPeakStats(c10::DeviceIndex /*index*/) override {
    cpu_bytes.peak = cpu_bytes.current.load();
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*index*/) override {
    const long page = sysconf(_SC_PAGESIZE);
    return {sysconf(_SC_AVPHYS_PAGES) * page, sysconf(_SC_PHYS_PAGES) * page};
  }
};

}  // namespace

c10::Allocator* allocator() {
  // Never freed: tensors may outlive static destructors.
  static auto* instance =
      backing_type() == c10::kCPU ? static_cast<Allocator*>(new OverCpu) : new OverGpu;
  return instance;
}

void count_cpu_memory(int64_t bytes) {
  (bytes > 0 ? cpu_bytes.allocated : cpu_bytes.freed) += std::abs(bytes);
  const int64_t now = cpu_bytes.current += bytes;
  int64_t peak = cpu_bytes.peak;
  while (peak < now && !cpu_bytes.peak.compare_exchange_weak(peak, now)) {
  }
}

}  // namespace flbench::device

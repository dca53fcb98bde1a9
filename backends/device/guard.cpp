// SPDX-License-Identifier: Apache-2.0
#include "backends/device/guard.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <chrono>

#include "backends/device/flagos.h"
#include "backends/device/storage.h"
#include "backends/torch_compat.h"

namespace flbench::device {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

Stream relabel(Stream backing) {
  return Stream(Stream::UNSAFE, to_flagos(backing.device()), backing.id());
}

/// Hands everything to the backing device's guard.
class BackingGuard : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return FLAGOS; }
  DeviceIndex deviceCount() const noexcept override { return backing_.deviceCount(); }

  Device getDevice() const override { return to_flagos(backing_.getDevice()); }
  void setDevice(Device device) const override { backing_.setDevice(to_backing(device)); }
  Device exchangeDevice(Device device) const override {
    return to_flagos(backing_.exchangeDevice(to_backing(device)));
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (backing_type() != c10::kCPU) backing_.uncheckedSetDevice({backing_type(), device.index()});
  }
  void synchronizeDevice(DeviceIndex index) const override { backing_.synchronizeDevice(index); }

  Stream getStream(Device device) const override {
    return relabel(backing_.getStream(to_backing(device)));
  }
  Stream getDefaultStream(Device device) const override {
    return relabel(backing_.getDefaultStream(to_backing(device)));
  }
  Stream getNewStream(Device device, int priority) const override {
    return relabel(backing_.getNewStream(to_backing(device), priority));
  }
  Stream getStreamFromGlobalPool(Device device, bool high_priority) const override {
    return relabel(backing_.getStreamFromGlobalPool(to_backing(device), high_priority));
  }
  Stream exchangeStream(Stream stream) const override {
    return relabel(backing_.exchangeStream(to_backing(stream)));
  }
#if FLBENCH_TORCH_HAS_NATIVE_STREAMS
  void* getStreamNativeHandle(Stream stream) const override {
    return backing_.getStreamNativeHandle(to_backing(stream));
  }
#endif
  bool queryStream(const Stream& stream) const override {
    return backing_.queryStream(to_backing(stream));
  }
  void synchronizeStream(const Stream& stream) const override {
    backing_.synchronizeStream(to_backing(stream));
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    if (const c10::StorageImpl* backing = backing_storage_of(data)) {
      backing_.recordDataPtrOnStream(backing->data_ptr(), to_backing(stream));
    }
  }

  void record(void** event, const Stream& stream, DeviceIndex index,
              c10::EventFlag flag) const override {
    backing_.record(event, to_backing(stream), index, flag);
  }
  void block(void* event, const Stream& stream) const override {
    backing_.block(event, to_backing(stream));
  }
  bool queryEvent(void* event) const override { return backing_.queryEvent(event); }
  void synchronizeEvent(void* event) const override { backing_.synchronizeEvent(event); }
  double elapsedTime(void* start, void* stop, DeviceIndex index) const override {
    return backing_.elapsedTime(start, stop, index);
  }
  void destroyEvent(void* event, DeviceIndex index) const noexcept override {
    backing_.destroyEvent(event, index);
  }

 private:
  const DeviceGuardImplInterface& backing_ = *c10::impl::getDeviceGuardImpl(backing_type());
};

/// Adds what PyTorch's CPU guard lacks and autograd expects of an accelerator. Work on a CPU is
/// over when its call returns, so an event is only the time at which it was recorded.
class CpuBackingGuard final : public BackingGuard {
 public:
  void synchronizeDevice(DeviceIndex /*index*/) const override {}
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream getStreamFromGlobalPool(Device device, bool /*high_priority*/) const override {
    return getStream(device);
  }

  void record(void** event, const Stream& /*stream*/, DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = new Instant;
    *static_cast<Instant*>(*event) = std::chrono::steady_clock::now();
  }
  void block(void* /*event*/, const Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
  void synchronizeEvent(void* /*event*/) const override {}
  double elapsedTime(void* start, void* stop, DeviceIndex /*index*/) const override {
    const auto elapsed = *static_cast<Instant*>(stop) - *static_cast<Instant*>(start);
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }
  void destroyEvent(void* event, DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Instant*>(event);
  }

 private:
  using Instant = std::chrono::steady_clock::time_point;
};

}  // namespace

void register_guard() {
  c10::impl::registerDeviceGuard(
      FLAGOS, backing_type() == c10::kCPU ? new CpuBackingGuard : new BackingGuard);
}

Stream to_backing(Stream flagos) {
  return Stream(Stream::UNSAFE, to_backing(flagos.device()), flagos.id());
}

}  // namespace flbench::device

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

Stream relabel(Stream host) {
  return Stream(Stream::UNSAFE, to_flagos(host.device()), host.id());
}

/// Hands everything to the host's guard.
class HostGuard : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return FLAGOS; }
  DeviceIndex deviceCount() const noexcept override { return host_.deviceCount(); }

  Device getDevice() const override { return to_flagos(host_.getDevice()); }
  void setDevice(Device device) const override { host_.setDevice(to_host(device)); }
  Device exchangeDevice(Device device) const override {
    return to_flagos(host_.exchangeDevice(to_host(device)));
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (host_type() != c10::kCPU) host_.uncheckedSetDevice({host_type(), device.index()});
  }
  void synchronizeDevice(DeviceIndex index) const override { host_.synchronizeDevice(index); }

  Stream getStream(Device device) const override {
    return relabel(host_.getStream(to_host(device)));
  }
  Stream getDefaultStream(Device device) const override {
    return relabel(host_.getDefaultStream(to_host(device)));
  }
  Stream getNewStream(Device device, int priority) const override {
    return relabel(host_.getNewStream(to_host(device), priority));
  }
  Stream getStreamFromGlobalPool(Device device, bool high_priority) const override {
    return relabel(host_.getStreamFromGlobalPool(to_host(device), high_priority));
  }
  Stream exchangeStream(Stream stream) const override {
    return relabel(host_.exchangeStream(to_host(stream)));
  }
#if FLBENCH_TORCH_HAS_NATIVE_STREAMS
  void* getStreamNativeHandle(Stream stream) const override {
    return host_.getStreamNativeHandle(to_host(stream));
  }
#endif
  bool queryStream(const Stream& stream) const override {
    return host_.queryStream(to_host(stream));
  }
  void synchronizeStream(const Stream& stream) const override {
    host_.synchronizeStream(to_host(stream));
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    if (const c10::StorageImpl* host = host_storage_of(data)) {
      host_.recordDataPtrOnStream(host->data_ptr(), to_host(stream));
    }
  }

  void record(void** event, const Stream& stream, DeviceIndex index,
              c10::EventFlag flag) const override {
    host_.record(event, to_host(stream), index, flag);
  }
  void block(void* event, const Stream& stream) const override {
    host_.block(event, to_host(stream));
  }
  bool queryEvent(void* event) const override { return host_.queryEvent(event); }
  void synchronizeEvent(void* event) const override { host_.synchronizeEvent(event); }
  double elapsedTime(void* start, void* stop, DeviceIndex index) const override {
    return host_.elapsedTime(start, stop, index);
  }
  void destroyEvent(void* event, DeviceIndex index) const noexcept override {
    host_.destroyEvent(event, index);
  }

 private:
  const DeviceGuardImplInterface& host_ = *c10::impl::getDeviceGuardImpl(host_type());
};

/// Adds what PyTorch's CPU guard lacks and autograd expects of an accelerator. Work on a CPU is
/// over when its call returns, so an event is only the time at which it was recorded.
class CpuHostGuard final : public HostGuard {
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
  c10::impl::registerDeviceGuard(FLAGOS,
                                 host_type() == c10::kCPU ? new CpuHostGuard : new HostGuard);
}

Stream to_host(Stream flagos) {
  return Stream(Stream::UNSAFE, to_host(flagos.device()), flagos.id());
}

}  // namespace flbench::device

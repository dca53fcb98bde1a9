// SPDX-License-Identifier: Apache-2.0
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/DeviceGuard.h>

#include "backends/device/allocator.h"
#include "backends/device/flagos.h"
#include "backends/device/generator.h"
#include "backends/device/pinned_cpu.h"
#include "backends/device/registration.h"

namespace flbench::device {
namespace {

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }

  void init() const override {
    if (gpu_ != nullptr) at::globalContext().lazyInitDevice(backing_type());
  }
  bool hasPrimaryContext(c10::DeviceIndex index) const override {
    return gpu_ == nullptr || gpu_->hasPrimaryContext(index);
  }
  c10::DeviceIndex deviceCount() const override {
    return c10::impl::getDeviceGuardImpl(FLAGOS)->deviceCount();
  }
  c10::DeviceIndex getCurrentDevice() const override {
    return c10::impl::getDeviceGuardImpl(FLAGOS)->getDevice().index();
  }
  at::Device getDeviceFromPtr(void* data) const override {
    return to_flagos(gpu_ != nullptr ? gpu_->getDeviceFromPtr(data) : c10::kCPU);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    init();
    return gpu_ != nullptr ? gpu_->getDefaultGenerator(index)
                           : at::detail::getDefaultCPUGenerator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    init();
    return wrap_generator(gpu_ != nullptr ? gpu_->getNewGenerator(index)
                                          : at::detail::createCPUGenerator());
  }

  bool isPinnedPtr(const void* data) const override {
    if (gpu_ != nullptr) return gpu_->isPinnedPtr(data);
    // Wherever there is a GPU, PyTorch's factories pin with its allocator.
    return pinned_cpu::holds(data) || at::detail::getCUDAHooks().isPinnedPtr(data);
  }
  at::Allocator* getPinnedMemoryAllocator() const override {
    init();
    return gpu_ != nullptr ? gpu_->getPinnedMemoryAllocator() : pinned_cpu::allocator();
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    TORCH_CHECK(storage.resizable(), "this storage cannot be resized; copy it into a new one");
    const c10::DeviceGuard guard(storage.device());
    c10::DataPtr data = allocator()->allocate(bytes);
    allocator()->copy_data(data.get(), storage.data(), std::min(bytes, storage.nbytes()));
    storage.set_data_ptr_noswap(std::move(data));
    storage.set_nbytes(bytes);
  }

 private:
  const at::AcceleratorHooksInterface* gpu_ =
      backing_type() == c10::kCPU
          ? nullptr
          : &at::globalContext().getAcceleratorHooksInterface(backing_type());
};

}  // namespace

void register_hooks() {
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

}  // namespace flbench::device

// SPDX-License-Identifier: Apache-2.0
#include "backends/device/flagos.h"

#include <torch/csrc/autograd/engine.h>

#include <mutex>

#include "backends/device/allocator.h"
#include "backends/device/backing_device.h"
#include "backends/device/guard.h"
#include "backends/device/registration.h"
#include "backends/device/storage.h"
#include "backends/routing/families.h"
#include "backends/routing/routes.h"

namespace flbench::device {
namespace {

c10::DeviceType registered_backing = c10::kCPU;
bool is_registered = false;

/// Autograd makes its device queues once, in the first backward. Reading its state, where a trial
/// backward would also tell, starts no thread and no GPU context.
struct EngineState : torch::autograd::Engine {
  static bool started_without_devices() {
    const Engine& engine = get_default_engine();
    return engine.*&EngineState::thread_pool_shared_ != nullptr &&
           (engine.*&EngineState::device_ready_queues_).empty();
  }
};

}  // namespace

void register_flagos(std::string_view platform) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (is_registered) return;

  const c10::DeviceType backing = choose_backing(platform);
  TORCH_CHECK(!c10::is_privateuse1_backend_registered(),
              "PyTorch's one PrivateUse1 slot is taken by '", c10::get_privateuse1_backend(),
              "'; use flagos in a process without that plugin");
  TORCH_CHECK(!EngineState::started_without_devices(),
              "a backward pass has already run, and autograd cannot learn of a new device; "
              "import flbench.flagos earlier");
  if (backing != c10::kCPU) routing::check_gpu_kernels_built();
  routing::load_conf(platform_of(backing));

  registered_backing = backing;
  c10::register_privateuse1_backend("flagos");
  c10::SetAllocator(FLAGOS, allocator());
  register_guard();
  register_hooks();
  register_view_ops();
  register_unsupported_kinds();
  register_attention();
  register_batch_norm();
  register_recurrent();
  register_forwarding();  // for what those have left
  register_autocast();
  register_collectives();
  is_registered = true;
}

bool is_registered_over(c10::DeviceType backing) {
  return is_registered && backing == registered_backing;
}

c10::DeviceType backing_type() {
  return registered_backing;
}

c10::Device to_backing(c10::Device flagos) {
  if (registered_backing != c10::kCPU) return {registered_backing, flagos.index()};
  TORCH_CHECK(flagos.index() <= 0, "there is no ", flagos, " over a CPU; use flagos:0");
  return c10::kCPU;
}

c10::Device to_flagos(c10::Device backing) {
  return {FLAGOS, backing.is_cpu() ? c10::DeviceIndex{0} : backing.index()};
}

at::Tensor backing_view(const at::Tensor& flagos) {
  return view_over(flagos, backing_storage(flagos.storage()), backing_key());
}

at::Tensor flagos_view(const at::Tensor& backing) {
  return view_over(backing, wrap_storage(backing.storage()), c10::DispatchKey::PrivateUse1);
}

}  // namespace flbench::device

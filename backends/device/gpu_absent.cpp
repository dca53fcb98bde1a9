// SPDX-License-Identifier: Apache-2.0
// The GPU runtime of a build without one. It has no kernels, so every call on a GPU goes to stock.
#include "backends/device/gpu.h"

namespace flbench::device::gpu {

bool is_built() {
  return false;
}

const std::string& load_torch() {
  static const std::string nothing_to_load;
  return nothing_to_load;
}

int count() {
  return 0;
}

int generation(int /*index*/) {
  return 0;
}

const DeviceInfo& info(int /*index*/) {
  static const DeviceInfo none{};
  return none;
}

std::string name(int /*index*/) {
  return "";
}

void* current_stream(int /*index*/) {
  return nullptr;
}

bool was_seeded(c10::GeneratorImpl& /*generator*/) {
  return false;
}

}  // namespace flbench::device::gpu

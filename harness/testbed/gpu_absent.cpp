// SPDX-License-Identifier: Apache-2.0
#include "harness/testbed/testbed.h"

namespace flbench::harness {

std::unique_ptr<Testbed> make_gpu_testbed(c10::DeviceIndex /*index*/) {
  throw std::invalid_argument("flbench was built without CUDA; use --platform cpu");
}

void Testbed::push_range(const std::string& /*name*/) {}
void Testbed::pop_range() {}

void Testbed::in_process_range(const std::string& /*name*/, const std::function<void()>& body) {
  body();
}

}  // namespace flbench::harness

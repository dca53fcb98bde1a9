// SPDX-License-Identifier: Apache-2.0
// What every variant reports: the bytes, and the link that they crossed.
#pragma once

#include "backends/platforms/nvml.h"
#include "chapters/common/cpp/runtime.cuh"

namespace flbench::chapters::transfers {

class Upload : public Technique {
 public:
  Facts facts(const KernelCall& call) final {
    Facts found = {{"transfer.bytes", 1.0 * sizeof(float) * call.inputs[0].numel()}};
    std::array<char, 32> bus_id{};
    check(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), current_device()));
    const Nvml nvml(bus_id.data());
    run(call);  // so that the link is awake
    if (const auto link = nvml.pcie_link()) {
      found["transfer.pcie_generation"] = link->generation;
      found["transfer.pcie_lanes"] = link->lanes;
    }
    return found;
  }
};

}  // namespace flbench::chapters::transfers

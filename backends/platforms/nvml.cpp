// SPDX-License-Identifier: Apache-2.0
#include "backends/platforms/nvml.h"

#include <dlfcn.h>

#include <array>

namespace flbench {
namespace {

// Not every CUDA Toolkit has nvml.h, so its few constants are spelt out.
constexpr int SUCCESS = 0;
constexpr int INSUFFICIENT_SIZE = 7;
constexpr int FUNCTION_NOT_FOUND = 13;
constexpr int SM_CLOCK = 1;
constexpr int MEMORY_CLOCK = 2;
constexpr int DIE_SENSOR = 0;

/// Idling, and clocks that an administrator chose, are not throttling.
constexpr std::pair<unsigned long long, const char*> THROTTLE_CAUSES[] = {
    {0x04, "power cap"},
    {0x08, "hardware slowdown"},
    {0x60, "thermal slowdown"},
    {0x80, "power brake"}};

}  // namespace

template <class... Args>
int Nvml::call(const char* name, Args... args) const {
  void* function = library_ == nullptr ? nullptr : dlsym(library_, name);
  return function == nullptr ? FUNCTION_NOT_FOUND
                             : reinterpret_cast<int (*)(Args...)>(function)(args...);
}

Nvml::Nvml(const std::string& pci_bus_id, const char* library)
    : library_(dlopen(library, RTLD_LAZY)) {
  if (call("nvmlInit_v2") != SUCCESS ||
      call("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str(), &device_) != SUCCESS) {
    library_ = nullptr;
  }
}

GpuState Nvml::state() const {
  const auto read = [&](const char* name, int which) {
    unsigned value = 0;
    return call(name, device_, which, &value) == SUCCESS ? std::optional(value) : std::nullopt;
  };
  GpuState state{read("nvmlDeviceGetClockInfo", SM_CLOCK),
                 read("nvmlDeviceGetClockInfo", MEMORY_CLOCK),
                 read("nvmlDeviceGetTemperature", DIE_SENSOR)};

  // Counted, since a container's process IDs are not those that the driver sees.
  unsigned users = 0;
  const int status =
      call("nvmlDeviceGetComputeRunningProcesses_v3", device_, &users, static_cast<void*>(nullptr));
  if ((status == SUCCESS || status == INSUFFICIENT_SIZE) && users > 0) {
    state.other_processes = users - 1;
  }

  unsigned long long bits = 0;
  if (call("nvmlDeviceGetCurrentClocksEventReasons", device_, &bits) == SUCCESS ||
      call("nvmlDeviceGetCurrentClocksThrottleReasons", device_, &bits) == SUCCESS) {
    std::string& causes = state.throttling.emplace();
    for (const auto& [mask, cause] : THROTTLE_CAUSES) {
      if ((bits & mask) != 0) causes.append(causes.empty() ? "" : ", ").append(cause);
    }
  }
  return state;
}

std::optional<PcieLink> Nvml::pcie_link() const {
  PcieLink link{};
  const bool is_known =
      call("nvmlDeviceGetCurrPcieLinkGeneration", device_, &link.generation) == SUCCESS &&
      call("nvmlDeviceGetCurrPcieLinkWidth", device_, &link.lanes) == SUCCESS;
  return is_known ? std::optional(link) : std::nullopt;
}

std::optional<std::string> Nvml::driver_version() const {
  constexpr unsigned CAPACITY = 96;
  std::array<char, CAPACITY + 1> text{};
  if (call("nvmlSystemGetDriverVersion", text.data(), CAPACITY) != SUCCESS) return std::nullopt;
  return text.data();
}

}  // namespace flbench

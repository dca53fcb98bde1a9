// SPDX-License-Identifier: Apache-2.0
// Reads an NVIDIA GPU's state through NVML, loaded at run time. It changes no setting.
#pragma once

#include <optional>
#include <string>

namespace flbench {

/// What NVML could not tell is absent.
struct GpuState {
  std::optional<unsigned> sm_clock_mhz;
  std::optional<unsigned> memory_clock_mhz;
  std::optional<unsigned> temperature_celsius;
  std::optional<unsigned> other_processes;  ///< Besides this one, which must hold a context.
  std::optional<std::string> throttling;    ///< The causes; empty if it runs freely.
};

struct PcieLink {
  unsigned generation;
  unsigned lanes;
};

class Nvml {
 public:
  /// Without the library, or the GPU, every reading is absent.
  explicit Nvml(const std::string& pci_bus_id, const char* library = "libnvidia-ml.so.1");

  GpuState state() const;
  /// As it is now. An idle link drops to a slower generation.
  std::optional<PcieLink> pcie_link() const;
  std::optional<std::string> driver_version() const;

 private:
  /// Returns NVML's status.
  template <class... Args>
  int call(const char* name, Args... args) const;

  void* library_;
  void* device_ = nullptr;
};

}  // namespace flbench

// SPDX-License-Identifier: Apache-2.0
// A process that is set up for measuring.
#pragma once

#include "harness/check/global_switches.h"
#include "harness/testbed/testbed.h"
#include "reports/run/protocol.h"

namespace flbench::harness {

/// The process that the harness is in. Only the C++ worker registers the flagos device, since
/// Python's functions need autograd on plain GPU tensors.
enum class Process { Worker, Python };

class Lab {
 public:
  /// Loads the libraries of plugins and kernels, and pins threads and precision. A process has one
  /// at a time. Throws std::invalid_argument.
  explicit Lab(protocol::Settings settings, Process process = Process::Worker);

  const protocol::Settings& settings() const { return settings_; }
  Testbed& testbed() const { return *testbed_; }
  c10::Device device() const { return testbed_->device(); }
  const GlobalSwitches& switches() const { return *switches_; }
  double cache_bytes() const;
  std::optional<double> theoretical_gbps() const;
  Json environment() const;
  /// For each of the settings' kernel files, the variants that it brings.
  const std::vector<std::vector<std::string>>& kernel_variants() const { return kernel_variants_; }

  /// Told of each variant before its code runs, and with an empty name afterwards.
  std::function<void(const std::string&)> on_variant = [](const std::string& /*name*/) {};

 private:
  protocol::Settings settings_;
  std::unique_ptr<Testbed> testbed_;
  std::optional<GlobalSwitches> switches_;
  std::vector<std::vector<std::string>> kernel_variants_;
};

}  // namespace flbench::harness

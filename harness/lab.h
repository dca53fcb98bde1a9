// SPDX-License-Identifier: Apache-2.0
// A process that is set up for measuring.
#pragma once

#include "harness/testbed/testbed.h"
#include "reports/protocol.h"

namespace flbench::harness {

class Lab {
 public:
  /// Loads the plugins, registers the flagos device, and pins threads and precision. A process has
  /// one. Throws std::invalid_argument.
  explicit Lab(protocol::Settings settings);

  const protocol::Settings& settings() const { return settings_; }
  Testbed& testbed() const { return *testbed_; }
  c10::Device device() const { return testbed_->device(); }
  double cache_bytes() const;
  std::optional<double> theoretical_gbps() const;
  Json environment() const;

  /// Told of each variant before its code runs, and with an empty name afterwards.
  std::function<void(const std::string&)> on_variant = [](const std::string& /*name*/) {};

 private:
  protocol::Settings settings_;
  std::unique_ptr<Testbed> testbed_;
};

}  // namespace flbench::harness

// SPDX-License-Identifier: Apache-2.0
// Runs one call of a variant under Nsight Compute or Nsight Systems.
#pragma once

#include "reports/counters/counter_set.h"
#include "runner/processes/process.h"
#include "runner/sweep/sweep_options.h"

namespace flbench::runner {

class Profiler {
 public:
  /// `tool` is ncu or nsys. It is at `path`, or else is looked for.
  Profiler(std::string tool, const std::string& path, std::vector<std::string> arguments);

  bool has_counters() const { return tool_ == "ncu"; }
  /// Throws std::invalid_argument unless the tool is installed.
  void require() const;

  /// Where the tool's own report of a variant goes.
  std::filesystem::path report_path(const std::filesystem::path& folder, const Case& of,
                                    const std::string& variant) const;
  Invocation command(const protocol::Settings& settings, const Case& of, const std::string& variant,
                     const std::filesystem::path& report) const;

  /// Runs command(). An earlier report is replaced only by a new one. Throws std::invalid_argument.
  void record(const protocol::Settings& settings, const Case& of, const std::string& variant,
              const std::filesystem::path& report, double timeout_seconds) const;
  /// Throws std::invalid_argument.
  metrics::Metrics counters(const std::filesystem::path& report) const;

  /// What ncu collects. Without one, it is the full set.
  std::optional<ncu::CounterSet> counter_set;

 private:
  std::string tool_;
  std::string wanted_;
  std::string program_;  ///< Empty if it is not installed.
  std::vector<std::string> arguments_;
};

}  // namespace flbench::runner

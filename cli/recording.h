// SPDX-License-Identifier: Apache-2.0
// What `run` and `verify` share: a sweep, the files that it goes to, and its exit status.
#pragma once

#include "cli/commands.h"

namespace flbench::cli {

struct RecordingOptions {
  runner::SweepOptions sweep;
  std::optional<std::string> shard;
  std::optional<std::string> json;
  std::optional<std::string> out_dir;
  std::optional<std::string> csv;
  std::optional<std::string> google_benchmark_json;
  std::optional<std::string> traces;
  std::optional<std::string> eval_results;
  std::optional<std::string> baseline_times;
  bool resume = false;
};

void add_recording_options(CLI::App& parser, RecordingOptions& options);

/// Checks every output before it measures, and prints `report` at the end or on an interrupt.
int record_sweep(RecordingOptions options, const std::function<std::string(const Run&)>& report);

}  // namespace flbench::cli

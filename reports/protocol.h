// SPDX-License-Identifier: Apache-2.0
// What the runner and a worker say to each other: one line of JSON each way, in turn.
//
//   {"task": "start", "settings"}                       {"environment"}
//   {"task": "list"}                                    {"benchmarks"}
//   {"task": "plan", "selection"}                       {"cases": [case and "variants"]}
//   {"task": "measure", case, "variants", "thorough"}   {"results", "metric_info"}
//   {"task": "audit", "benchmark"}                      {"findings"}
//
// Any reply may instead be {"bad_input": message}, or {"fatal": message} from a worker that stops.
#pragma once

#include "reports/run.h"

namespace flbench::protocol {

inline constexpr int SOCKET_FD = 3;
/// A file in memory where the worker notes the variant it is in. It survives a crash, and unlike a
/// message it wakes no other process between samples.
inline constexpr int BREADCRUMB_FD = 4;
inline constexpr size_t BREADCRUMB_BYTES = 256;
/// A field of a result that is wrong: the seed of the inputs that showed it.
inline constexpr const char* FAILING_SEED = "failing_seed";

struct Settings {
  std::string platform = "auto";
  std::vector<std::string> plugins;
  int gpu = -1;        ///< Negative to go by `local_rank`.
  int local_rank = 0;  ///< Taken modulo the number of GPUs.
  int threads = 0;     ///< 0 for as many as this process can keep busy.
  uint32_t seed = 0;
  int warmup = -1;              ///< Negative to leave it to the benchmark.
  double budget_seconds = 0.2;  ///< For sampling one variant in one round.
  double precision_pct = 1;     ///< The half-width of the median's interval that ends sampling.
  double peak_gbps = 0;         ///< The memory's theoretical peak; 0 to ask the device.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Settings, platform, plugins, gpu, local_rank, threads, seed,
                                   warmup, budget_seconds, precision_pct, peak_gbps)

/// An empty list stands for the usual choices.
struct Selection {
  std::vector<std::string> benchmarks;
  std::vector<std::string> variants;
  std::vector<std::string> timers;
  /// Values for shape, dtype, pass and any other parameter. Every combination is a case.
  std::map<std::string, std::vector<std::string>> params;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Selection, benchmarks, variants, timers, params)

}  // namespace flbench::protocol

// SPDX-License-Identifier: Apache-2.0
// What the runner and a worker say to each other: one line of JSON each way, in turn.
//
//   {"task": "start", "settings"}                       {"environment", "kernel_variants", "notes"}
//   {"task": "list"}                                    {"benchmarks"}
//   {"task": "plan", "selection"}                       {"cases": [case, "variants", "lacking"]}
//   {"task": "measure", case, "variants", "thorough"}   {"results", "metric_info"}
//   {"task": "audit", "benchmark"}                      {"findings"}
//   {"task": "tuning", case}                            {"tuning"}
//   {"task": "profile", case, "variant"}                {}
//   {"task": "build", "benchmarks"}                     {}, from the worker for problems alone
//
// `flbench ab` speaks to the workers of other builds, so fields are only ever added. A worker that
// is given requests as arguments carries them out and replies to none, which suits a profiler.
//
// Python's replies to "start" and "measure" also have "sources": the user's files that it has
// loaded since its last such reply.
//
// Any reply may instead be {"bad_input": message}, or {"fatal": message} from a worker that stops.
#pragma once

#include "reports/run/run.h"

namespace flbench::protocol {

inline constexpr int SOCKET_FD = 3;
/// A file in memory where the worker notes the variant it is in. It survives a crash, and unlike a
/// message it wakes no other process between samples.
inline constexpr int BREADCRUMB_FD = 4;
inline constexpr size_t BREADCRUMB_BYTES = 256;
/// A field of a result that is wrong: the seed of the inputs that showed it.
inline constexpr const char* FAILING_SEED = "failing_seed";
/// The NVTX range around the one call of a "profile" task.
inline constexpr const char* PROFILED_RANGE = "flbench";

/// The most cases that one command takes.
inline constexpr size_t MAX_CASES = 100000;

/// A user's kernel: a shared library, or a function in a Python file.
struct KernelFile {
  std::string name;  ///< Of its variant.
  std::string path;
  std::string function;   ///< Python only.
  std::string benchmark;  ///< Python only: the operator that it computes.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelFile, name, path, function, benchmark)

inline bool is_python(std::string_view path) {
  return path.ends_with(".py");
}

/// What --problem and its companions ask for. The worker for them is python/flbench/_judge.
struct Problems {
  std::string path;                    ///< A problem or a set of them; empty if there is none.
  std::vector<std::string> solutions;  ///< Files, and folders of them.
  double timeout_seconds = 0;          ///< For one solution on one case.
  double atol = -1;                    ///< Unless both are negative, they replace the tolerance.
  double rtol = -1;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Problems, path, solutions, timeout_seconds, atol,
                                                rtol)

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
  std::vector<KernelFile> kernels;
  std::vector<std::string> peers;
  /// The least share of a variant's GPU time that its author's own kernels must take.
  double min_own_share_pct = 0;
  Problems problems;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Settings, platform, plugins, gpu, local_rank,
                                                threads, seed, warmup, budget_seconds,
                                                precision_pct, peak_gbps, kernels, peers,
                                                min_own_share_pct, problems)

/// The most elements in the shape of a small edge case.
constexpr double MAX_SMALL_ELEMENTS = 1 << 19;

/// An empty list stands for the usual choices.
struct Selection {
  std::vector<std::string> benchmarks;
  std::vector<std::string> variants;
  std::vector<std::string> timers;
  /// Values for shape, dtype, pass and any other parameter. Every combination is a case.
  std::map<std::string, std::vector<std::string>> params;
  double max_elements = 0;  ///< If positive, cases with a larger shape are left out.
  std::string only;         ///< "standard" or "edge", to verify those cases alone.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Selection, benchmarks, variants, timers, params,
                                                max_elements, only)

}  // namespace flbench::protocol

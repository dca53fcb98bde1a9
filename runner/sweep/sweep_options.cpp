// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep/sweep_options.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/platforms/tuning_table.h"
#include "runner/compile/user_files.h"
#include "support/environment.h"
#include "support/text.h"

namespace flbench::runner {

std::vector<std::string> SweepOptions::solutions() const {
  std::vector<std::string> all = kernels;
  all.insert(all.end(), solution_paths.begin(), solution_paths.end());
  return all;
}

std::vector<std::string> SweepOptions::inputs() const {
  std::vector<std::string> all = settings.plugins;
  std::ranges::transform(solutions(), std::back_inserter(all), kernel_path);
  all.insert(all.end(), {workload_path, settings.problems.path, own_tuning_table(),
                         environment_value("FLAGOS_BACKEND_CONFIG")});
  return all;
}

std::string replay_command(const Result& result, const SweepOptions& options) {
  const protocol::Settings& settings = options.settings;
  const bool is_timed = result.of.timer != NO_TIMER;
  std::vector<std::string> words = {options.program, is_timed ? "run" : "verify",
                                    result.of.benchmark};
  const auto flag = [&](const std::string& name, const auto& value) {
    const std::string text = fmt::format("{}", value);
    if (text.starts_with('-')) return words.push_back("--" + name + "=" + text);
    words.insert(words.end(), {"--" + name, text});
  };
  flag("platform", settings.platform);
  for (const auto& [name, value] : result.of.params) {
    const bool has_flag = name == "shape" || name == "dtype" || name == "pass";
    has_flag ? flag(name, value) : flag("param", fmt::format("{}={}", name, value));
  }
  flag("variant", result.variant);
  flag("seed", settings.seed);
  if (is_timed) flag("timer", result.of.timer);
  if (settings.gpu >= 0) flag("gpu", settings.gpu);
  if (settings.threads > 0) flag("threads", settings.threads);
  if (settings.peak_gbps > 0) flag("peak-gbps", settings.peak_gbps);
  if (settings.min_own_share_pct > 0) flag("min-own-share", settings.min_own_share_pct);
  if (options.timeout_seconds != SweepOptions().timeout_seconds) {
    flag("timeout", options.timeout_seconds);
  }
  for (const std::string& plugin : settings.plugins) flag("plugin", plugin);
  for (const std::string& kernel : options.kernels) flag("kernel", kernel);
  if (!settings.problems.path.empty()) flag("problem", settings.problems.path);
  for (const std::string& path : options.solution_paths) flag("solutions", path);
  if (settings.problems.atol >= 0) flag("atol", settings.problems.atol);
  if (settings.problems.rtol >= 0) flag("rtol", settings.problems.rtol);
  if (std::ranges::count(settings.peers, result.variant) > 0) flag("peers", result.variant);
  return text::shell_command(words);
}

}  // namespace flbench::runner

// SPDX-License-Identifier: Apache-2.0
#include "runner/processes/worker_slot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "reports/run/run_json.h"
#include "runner/compile/user_files.h"
#include "runner/processes/worker_command.h"
#include "support/text.h"

namespace flbench::runner {
namespace {

/// The worker for problems holds each solution to the limit itself.
constexpr double UNLIMITED_SECONDS = 1e9;

protocol::Settings settings_to_send(const SweepOptions& options) {
  protocol::Settings settings = options.settings;
  if (!settings.problems.path.empty()) {
    settings.problems.solutions = options.solutions();
    settings.problems.timeout_seconds = options.timeout_seconds;
    return settings;
  }
  settings.kernels = name_kernels(options.kernels, options.selection.benchmarks);
  return with_libraries(std::move(settings));
}

/// Such a result may be innocent: after one kernel leaks memory, the next to allocate fails.
bool is_out_of_memory(const Result& result) {
  const auto says = [&](const char* word) {
    return strcasestr(result.reason.c_str(), word) != nullptr;
  };
  return result.status == Status::Failed && (says("memory") || says("bad_alloc"));
}

}  // namespace

WorkerSlot::WorkerSlot(const SweepOptions& options)
    : settings_(settings_to_send(options)),
      command_(worker_command(settings_, options.prefix)),
      timeout_seconds_(settings_.problems.path.empty() ? options.timeout_seconds
                                                       : UNLIMITED_SECONDS),
      code_(options, settings_),
      worker_(std::in_place, settings_, command_),
      environment_(worker_->environment()) {
  // Were the GPU to drop out, "auto" would continue on the CPU.
  settings_.platform = environment_.at("platform");
  code_.add_sources(worker_->start_reply());
  environment_.update(code_.digests());
  for (const Json& names : worker_->start_reply().value("kernel_variants", Json::array())) {
    kernels_.insert(kernels_.end(), names.begin(), names.end());
  }
  for (const Json& note : worker_->start_reply().value("notes", Json::array())) {
    fmt::print(stderr, "flbench: warning: {}\n", text::printable(as_text(note)));
  }
}

Worker& WorkerSlot::worker() {
  if (worker_) return *worker_;
  code_.require_unchanged();
  has_measured_ = false;
  return worker_.emplace(settings_, command_);
}

void WorkerSlot::build_solutions(const std::set<std::string>& problems) {
  if (settings_.problems.path.empty()) return;
  worker().ask({{"task", "build"}, {"benchmarks", problems}}, timeout_seconds_);
}

Run WorkerSlot::measure(const Case& of, const std::vector<std::string>& variants, bool thorough) {
  // The worker for problems gives each solution a process of its own.
  if (!settings_.problems.path.empty()) return measure_together(of, variants, thorough);
  const bool is_alone = variants.size() == 1 && !(worker_ && has_measured_);
  Run together = measure_together(of, variants, thorough);
  const auto victim = std::ranges::find_if(together.results, is_out_of_memory);
  if (is_alone || victim == together.results.end()) return together;
  // Each has a new worker to itself, and the first that still fails is the culprit.
  std::vector<std::string> suspects = variants;
  std::ranges::stable_partition(suspects,
                                [&](const auto& name) { return name == victim->variant; });
  Run apart;
  for (const std::string& variant : suspects) {
    stop_worker();
    Run alone = measure_together(of, {variant}, thorough);
    if (alone.results.at(0).status == Status::Failed) return alone;
    apart.metric_info.merge(alone.metric_info);
    apart.results.push_back(std::move(alone.results[0]));
  }
  stop_worker();
  return apart;
}

Run WorkerSlot::measure_together(const Case& of, const std::vector<std::string>& variants,
                                 bool thorough) {
  Json request = to_json(of);
  request.update({{"task", "measure"}, {"variants", variants}, {"thorough", thorough}});
  Run run;
  try {
    const Json reply = worker().ask(request, timeout_seconds_);
    has_measured_ = true;
    code_.add_sources(reply);
    run.metric_info = catalog_from_json(reply.at("metric_info"));
    for (const Json& json : reply.at("results")) run.results.push_back(result_from_json(json));
  } catch (const WorkerLost& lost) {
    stop_worker();
    const bool has_culprit = std::ranges::count(variants, lost.variant) > 0;
    for (const std::string& variant : variants) {
      if (has_culprit && variant != lost.variant) continue;
      run.results.push_back({of, variant, Status::Failed, lost.what()});
    }
  }
  return run;
}

}  // namespace flbench::runner

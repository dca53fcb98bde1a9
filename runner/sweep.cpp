// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep.h"

#include <fmt/format.h>

#include <algorithm>

#include "reports/run_json.h"
#include "runner/progress.h"
#include "support/text.h"

namespace flbench::runner {
namespace {

Json with_shard(Json environment, const Shard& shard) {
  if (shard.count > 1) environment["shard"] = shard.text();
  return environment;
}

std::string replay_command(const Result& result, const SweepOptions& options) {
  const protocol::Settings& settings = options.settings;
  const bool is_timed = result.of.timer != NO_TIMER;
  std::vector<std::string> words = {options.program, is_timed ? "run" : "verify",
                                    result.of.benchmark};
  const auto flag = [&](const std::string& name, const auto& value) {
    words.insert(words.end(), {"--" + name, fmt::format("{}", value)});
  };
  flag("platform", settings.platform);
  for (const auto& [name, value] : result.of.params) {
    const bool has_flag = name == "shape" || name == "dtype" || name == "pass";
    has_flag ? flag(name, value) : flag("param", fmt::format("{}={}", name, value));
  }
  flag("variant", result.variant);
  flag("seed", result.extra.is_object() ? result.extra.value(protocol::FAILING_SEED, settings.seed)
                                        : settings.seed);
  if (is_timed) flag("timer", result.of.timer);
  if (settings.gpu >= 0) flag("gpu", settings.gpu);
  if (settings.threads > 0) flag("threads", settings.threads);
  if (settings.peak_gbps > 0) flag("peak-gbps", settings.peak_gbps);
  if (options.timeout_seconds != SweepOptions().timeout_seconds) {
    flag("timeout", options.timeout_seconds);
  }
  for (const std::string& plugin : settings.plugins) flag("plugin", plugin);
  return text::shell_command(words);
}

}  // namespace

Sweep::Sweep(SweepOptions options)
    : options_(std::move(options)),
      worker_(std::in_place, options_.settings),
      ledger_(with_shard(worker_->environment(), options_.shard)) {
  // Were the GPU to drop out, "auto" would go on with the CPU.
  options_.settings.platform = worker_->environment().at("platform");
  const Json request = {{"task", "plan"}, {"selection", options_.selection}};
  const Json cases = worker_->ask(request, START_TIMEOUT_SECONDS).at("cases");
  for (size_t index = 0; index < cases.size(); ++index) {
    if (!options_.shard.owns(index)) continue;
    plan_.push_back({case_from_json(cases[index]), cases[index].at("variants")});
  }
}

std::vector<std::string> Sweep::due(const Planned& planned, size_t round) const {
  std::vector<std::string> variants = planned.variants;
  std::erase_if(variants,
                [&](const auto& name) { return !ledger_.needs(planned.of, name, round); });
  return variants;
}

void Sweep::run(const std::function<void()>& checkpoint) {
  for (const Planned& planned : plan_) ledger_.expect(planned.of, planned.variants);
  const Progress progress;
  for (size_t round = 0; round < options_.rounds; ++round) {
    for (size_t index = 0; index < plan_.size(); ++index) {
      const Planned& planned = plan_[index];
      progress.show(round * plan_.size() + index, options_.rounds * plan_.size(),
                    fmt::format("round {}: {}", round + 1, describe(planned.of)));
      // Every attempt settles at least one variant.
      for (auto variants = due(planned, round); !variants.empty(); variants = due(planned, round)) {
        attempt(planned.of, variants, round);
        checkpoint();
      }
    }
    worker_.reset();
  }
  ledger_.set_complete(true);
}

void Sweep::attempt(const Case& of, const std::vector<std::string>& variants, size_t round) {
  if (!worker_) worker_.emplace(options_.settings);
  Json request = to_json(of);
  request.update({{"task", "measure"}, {"variants", variants}, {"thorough", round == 0}});
  try {
    const Json reply = worker_->ask(request, options_.timeout_seconds);
    ledger_.describe_metrics(catalog_from_json(reply.at("metric_info")));
    for (const Json& json : reply.at("results")) {
      Result result = result_from_json(json);
      // Such a kernel may have left a thread running, or memory taken.
      if (result.status == Status::Invalid || result.status == Status::Failed) worker_.reset();
      record(std::move(result));
    }
  } catch (const WorkerLost& lost) {
    worker_.reset();
    const bool has_culprit = std::ranges::count(variants, lost.variant) > 0;
    for (const std::string& variant : variants) {
      if (!has_culprit || variant == lost.variant)
        record({of, variant, Status::Failed, lost.what()});
    }
  }
}

void Sweep::record(Result result) {
  if (is_failure(result.status)) result.replay = replay_command(result, options_);
  ledger_.add(std::move(result));
}

}  // namespace flbench::runner

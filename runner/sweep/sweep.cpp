// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep/sweep.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/sweep/extra_rounds.h"
#include "runner/sweep/progress.h"
#include "support/text.h"

namespace flbench::runner {
namespace {

Json with_shard(Json environment, const Shard& shard) {
  if (shard.count > 1) environment["shard"] = shard.text();
  return environment;
}

/// As for `verify`, to choose a shape or an option is to do without the edge cases.
bool wants_screening(const SweepOptions& options) {
  const auto keeps_edges = [](const auto& list) {
    return list.first == "dtype" || list.first == "pass";
  };
  return !options.kernels.empty() && !options.workload &&
         std::ranges::count(options.selection.timers, NO_TIMER) == 0 &&
         std::ranges::all_of(options.selection.params, keeps_edges);
}

}  // namespace

Sweep::Sweep(SweepOptions options)
    : options_(std::move(options)),
      slot_(options_),
      store_(with_shard(slot_.environment(), options_.shard)) {
  options_.settings.platform = slot_.settings().platform;
  std::vector<Planned> all = plan_sweep(slot_, options_);
  case_count_ = all.size();
  for (size_t index = 0; index < all.size(); ++index) {
    // Shards count the unfit cases too, since their devices may differ in what is free.
    if (!options_.shard.owns(index)) continue;
    (all[index].unfit.empty() ? plan_ : unfit_).push_back(std::move(all[index]));
  }
}

void Sweep::resume(Run earlier) {
  const Run current{store_.environment()};
  for (const char* name : {"platform", "device", "threads", "cpu_capability", "capabilities",
                           "torch", "commit", "build_flags", "seed", "shard", "kernels"}) {
    const std::string then = earlier.field({}, name);
    const std::string now = current.field({}, name);
    if (then == now) continue;
    throw std::invalid_argument(
        fmt::format("cannot resume: the file has {} '{}' and this run has '{}'; match it, or "
                    "write another file",
                    name, then, now));
  }
  slot_.code().resume(earlier.environment);
  store_ = ResultStore(std::move(earlier));
}

std::vector<std::string> Sweep::due(const Planned& planned, size_t round) const {
  std::vector<std::string> variants = planned.variants;
  std::erase_if(variants, [&](const auto& name) { return !store_.needs(planned.of, name, round); });
  return variants;
}

void Sweep::begin() {
  for (const Planned& planned : plan_) store_.expect(planned.of, planned.variants, options_.rounds);
  for (const Planned& planned : unfit_) {
    fmt::print(stderr, "flbench: warning: {}, so it is left out\n", text::printable(planned.unfit));
    store_.leave_out(planned.of, planned.unfit);
  }
  if (options_.workload) store_.describe_metrics(workload_catalog());
  const auto is_due = [&](const Planned& planned) { return !due(planned, 0).empty(); };
  if (!wants_screening(options_) || std::ranges::none_of(plan_, is_due)) return;
  screening_.emplace(slot_, plan_);
  for (const Planned& planned : plan_) {
    for (const std::string& variant : due(planned, 0)) {
      const Result* edge = screening_->failure(planned.of, variant);
      if (edge == nullptr) continue;
      record(planned,
             {planned.of, variant, edge->status,
              fmt::format("on the edge case {}, {}", describe(edge->of.params), edge->reason),
              replay_command(*edge, options_)});
    }
  }
}

void Sweep::run(const std::function<void()>& checkpoint) {
  for (size_t round = 0; round < options_.rounds; ++round) run_round(round, checkpoint);
}

void Sweep::run_round(size_t round, const std::function<void()>& checkpoint) {
  if (round == 0) begin();
  const Progress progress;
  for (size_t index = 0; index < plan_.size(); ++index) {
    const Planned& planned = plan_[index];
    progress.show(round * plan_.size() + index, options_.rounds * plan_.size(),
                  fmt::format("round {}: {}", round + 1, describe(planned.of)));
    visit(planned, round, checkpoint);
  }
  slot_.stop_worker();
}

bool Sweep::run_extra_round(const std::set<Case>& cases, const std::function<bool()>& may_continue,
                            const std::function<void()>& checkpoint) {
  slot_.set_budget(EXTRA_ROUND_BUDGET * options_.settings.budget_seconds);
  const Progress progress;
  size_t done = 0;
  for (const Planned& planned : plan_) {
    const size_t round = store_.rounds_of(planned.of);
    if (!cases.contains(planned.of) || round == 0 || round >= MAX_ROUNDS || !may_continue())
      continue;
    progress.show(done++, cases.size(),
                  fmt::format("extra round {}: {}", round + 1, describe(planned.of)));
    visit(planned, round, checkpoint);
  }
  slot_.stop_worker();
  return done > 0;
}

void Sweep::visit(const Planned& planned, size_t round, const std::function<void()>& checkpoint) {
  // Every attempt settles at least one variant.
  for (auto variants = due(planned, round); !variants.empty(); variants = due(planned, round)) {
    attempt(planned, variants, round);
    has_measured_ = true;
    checkpoint();
  }
}

void Sweep::attempt(const Planned& planned, const std::vector<std::string>& variants,
                    size_t round) {
  Run part = slot_.measure(planned.of, variants, round == 0);
  store_.describe_metrics(std::move(part.metric_info));
  store_.note(slot_.code().digests());
  for (Result& result : part.results) {
    // Such a kernel may have left a thread running, or memory taken.
    if (result.status == Status::Invalid || result.status == Status::Failed) slot_.stop_worker();
    if (is_failure(result.status)) result.replay = replay_command(result, options_);
    record(planned, std::move(result));
  }
}

void Sweep::record(const Planned& planned, Result result) {
  if (screening_) screening_->annotate(result);
  if (planned.calls > 0) result.metrics[WORKLOAD_CALLS] = planned.calls;
  if (const std::string other = planned.versus(result.variant); !other.empty())
    result.extra[VERSUS] = other;
  store_.add(std::move(result));
}

}  // namespace flbench::runner

// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep/screening.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "runner/sweep/progress.h"
#include "support/text.h"

namespace flbench::runner {
namespace {

/// A function that compiles for each shape would otherwise take minutes.
constexpr auto TIME_FOR_EDGES = std::chrono::seconds(20);

/// What the passes and timers of a case have in common.
Case inputs_of(Case of) {
  of.params.erase("pass");
  of.timer.clear();
  return of;
}

/// Those that are not in the plan, where they are verified anyway.
std::vector<Planned> edge_cases(WorkerSlot& slot, const std::vector<Planned>& plan) {
  std::map<std::string, std::set<std::string>> dtypes;
  std::set<Case> timed;
  for (const Planned& planned : plan) {
    std::set<std::string>& own = dtypes[planned.of.benchmark];
    if (planned.of.params.contains("dtype")) own.insert(planned.of.param("dtype"));
    timed.insert(inputs_of(planned.of));
  }
  std::vector<Planned> edges;
  for (const auto& [benchmark, own] : dtypes) {
    protocol::Selection selection{.benchmarks = {benchmark},
                                  .timers = {std::string(NO_TIMER)},
                                  .max_elements = protocol::MAX_SMALL_ELEMENTS};
    if (!own.empty()) selection.params["dtype"].assign(own.begin(), own.end());
    std::ranges::move(plan_selection(slot, selection), std::back_inserter(edges));
  }
  std::erase_if(edges, [&](const Planned& edge) { return timed.contains(inputs_of(edge.of)); });
  return edges;
}

/// A Python function's backward is checked with its forward, so stock's is too.
bool stock_is_wrong(WorkerSlot& slot, const Case& of) {
  if (!has_variant(slot, of.benchmark, "stock")) return false;
  Case forward = of;
  forward.params["pass"] = "forward";
  return std::ranges::any_of(std::set{of, forward}, [&](const Case& one) {
    return slot.measure(one, {"stock"}, false).results.at(0).status == Status::Wrong;
  });
}

}  // namespace

Screening::Subject Screening::subject_of(const Case& of, const std::string& kernel) {
  const std::string pass = of.param("pass");
  return {of.benchmark, kernel, of.param("dtype"), pass == TRAINING_FORWARD ? "forward" : pass};
}

Screening::Screening(WorkerSlot& slot, const std::vector<Planned>& plan) {
  for (const Planned& planned : plan) {
    for (const std::string& kernel : planned.kernels) records_[subject_of(planned.of, kernel)];
  }
  const std::vector<Planned> edges = edge_cases(slot, plan);
  if (edges.empty()) return;
  {
    const Progress progress;
    const auto deadline = std::chrono::steady_clock::now() + TIME_FOR_EDGES;
    for (size_t i = 0; i < edges.size(); ++i) {
      const Case& of = edges[i].of;
      progress.show(i, edges.size(), "edge case: " + describe(of));
      for (const std::string& kernel : edges[i].kernels) {
        const auto known = records_.find(subject_of(of, kernel));
        if (known == records_.end() || known->second.failure) continue;
        if (std::chrono::steady_clock::now() > deadline) {
          ++known->second.untried;
        } else {
          try_case(slot, of, kernel, known->second);
        }
      }
    }
  }
  summarize();
}

void Screening::try_case(WorkerSlot& slot, const Case& of, const std::string& kernel,
                         Record& record) {
  Result result = std::move(slot.measure(of, {kernel}, false).results.at(0));
  if (!is_failure(result.status)) {
    ++(result.status == Status::Ok ? record.passed : record.declined);
  } else if (result.status == Status::Failed && slot.has_worker()) {
    record.errors.push_back(std::move(result));
  } else if (result.status == Status::Wrong && stock_is_wrong(slot, of)) {
    record.like_stock.push_back(std::move(result));
  } else {
    if (result.status == Status::Invalid) slot.stop_worker();  // it may have left a thread running
    record.failure = std::move(result);
  }
}

void Screening::summarize() const {
  std::map<std::string, std::map<std::string, int64_t>> by_kernel;
  for (const auto& [subject, record] : records_) {
    auto& counts = by_kernel[subject[1]];
    counts["passed"] += record.passed;
    counts["declined"] += record.declined;
    counts["raised an error"] += std::ssize(record.errors);
    counts["wrong as stock is"] += std::ssize(record.like_stock);
    counts["failed"] += record.failure ? 1 : 0;
    counts["not tried"] += record.untried;
  }
  for (auto& [kernel, counts] : by_kernel) {
    std::string line = fmt::format("edge cases of {}: {} passed", kernel, counts["passed"]);
    for (const char* kind :
         {"declined", "raised an error", "wrong as stock is", "failed", "not tried"}) {
      if (counts[kind] > 0) line += fmt::format(", {} {}", counts[kind], kind);
    }
    fmt::print(stderr, "flbench: {}\n", text::printable(line));
  }
}

const Result* Screening::failure(const Case& of, const std::string& kernel) const {
  const auto known = records_.find(subject_of(of, kernel));
  return known != records_.end() && known->second.failure ? &*known->second.failure : nullptr;
}

void Screening::annotate(Result& result) const {
  const auto known = records_.find(subject_of(result.of, result.variant));
  if (known == records_.end() || result.status != Status::Ok) return;
  const Record& record = known->second;
  if (!record.errors.empty()) {
    result.warn(fmt::format("it raises an error on edge cases: {} of them, such as {}: {}",
                            record.errors.size(), describe(record.errors[0].of.params),
                            record.errors[0].reason));
  }
  if (!record.like_stock.empty()) {
    result.warn(
        fmt::format("it is wrong on edge cases on which stock is too: {} of them, such as {}",
                    record.like_stock.size(), describe(record.like_stock[0].of.params)));
  }
  if (record.untried > 0) {
    result.warn(
        fmt::format("time ran out for edge cases: {} were not tried; `flbench verify` tries all",
                    record.untried));
  }
}

}  // namespace flbench::runner

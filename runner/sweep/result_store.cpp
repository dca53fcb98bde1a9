// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep/result_store.h"

#include <algorithm>
#include <utility>

#include "reports/import/json_fields.h"
#include "reports/run/rounds.h"
#include "reports/run/run_json.h"

namespace flbench::runner {

ResultStore::ResultStore(Json environment) : head_{std::move(environment)} {}

ResultStore::ResultStore(Run earlier) : head_(std::move(earlier)) {
  // A file that does not list what it lacks wanted as many rounds as any result has.
  const bool is_unlisted = !head_.is_complete() && !head_.extra.contains(OUTSTANDING);
  size_t most_rounds = 1;
  for (const Result& result : head_.results)
    most_rounds = std::max(most_rounds, result.samples_us.size());
  for (Result& result : std::exchange(head_.results, {})) {
    Entry& known = entry(result.of);
    if (is_unlisted) known.rounds_wanted[result.variant] = most_rounds;
    known.results.push_back(std::move(result));
  }
  if (head_.extra.contains(LEFT_OUT)) {
    for (const Json& json : fields::list(head_.extra, LEFT_OUT))
      leave_out(case_from_json(json), as_text(json.value("reason", Json(""))));
    head_.extra.erase(LEFT_OUT);
  }
  if (!head_.extra.contains(OUTSTANDING)) return;
  for (const Json& json : fields::list(head_.extra, OUTSTANDING)) {
    const Json& wanted = fields::object(json, "rounds");
    for (const auto& [variant, unused] : wanted.items()) {
      const double rounds = fields::number(wanted, variant.c_str()).value_or(1);
      entry(case_from_json(json)).rounds_wanted[variant] =
          static_cast<size_t>(std::clamp(rounds, 1.0, 1e6));
    }
  }
  head_.extra.erase(OUTSTANDING);
}

ResultStore::Entry& ResultStore::entry(const Case& of) {
  const auto [place, is_new] = places_.try_emplace(of, entries_.size());
  return is_new ? entries_.emplace_back(Entry{of}) : entries_[place->second];
}

bool ResultStore::Entry::needs(const std::string& variant, size_t round) const {
  const auto result = std::ranges::find(results, variant, &Result::variant);
  if (result == results.end()) return true;
  return result->status == Status::Ok && of.timer != NO_TIMER && result->samples_us.size() <= round;
}

std::map<std::string, size_t> ResultStore::Entry::outstanding() const {
  std::map<std::string, size_t> lacking = rounds_wanted;
  std::erase_if(lacking, [&](const auto& want) { return !needs(want.first, want.second - 1); });
  return lacking;
}

void ResultStore::expect(const Case& of, const std::vector<std::string>& variants, size_t rounds) {
  Entry& known = entry(of);
  known.order = variants;
  for (const std::string& variant : variants)
    known.rounds_wanted[variant] = std::max(known.rounds_wanted[variant], rounds);
}

void ResultStore::leave_out(const Case& of, const std::string& reason) {
  left_out_[of] = reason;
}

bool ResultStore::needs(const Case& of, const std::string& variant, size_t round) const {
  return entries_[places_.at(of)].needs(variant, round);
}

size_t ResultStore::rounds_of(const Case& of) const {
  size_t most = 0;
  for (const Result& result : entries_[places_.at(of)].results)
    most = std::max(most, result.samples_us.size());
  return most;
}

bool ResultStore::is_finished(const Case& of) const {
  return places_.contains(of) && entries_[places_.at(of)].outstanding().empty();
}

void ResultStore::add(Result round) {
  if (!step_.is_null()) step_["results"].push_back(to_json(round));
  Entry& known = entry(round.of);
  auto& results = known.results;
  const auto total = std::ranges::find(results, round.variant, &Result::variant);
  if (total != results.end()) {
    add_round(*total, std::move(round));
  } else {
    results.push_back(std::move(round));
    std::ranges::stable_sort(results, {}, [&](const Result& result) {
      return std::ranges::find(known.order, result.variant);
    });
  }
  derive_metrics(results);
  for (const Result& result : results) {
    for (const auto& [key, value] : result.metrics) head_.metric_info.emplace(key, head_.info(key));
  }
}

void ResultStore::describe_metrics(metrics::Catalog catalog) {
  if (!step_.is_null() && !catalog.empty()) step_["metric_info"].update(to_json(catalog));
  head_.metric_info.merge(catalog);
}

void ResultStore::note(const Json& fields) {
  Json longer = head_.environment;
  longer.merge_patch(fields);
  if (longer == head_.environment) return;
  if (!step_.is_null()) step_["environment"] = fields;
  head_.environment = std::move(longer);
}

Json ResultStore::take_step() {
  return std::exchange(step_, Json::object());
}

void ResultStore::replay(const Json& step) {
  note(fields::object(step, "environment"));
  describe_metrics(catalog_from_json(fields::object(step, "metric_info")));
  for (const Json& json : fields::list(step, "results")) add(result_from_json(json));
}

bool ResultStore::empty() const {
  return std::ranges::all_of(entries_, [](const Entry& known) { return known.results.empty(); });
}

Run ResultStore::run() const {
  Run run = head_;
  for (const Entry& known : entries_) {
    run.results.insert(run.results.end(), known.results.begin(), known.results.end());
    if (const auto rounds = known.outstanding(); !rounds.empty())
      run.extra[OUTSTANDING].emplace_back(to_json(known.of))["rounds"] = rounds;
  }
  for (const auto& [of, reason] : left_out_) {
    if (!places_.contains(of)) run.extra[LEFT_OUT].emplace_back(to_json(of))["reason"] = reason;
  }
  const bool is_complete = !run.extra.contains(OUTSTANDING);
  run.extra["complete"] = is_complete;
  return run;
}

}  // namespace flbench::runner

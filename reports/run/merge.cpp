// SPDX-License-Identifier: Apache-2.0
#include "reports/run/merge.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "reports/import/json_fields.h"
#include "reports/run/run_json.h"

namespace flbench {
namespace {

Json shared_fields(const std::vector<NamedRun>& runs) {
  Json shared = Json::object();
  for (const auto& field : runs.front().run.environment.items()) {
    const auto agrees = [&](const NamedRun& other) {
      return other.run.environment.value(field.key(), Json()) == field.value();
    };
    if (std::all_of(runs.begin(), runs.end(), agrees)) shared[field.key()] = field.value();
  }
  return shared;
}

std::vector<std::string> gaps(const std::vector<NamedRun>& runs) {
  std::vector<std::string> warnings;
  std::map<size_t, std::set<std::string>> shards_by_count;
  for (const auto& [name, run] : runs) {
    if (!run.is_complete()) {
      warnings.push_back(fmt::format("'{}' is unfinished; finish it with run --resume", name));
    }
    const std::string shard = run.field({}, "shard");
    if (const size_t slash = shard.find('/'); slash != std::string::npos) {
      shards_by_count[std::strtoul(&shard[slash + 1], nullptr, 10)].insert(shard);
    }
  }
  for (const auto& [count, given] : shards_by_count) {
    if (given.size() >= count) continue;
    warnings.push_back(fmt::format("only {} of {} shards were given", given.size(), count));
  }
  return warnings;
}

/// Each case that a run left out, once, unless another run has measured it.
Json still_left_out(const std::vector<NamedRun>& runs) {
  std::set<Case> known;
  for (const NamedRun& source : runs) {
    for (const Result& result : source.run.results) known.insert(result.of);
  }
  Json cases;
  for (const NamedRun& source : runs) {
    if (!source.run.extra.contains(LEFT_OUT)) continue;
    for (const Json& json : fields::list(source.run.extra, LEFT_OUT)) {
      if (known.insert(case_from_json(json)).second) cases.push_back(json);
    }
  }
  return cases;
}

}  // namespace

Merged merge_runs(std::vector<NamedRun> runs) {
  Merged merged{{shared_fields(runs)}, gaps(runs)};
  std::map<std::tuple<Case, std::string, std::string>, const NamedRun*> owners;
  Json left_out = still_left_out(runs);
  for (NamedRun& source : runs) {
    Run& run = source.run;
    merged.run.metric_info.merge(run.metric_info);
    if (run.extra.is_object()) merged.run.extra.update(run.extra);
    for (Result& result : run.results) {
      const std::tuple identity(result.of, result.variant, run.field(result, "device"));
      if (const NamedRun* owner = owners.try_emplace(identity, &source).first->second;
          owner != &source) {
        throw std::invalid_argument(fmt::format(
            "'{}' and '{}' both hold {} {} on one kind of device; leave one out, or use "
            "compare-runs on them",
            owner->name, source.name, describe(result.of), result.variant));
      }
      for (const auto& [name, value] : run.environment.items()) {
        if (!merged.run.environment.contains(name)) result.environment.emplace(name, value);
      }
      merged.run.results.push_back(std::move(result));
    }
  }
  merged.run.extra["complete"] = merged.warnings.empty();
  merged.run.extra.erase(OUTSTANDING);  // the last file's alone
  merged.run.extra.erase(LEFT_OUT);
  if (!left_out.empty()) merged.run.extra[LEFT_OUT] = std::move(left_out);
  return merged;
}

}  // namespace flbench

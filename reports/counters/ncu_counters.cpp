// SPDX-License-Identifier: Apache-2.0
#include "reports/counters/ncu_counters.h"

#include <algorithm>
#include <cmath>

#include "metrics/derived.h"

namespace flbench::ncu {
namespace {

using Launch = metrics::Metrics;  ///< One kernel's counters, by ncu's names.
using Fields = std::vector<std::string>;

enum class Over { Sum, Time, Longest };

struct Counter {
  const char* key;
  const char* name;
  Over over;
  const char* better;
};

constexpr const char* LOADED_BYTES = "smsp__sass_data_bytes_mem_global_op_ld.sum";
constexpr const char* STORED_BYTES = "smsp__sass_data_bytes_mem_global_op_st.sum";
constexpr Counter COUNTERS[] = {
    {"profile.dram_pct", "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", Over::Time,
     "higher"},
    {"profile.l2_pct", "lts__throughput.avg.pct_of_peak_sustained_elapsed", Over::Time, "neither"},
    {"profile.l1_pct", "l1tex__throughput.avg.pct_of_peak_sustained_elapsed", Over::Time,
     "neither"},
    {"profile.issue_pct", "sm__issue_active.avg.pct_of_peak_sustained_elapsed", Over::Time,
     "neither"},
    {"profile.tensor_core_pct", "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
     Over::Time, "higher"},
    {"profile.fp64_pct", "sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_elapsed",
     Over::Time, "neither"},
    {"profile.special_function_pct", "sm__inst_executed_pipe_xu.avg.pct_of_peak_sustained_elapsed",
     Over::Time, "neither"},
    {"profile.occupancy_pct", "sm__warps_active.avg.pct_of_peak_sustained_active", Over::Time,
     "neither"},
    {"profile.max_occupancy_pct", "sm__maximum_warps_per_active_cycle_pct", Over::Longest,
     "neither"},
    {"profile.blocks", "launch__grid_size", Over::Longest, "neither"},
    {"profile.multiprocessors", "launch__sm_count", Over::Longest, "neither"},
    {"profile.instructions", "smsp__inst_executed.sum", Over::Sum, "lower"},
    {"profile.shared_wavefronts", "memory_l1_wavefronts_shared", Over::Sum, "lower"},
    // The hardware's own count of conflicts also has those between clients of the cache.
    {"kernel.bank_conflicts", "derived__memory_l1_wavefronts_shared_excessive", Over::Sum, "lower"},
    {"kernel.divergent_branches", "smsp__branch_targets_threads_divergent", Over::Sum, "lower"},
    {"optimization.registers_per_thread", "launch__registers_per_thread", Over::Longest, "neither"},
    {"optimization.shared_mem_bytes", "launch__shared_mem_per_block", Over::Longest, "neither"},
};
constexpr std::string_view STALL_KEY = "profile.stall_";
constexpr std::string_view STALL_BEFORE = "smsp__average_warps_issue_stalled_";
constexpr std::string_view STALL_AFTER = "_per_issue_active.ratio";
constexpr double NOTABLE_STALL_PCT = 1;

std::vector<Fields> csv_rows(std::string_view csv) {
  std::vector<Fields> rows = {{""}};
  bool is_quoted = false;
  for (size_t i = 0; i < csv.size(); ++i) {
    if (csv[i] == '"' && is_quoted && csv.substr(i + 1, 1) == "\"") {
      rows.back().back() += csv[++i];
    } else if (csv[i] == '"') {
      is_quoted = !is_quoted;
    } else if (csv[i] == ',' && !is_quoted) {
      rows.back().emplace_back();
    } else if (csv[i] == '\n' && !is_quoted) {
      rows.push_back({""});
    } else if (csv[i] != '\r') {
      rows.back().back() += csv[i];
    }
  }
  return rows;
}

std::vector<Launch> launches_in(std::string_view csv) {
  const std::vector<Fields> rows = csv_rows(csv.substr(std::min(csv.find("\"ID\","), csv.size())));
  std::vector<Launch> launches;
  for (const Fields& row : rows) {
    if (row.size() != rows[0].size()) continue;
    Launch launch;
    for (size_t column = 0; column < row.size(); ++column) {
      std::string digits = row[column];
      std::erase(digits, ',');
      char* end = nullptr;
      const double value = std::strtod(digits.c_str(), &end);
      if (!digits.empty() && *end == '\0') launch[rows[0][column]] = value;
    }
    if (metrics::find(launch, DURATION) > 0) launches.push_back(std::move(launch));
  }
  if (!launches.empty()) return launches;
  throw std::invalid_argument("ncu's report has no kernel; profile a call that launches one");
}

/// What is missing is NaN, and so is whatever is worked out from it.
class Call {
 public:
  explicit Call(std::string_view csv) : launches_(launches_in(csv)) {}

  double count() const { return static_cast<double>(launches_.size()); }
  const Launch& longest() const {
    return *std::ranges::max_element(launches_, {},
                                     [](const Launch& one) { return one.at(DURATION); });
  }

  double get(std::string_view name, Over over = Over::Sum) const {
    if (over == Over::Longest) return metrics::find(longest(), name).value_or(NAN);
    double total = 0;
    for (const Launch& launch : launches_) {
      total += metrics::find(launch, name).value_or(NAN) *
               (over == Over::Time ? launch.at(DURATION) : 1);
    }
    return over == Over::Time ? total / get(DURATION) : total;
  }

 private:
  std::vector<Launch> launches_;
};

void add_stalls(const Call& call, metrics::Metrics& found) {
  std::map<std::string, double> waits;
  double total = 0;
  for (const auto& [name, cycles] : call.longest()) {
    if (!name.starts_with(STALL_BEFORE) || !name.ends_with(STALL_AFTER)) continue;
    const std::string reason =
        name.substr(STALL_BEFORE.size(), name.size() - STALL_BEFORE.size() - STALL_AFTER.size());
    if (reason != "selected") total += waits[reason] = cycles;
  }
  for (const auto& [reason, cycles] : waits) {
    const double share = 100 * cycles / total;
    if (share >= NOTABLE_STALL_PCT) found[std::string(STALL_KEY) + reason + "_pct"] = share;
  }
}

double blocks_per_multiprocessor(const Call& call) {
  double least = NAN;
  for (const auto& [name, blocks] : call.longest()) {
    if (name.starts_with("launch__occupancy_limit_")) least = std::fmin(least, blocks);
  }
  return least;
}

}  // namespace

std::string extra_counters() {
  return std::string(LOADED_BYTES) + "," + STORED_BYTES;
}

metrics::Metrics read_counters(std::string_view csv) {
  const Call call(csv);
  metrics::Metrics found;
  for (const Counter& counter : COUNTERS) found[counter.key] = call.get(counter.name, counter.over);
  const double dram_bytes = call.get("dram__bytes_read.sum") + call.get("dram__bytes_write.sum");
  const double sectors = call.get("memory_l2_theoretical_sectors_global");
  const double requested = call.get(LOADED_BYTES) + call.get(STORED_BYTES);
  constexpr double SECTOR_BYTES = 32;
  found.insert({
      {"profile.launches", call.count()},
      {"profile.duration_us", call.get(DURATION) / 1e3},
      {"profile.dram_bytes", dram_bytes},
      {"profile.dram_gbps", dram_bytes / call.get(DURATION)},
      {"profile.local_accesses", call.get("smsp__sass_inst_executed_op_local_ld.sum") +
                                     call.get("smsp__sass_inst_executed_op_local_st.sum")},
      {"memory.coalescing_pct",
       100 * call.get("memory_l2_theoretical_sectors_global_ideal") / sectors},
      {"optimization.blocks_per_sm", blocks_per_multiprocessor(call)},
  });
  // Bulk copies and atomics are in neither count.
  if (requested > 0) {
    found.insert({{"memory.bytes_requested", requested},
                  {"memory.bytes_transferred", SECTOR_BYTES * sectors},
                  {"memory.efficiency_pct", 100 * requested / (SECTOR_BYTES * sectors)}});
  }
  add_stalls(call, found);
  std::erase_if(found, [](const auto& metric) { return !std::isfinite(metric.second); });
  return found;
}

metrics::Metrics read_counters(std::string_view csv, const CounterSet& set) {
  metrics::Metrics found = read_counters(csv);
  if (set.is_whole_call) found.erase("profile.launches");  // its one row is no kernel
  const Call call(csv);
  for (const std::string& name : set.counters) {
    const bool is_share = name.find(".avg") != std::string::npos ||
                          name.find("pct") != std::string::npos || name.ends_with(".ratio");
    const Over over = name.starts_with("launch__")                          ? Over::Longest
                      : is_share || name.find(".per_") != std::string::npos ? Over::Time
                                                                            : Over::Sum;
    if (const double value = call.get(name, over); std::isfinite(value))
      found[key_of_counter(name)] = value;
  }
  return found;
}

metrics::Catalog describe_counters(const metrics::Metrics& metrics) {
  metrics::Catalog catalog;
  for (const auto& [key, value] : metrics) {
    metrics::Info& info = catalog[key] = metrics::infer_info(key);
    const auto* counter = std::ranges::find(COUNTERS, key, &Counter::key);
    if (counter != std::end(COUNTERS)) info.better = counter->better;
    if (key.starts_with(COUNTER_CATEGORY)) info.better = "neither";
    if (key == "memory.coalescing_pct") info.better = "higher";
    if (key == "profile.local_accesses") info.better = "lower";
    if (key.starts_with("memory.bytes_")) info = {"bytes", "lower", "measured"};
  }
  return catalog;
}

std::vector<std::pair<std::string, double>> stalls(const metrics::Metrics& metrics) {
  std::vector<std::pair<std::string, double>> all;
  for (const auto& [key, share] : metrics) {
    if (!key.starts_with(STALL_KEY)) continue;
    all.emplace_back(key.substr(STALL_KEY.size(), key.rfind('_') - STALL_KEY.size()), share);
  }
  std::ranges::stable_sort(all, std::greater(), &std::pair<std::string, double>::second);
  return all;
}

}  // namespace flbench::ncu

// SPDX-License-Identifier: Apache-2.0
#include "reports/counters/limiter.h"

#include <fmt/format.h>

#include <cmath>

#include "metrics/derived.h"
#include "reports/counters/ncu_counters.h"

namespace flbench::ncu {
namespace {

/// A plain copy reaches 85 to 90% of the theoretical peak, and less in a short call.
constexpr double DRAM_BOUND_PCT = 70;
constexpr double BUSY_PCT = 60;
constexpr double POOR_COALESCING_PCT = 60;
constexpr double NOTABLE_CONFLICT_SHARE = 0.3;
constexpr double NOTABLE_LOCAL_SHARE = 0.05;
constexpr double NOTABLE_EXCESS = 1.3;
constexpr double LAUNCH_BOUND_US = 5;

}  // namespace

std::string plain_stall(const std::string& reason) {
  static const std::map<std::string, const char*> words = {
      {"long_scoreboard", "memory loads"},
      {"short_scoreboard", "shared memory or special functions"},
      {"lg_throttle", "the load-store queue"},
      {"mio_throttle", "the shared-memory queue"},
      {"math_pipe_throttle", "a busy math pipe"},
      {"not_selected", "their turn to issue"},
      {"wait", "dependent instructions"},
      {"barrier", "barriers"},
      {"gmma", "the tensor cores"},
      {"drain", "stores to drain"},
      {"no_instruction", "instruction fetch"},
      {"imc_miss", "the constant cache"}};
  return words.contains(reason) ? words.at(reason) : reason;
}

std::string limiter(const metrics::Metrics& metrics) {
  // A counter that is missing is NaN, and meets no rule.
  const auto get = [&](const char* key) { return metrics::find(metrics, key).value_or(NAN); };
  const double dram = get("profile.dram_pct");
  const double coalescing = get("memory.coalescing_pct");
  const double conflicts = get("kernel.bank_conflicts") / get("profile.shared_wavefronts");
  const double local = get("profile.local_accesses") / get("profile.instructions");
  const double excess = get("profile.dram_bytes") / get("work.bytes");

  if (const double busy = get("profile.tensor_core_pct"); busy >= BUSY_PCT) {
    return fmt::format("the tensor cores, which are busy {:.0f}% of the time", busy);
  }
  if (dram >= DRAM_BOUND_PCT) {
    return fmt::format("memory bandwidth, at {:.0f}% of its theoretical peak", dram) +
           (excess > NOTABLE_EXCESS
                ? fmt::format("; it moves {:.1f}x the bytes that it must, so fuse its passes",
                              excess)
                : "");
  }
  if (const double us = get("profile.duration_us") / get("profile.launches");
      us < LAUNCH_BOUND_US) {
    return fmt::format("launch latency: a kernel lasts {:.1f} us, too short to fill the GPU", us);
  }
  if (coalescing < POOR_COALESCING_PCT) {
    return fmt::format(
        "uncoalesced access: it touches {:.1f}x the sectors that it needs, so have "
        "neighbouring threads take neighbouring addresses",
        100 / coalescing);
  }
  if (local > NOTABLE_LOCAL_SHARE) {
    return fmt::format(
        "spills: {:.0f}% of its instructions go to local memory, so keep fewer values "
        "alive, and index arrays by constants",
        100 * local);
  }
  if (conflicts > NOTABLE_CONFLICT_SHARE && get("profile.l1_pct") >= BUSY_PCT) {
    return fmt::format(
        "bank conflicts, which are {:.0f}% of its shared-memory traffic; pad or "
        "swizzle the tile",
        100 * conflicts);
  }
  if (get("profile.blocks") < get("profile.multiprocessors") * BUSY_PCT / 100) {
    return fmt::format("its grid: {} blocks leave much of {} SMs idle", get("profile.blocks"),
                       get("profile.multiprocessors"));
  }
  const std::pair<const char*, const char*> units[] = {
      {"profile.fp64_pct", "fp64 arithmetic, at {:.0f}% of its peak; look for a double constant"},
      {"profile.special_function_pct", "the special-function unit, at {:.0f}% of its peak"},
      {"profile.issue_pct",
       "instruction issue, at {:.0f}% of its peak; do less for each element, or use wider loads"},
      {"profile.l1_pct", "the L1 cache and shared memory, at {:.0f}% of their peak"},
      {"profile.l2_pct", "the L2 cache, at {:.0f}% of its peak"}};
  const auto* busiest = std::ranges::max_element(
      units, {}, [&](const auto& unit) { return metrics::find(metrics, unit.first).value_or(0); });
  if (get(busiest->first) >= BUSY_PCT)
    return fmt::format(fmt::runtime(busiest->second), get(busiest->first));

  const auto waits = stalls(metrics);
  if (waits.empty() || std::isnan(dram + get("profile.occupancy_pct"))) {
    return "something that this card's counters do not show";
  }
  return fmt::format(
      "latency: no unit is busy, memory is at {:.0f}% of its peak, and at {:.0f}% "
      "occupancy warps wait most for {}",
      dram, get("profile.occupancy_pct"), plain_stall(waits[0].first));
}

}  // namespace flbench::ncu

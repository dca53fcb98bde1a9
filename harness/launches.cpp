// SPDX-License-Identifier: Apache-2.0
#include "harness/launches.h"

#include <fmt/format.h>

#include <cctype>

#include "backends/routing/kernel_table.h"
#include "harness/registry.h"

namespace flbench::harness {
namespace {

constexpr const char* LAUNCHES_FIELD = "launches";
constexpr size_t MOST_KERNELS_LISTED = 20;
constexpr size_t LONGEST_KERNEL_NAME = 200;

bool is_stock_or_peer(const Lab& lab, const Result& result) {
  return result.variant == routing::STOCK ||
         std::ranges::count(lab.settings().peers, result.variant) > 0;
}

/// As in ch07_gemm.
bool is_chapter_name(const std::string& name) {
  const auto is_digit = [&](size_t i) { return std::isdigit(static_cast<uint8_t>(name[i])) != 0; };
  return name.size() > 4 && name.starts_with("ch") && is_digit(2) && is_digit(3) && name[4] == '_';
}

bool ships_with_flbench(const Lab& lab, const Result& result) {
  if (is_chapter_name(result.of.benchmark)) return true;
  if (operator_behind(result.of.benchmark) == nullptr) return false;
  const std::string_view name = routing::counted_as(result.variant);
  return is_stock_or_peer(lab, result) || name == routing::BASELINE || name == routing::OPTIMIZED ||
         name == routing::AUTO;
}

std::string shortened(const std::string& name) {
  return name.size() <= LONGEST_KERNEL_NAME ? name
                                            : name.substr(0, LONGEST_KERNEL_NAME - 3) + "...";
}

/// It is checked, or a variant could launch its own kernels in this call alone, to no effect.
Trace traced_call(const Lab& lab, Tracer& tracer, Variant& variant) {
  Benchmark& benchmark = *variant.benchmark;
  benchmark.prepare({lab.settings().seed, 1});
  lab.testbed().flush_cache();
  lab.testbed().synchronize();
  tracer.begin_call(Tracer::Detail::Origins);
  benchmark.run();
  tracer.end_call();
  Trace trace = tracer.collect();
  if (!variant.check_switches()) return trace;
  const Validation validation = benchmark.validate(Extent::Spot);
  if (!validation.failure.empty() && validation.excess > GROSS_EXCESS &&
      benchmark.reference_holds()) {
    variant.convict(
        Status::Wrong,
        "it is right in its trials and wrong in the call that is traced: " + validation.failure);
  }
  return trace;
}

void judge_launches(const Lab& lab, const Trace& trace, Result& result) {
  const double required = is_stock_or_peer(lab, result) ? 0 : lab.settings().min_own_share_pct;
  if (!trace.is_complete) {
    if (required > 0)
      result.reject(Status::Failed, "CUPTI lost some of its launches, so it has no own share");
    return;
  }
  const std::vector<metrics::Launches> kernels = metrics::launches_by_kernel(trace.activities);
  Json& listed = result.extra[LAUNCHES_FIELD] = Json::array();
  for (const auto& [name, count, us, is_own] :
       std::span(kernels).first(std::min(kernels.size(), MOST_KERNELS_LISTED))) {
    listed.push_back({{"name", shortened(name)}, {"count", count}, {"us", us}, {"own", is_own}});
  }
  const std::optional<double> share = metrics::own_share_pct(trace.activities);
  if (share && *share < required) {
    const auto longest = std::ranges::find(kernels, false, &metrics::Launches::is_own);
    result.reject(Status::Invalid,
                  fmt::format("it spends {:.4g}% of its GPU time in its own kernels, and {:g}% is "
                              "required; the longest of the others is {}",
                              std::floor(10 * *share) / 10, required, shortened(longest->name)));
  }
  // After the verdict, which drops a result's figures.
  result.metrics["launch.count"] = static_cast<double>(trace.activities.size());
  if (share) result.metrics["launch.own_share_pct"] = *share;
}

}  // namespace

void record_launches(const Lab& lab, std::span<Variant> variants) {
  const bool is_required = lab.settings().min_own_share_pct > 0;
  const auto is_wanted = [&](const Variant& variant) {
    const Result& result = variant.result;
    return variant.is_ok() &&
           (is_required || result.of.timer == "kernel" || !ships_with_flbench(lab, result));
  };
  if (std::ranges::none_of(variants, is_wanted)) return;
  const std::unique_ptr<Tracer> tracer = lab.testbed().start_tracing();
  if (!tracer && is_required) {
    throw std::invalid_argument(
        "--min-own-share needs CUPTI, which a profiler holds; use a process without one");
  }
  if (!tracer) return;
  // Stock goes first, so that its kernels are known if another variant replays them in a graph.
  for (const bool is_stocks_turn : {true, false}) {
    for (Variant& variant : variants) {
      if ((variant.result.variant == routing::STOCK) != is_stocks_turn) continue;
      variant.attempt("trace", [&] {
        const Trace trace = traced_call(lab, *tracer, variant);
        if (variant.is_ok()) judge_launches(lab, trace, variant.result);
      });
    }
  }
}

}  // namespace flbench::harness

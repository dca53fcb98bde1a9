// SPDX-License-Identifier: Apache-2.0
#include "harness/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "backends/routing/families.h"
#include "backends/routing/kernel_table.h"
#include "harness/listed_suite.h"
#include "harness/registry.h"
#include "harness/timing/timer.h"
#include "harness/tuning.h"
#include "reports/run/run_json.h"
#include "support/text.h"

namespace flbench::harness {
namespace {

Words without_duplicates(Words words) {
  std::set<std::string> seen;
  std::erase_if(words, [&](const std::string& word) { return !seen.insert(word).second; });
  return words;
}

/// The first chosen parameter that a suite lacks.
std::optional<std::string> foreign_param(const ParamLists& own, const ParamLists& chosen) {
  for (const auto& [name, values] : chosen) {
    if (!own.contains(name)) return name;
  }
  return std::nullopt;
}

std::string params_advice(const std::string& name, c10::Device backing) {
  Words known;
  for (const auto& [param, values] : suite(name).params(backing)) known.push_back(param);
  return known.empty() ? "leave it out, since it has none"
                       : fmt::format("use one of {}", fmt::join(known, ", "));
}

/// Those that were named, or else all that have the chosen parameters.
Words select_benchmarks(const protocol::Selection& selection, c10::Device backing) {
  Words names = without_duplicates(selection.benchmarks);
  for (const std::string& name : names) {
    if (const auto param = foreign_param(suite(name).params(backing), selection.params)) {
      throw std::invalid_argument(
          fmt::format("{} has no parameter '{}'; {}", name, *param, params_advice(name, backing)));
    }
  }
  if (!names.empty()) return names;
  std::ranges::for_each(routing::unbuilt_operators(), routing::check_built);
  for (const auto& [name, known] : suites()) {
    if (!foreign_param(known->params(backing), selection.params)) names.push_back(name);
  }
  if (!names.empty()) return names;
  throw std::invalid_argument("no benchmark has all those parameters; `flbench list` shows them");
}

void check_variants(const Words& chosen, const Words& benchmarks, c10::Device backing) {
  Words known;
  for (const std::string& name : benchmarks) {
    std::ranges::copy(suite(name).variants(backing), std::back_inserter(known));
  }
  for (const std::string& variant : chosen) {
    const auto is_unlisted_in = [&](const std::string& name) {
      return std::ranges::count(unlisted_variants(name, backing), variant) > 0;
    };
    if (std::ranges::count(known, variant) > 0 || std::ranges::any_of(benchmarks, is_unlisted_in))
      continue;
    throw std::invalid_argument(fmt::format("unknown variant '{}'; use one of {}", variant,
                                            fmt::join(without_duplicates(known), ", ")));
  }
}

/// A complaint about the first chosen value that a suite of listed cases would leave out.
std::optional<std::string> unsupplied_value(const std::string& name, const ParamLists& chosen,
                                            c10::Device backing) {
  const auto* listed = dynamic_cast<const ListedSuite*>(&suite(name));
  if (listed == nullptr) return std::nullopt;
  // A value that no case has comes first, since it also empties the choice of every other.
  for (const bool is_combined : {false, true}) {
    for (const auto& [param, values] : chosen) {
      ParamLists others = is_combined ? chosen : ParamLists();
      others.erase(param);
      Words known;
      for (const Params& params : listed->cases(others, backing, false)) {
        if (params.contains(param)) known.push_back(params.at(param));
      }
      for (const std::string& value : values) {
        if (known.empty() || std::ranges::count(known, value) > 0) continue;
        return fmt::format("{} has no case with {} '{}'{}, only with {}; {}", name, param, value,
                           is_combined ? " and the other values that you chose" : "",
                           fmt::join(without_duplicates(known), ", "), listed->advice());
      }
    }
  }
  return std::nullopt;
}

void check_count(double cases) {
  if (cases <= protocol::MAX_CASES) return;
  throw std::invalid_argument(
      fmt::format("the values multiply to {:.0f} cases or more, and the limit is {}; choose fewer",
                  cases, protocol::MAX_CASES));
}

std::vector<Params> select_cases(const Suite& from, const protocol::Selection& selection,
                                 c10::Device backing, bool to_verify) {
  std::vector<Params> cases = from.cases(selection.params, backing, to_verify);
  if (selection.only.empty()) return cases;
  // A standard case is verified in more types than it is timed in.
  const auto without_dtype = [](Params params) {
    params.erase("dtype");
    return params;
  };
  std::set<Params> standard;
  for (const Params& timed : from.cases(selection.params, backing, false))
    standard.insert(without_dtype(timed));
  std::erase_if(cases, [&](const Params& params) {
    return standard.contains(without_dtype(params)) != (selection.only == "standard");
  });
  return cases;
}

class MemoryCheck {
 public:
  MemoryCheck(const Testbed& testbed, const protocol::Selection& selection)
      : available_(static_cast<double>(testbed.available_bytes())),
        total_(static_cast<double>(testbed.total_bytes())),
        is_shape_chosen_(selection.params.contains("shape")) {}

  /// Empty unless one of a benchmark's own cases is too large for the device. Throws
  /// std::invalid_argument if the shape was chosen, or if the case would fit an idle device.
  std::string unfit_reason(const std::string& name, const Params& params, size_t variants) const {
    constexpr double FREE_SHARE_OF_IDLE_DEVICE = 0.85;
    const double needed = suite(name).bytes_needed(params, variants);
    if (needed <= available_) return "";
    std::string reason =
        fmt::format("{} {} cannot fit in memory: it needs about {:.1f} GB and {:.1f} GB is free",
                    name, describe(params), needed / 1e9, available_ / 1e9);
    if (is_shape_chosen_) throw std::invalid_argument(reason + "; choose a smaller shape");
    if (needed > FREE_SHARE_OF_IDLE_DEVICE * total_) return reason;
    throw std::invalid_argument(reason + "; free the memory, or choose a smaller shape");
  }

 private:
  double available_;
  double total_;
  bool is_shape_chosen_;
};

}  // namespace

void check_combinations(const ParamLists& lists, size_t times) {
  auto cases = static_cast<double>(std::max<size_t>(times, 1));
  for (const auto& [name, values] : lists)
    cases *= static_cast<double>(without_duplicates(values).size());
  check_count(cases);
}

Json list_benchmarks(const Lab& lab) {
  Json list = Json::array();
  for (const auto& [name, known] : suites()) {
    list.push_back({{"name", name},
                    {"summary", known->summary()},
                    {"variants", known->variants(lab.device())},
                    {"params", known->params(lab.device())}});
  }
  return list;
}

Json plan_cases(const Lab& lab, const protocol::Selection& selection) {
  const c10::Device backing = lab.device();
  const bool only_verifies = !selection.timers.empty() && selection.timers[0] == NO_TIMER;
  const Words benchmarks = select_benchmarks(selection, backing);
  check_variants(selection.variants, benchmarks, backing);
  for (const std::string& timer : selection.timers) check_timer(lab.testbed(), timer);
  check_combinations(selection.params,
                     benchmarks.size() * std::max<size_t>(selection.timers.size(), 1));
  const MemoryCheck memory(lab.testbed(), selection);

  Json plan = Json::array();
  for (const std::string& name : benchmarks) {
    const Words timers =
        selection.timers.empty() ? Words{usual_timer(name)} : without_duplicates(selection.timers);
    Words variants = suite(name).variants(backing);
    if (!selection.variants.empty())
      std::ranges::copy(unlisted_variants(name, backing), std::back_inserter(variants));
    std::erase_if(variants, [&](const std::string& variant) {
      return selection.variants.empty() ? only_verifies && variant == routing::STOCK
                                        : std::ranges::count(selection.variants, variant) == 0;
    });
    if (variants.empty()) continue;
    if (const auto complaint = unsupplied_value(name, selection.params, backing)) {
      if (!selection.benchmarks.empty()) throw std::invalid_argument(*complaint);
      fmt::print(stderr, "flbench: warning: {}\n", text::printable(*complaint));
    }
    const std::vector<Params> cases = select_cases(suite(name), selection, backing, only_verifies);
    check_count(static_cast<double>(plan.size() + cases.size() * timers.size()));
    for (const Params& params : cases) {
      if (selection.max_elements > 0 && shape_elements(params) > selection.max_elements) continue;
      const std::string unfit = memory.unfit_reason(name, params, variants.size());
      Words lacking = variants;
      std::erase_if(lacking,
                    [&](const auto& variant) { return suite(name).covers(variant, params); });
      for (const std::string& timer : timers) {
        plan.emplace_back(to_json(Case{name, params, timer}))
            .update({{"variants", variants}, {"lacking", lacking}, {"unfit", unfit}});
      }
    }
  }
  return plan;
}

}  // namespace flbench::harness

// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "reports/run/run_json.h"
#include "support/text.h"

namespace flbench::runner {
namespace {

using Names = std::vector<std::string>;

bool contains(const Names& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

Json list_benchmarks(WorkerSlot& slot) {
  return slot.worker().ask({{"task", "list"}}, START_TIMEOUT_SECONDS).at("benchmarks");
}

/// Those that are installed, and have any of these benchmarks.
Names available_peers(WorkerSlot& slot, const Names& named) {
  Names found;
  for (const Json& benchmark : list_benchmarks(slot)) {
    if (!named.empty() && !contains(named, benchmark.at("name"))) continue;
    for (const Json& variant : benchmark.at("variants")) {
      if (contains(slot.settings().peers, variant)) found.push_back(variant);
    }
  }
  return found;
}

/// The worker has said why a peer cannot run at all.
bool is_left_out(WorkerSlot& slot, const std::string& peer) {
  return std::ranges::any_of(
      slot.worker().start_reply().value("notes", Json::array()),
      [&](const Json& note) { return as_text(note).starts_with(peer + " is left out"); });
}

/// Of a peer that lacks a benchmark that was named, or else lacks all that are planned.
void warn_of_idle_peers(WorkerSlot& slot, const std::vector<Planned>& plan, bool are_named) {
  if (slot.settings().peers.empty()) return;
  Json listed = list_benchmarks(slot);
  std::erase_if(listed.get_ref<Json::array_t&>(), [&](const Json& benchmark) {
    return std::ranges::none_of(
        plan, [&](const Planned& planned) { return benchmark.at("name") == planned.of.benchmark; });
  });
  for (const std::string& peer : slot.settings().peers) {
    Names lacking;
    for (const Json& benchmark : listed) {
      if (!contains(benchmark.at("variants"), peer)) lacking.push_back(benchmark.at("name"));
    }
    const bool is_notable = are_named || lacking.size() == listed.size();
    if (lacking.empty() || !is_notable || is_left_out(slot, peer)) continue;
    fmt::print(stderr, "flbench: warning: the peer {} has nothing for {}; {}\n", peer,
               text::printable(fmt::to_string(fmt::join(lacking, ", "))),
               peer == "compile" ? "it needs a PyTorch reference that it can compile"
                                 : "to time a function of that library, give it to --kernel");
  }
}

/// Those of the named benchmarks, or of all, that have a variant from --kernel.
Names benchmarks_of_kernels(WorkerSlot& slot, const Names& named) {
  const Json listed = list_benchmarks(slot);
  Names found = named;
  Names unused = slot.kernels();
  for (const Json& benchmark : listed) {
    const std::string name = benchmark.at("name");
    if (!named.empty() && !contains(named, name)) continue;
    const Names variants = benchmark.at("variants");
    const auto is_there = [&](const std::string& kernel) { return contains(variants, kernel); };
    std::erase_if(unused, is_there);
    if (named.empty() && std::ranges::any_of(slot.kernels(), is_there)) found.push_back(name);
  }
  const auto is_known = [&](const std::string& name) {
    return std::ranges::any_of(listed, [&](const Json& known) { return known.at("name") == name; });
  };
  // The worker has the better message for an unknown name.
  if (unused.empty() || !std::ranges::all_of(named, is_known)) return found;
  throw std::invalid_argument(fmt::format(
      "{} has no kernel for {} on {}; check its FLBENCH_KERNEL line, or choose another --platform",
      unused[0], named.empty() ? "any operator" : fmt::format("{}", fmt::join(named, " or ")),
      slot.settings().platform));
}

/// These run whatever --variant says, unless it picks among them.
void add_unless_chosen(Names& chosen, const Names& extras) {
  const auto is_chosen = [&](const std::string& name) { return contains(chosen, name); };
  if (chosen.empty() || std::ranges::any_of(extras, is_chosen)) return;
  chosen.insert(chosen.end(), extras.begin(), extras.end());
}

/// The command line is split at commas, which a known name or value may itself contain.
void rejoin(Names& words, const Names& known) {
  for (const std::string& name : known) {
    const auto pieces = std::ranges::count(name, ',') + 1;
    for (auto first = words.begin(); pieces > 1 && words.end() - first >= pieces; ++first) {
      if (fmt::to_string(fmt::join(first, first + pieces, ",")) != name) continue;
      *first = name;
      words.erase(first + 1, first + pieces);
    }
  }
}

void rejoin_names(WorkerSlot& slot, protocol::Selection& selection) {
  if (slot.kernels().empty() && slot.settings().plugins.empty()) return;
  for (const Json& benchmark : list_benchmarks(slot)) {
    rejoin(selection.variants, benchmark.at("variants"));
    for (auto& [name, values] : selection.params)
      rejoin(values, benchmark.at("params").value(name, Names()));
  }
}

std::vector<Planned> plan_chosen(WorkerSlot& slot, const protocol::Selection& selection) {
  std::vector<Planned> all = plan_selection(slot, selection);
  if (!all.empty()) return all;
  throw std::invalid_argument("no case has all that you chose; `flbench list` shows what there is");
}

std::vector<Planned> plan_workload(WorkerSlot& slot, const protocol::Selection& selection,
                                   const Workload& workload) {
  std::vector<Planned> all;
  for (const WorkloadEntry& entry : workload.entries) {
    if (!selection.benchmarks.empty() && !contains(selection.benchmarks, entry.benchmark)) continue;
    protocol::Selection one = selection;
    one.benchmarks = {entry.benchmark};
    for (const auto& [name, value] : entry.params) one.params[name] = {value};
    for (Planned& planned : plan_chosen(slot, one)) {
      // Two entries may be spellings of one case.
      const auto same = std::ranges::find(all, planned.of, &Planned::of);
      Planned& known = same == all.end() ? all.emplace_back(std::move(planned)) : *same;
      // The entry of the forward has those calls already.
      if (known.of.param("pass") != TRAINING_FORWARD) known.calls += entry.calls;
    }
  }
  if (!all.empty()) return all;
  throw std::invalid_argument("the workload has none of those operators; name others, or none");
}

}  // namespace

std::string Planned::versus(const std::string& variant) const {
  if (contains(kernels, variant) && variant != kernels[0]) return kernels[0];
  return variant == first ? "" : first;
}

bool has_variant(WorkerSlot& slot, const std::string& benchmark, const std::string& variant) {
  return std::ranges::any_of(list_benchmarks(slot), [&](const Json& known) {
    return known.at("name") == benchmark && contains(known.at("variants"), variant);
  });
}

std::vector<Planned> plan_selection(WorkerSlot& slot, const protocol::Selection& selection) {
  const Json request = {{"task", "plan"}, {"selection", selection}};
  const Json reply = slot.worker().ask(request, START_TIMEOUT_SECONDS);
  std::vector<Planned> all;
  for (const Json& json : reply.at("cases")) {
    Planned& planned = all.emplace_back(Planned{case_from_json(json), json.at("variants")});
    planned.unfit = json.value("unfit", "");
    const Names lacking = json.value("lacking", Names());
    for (const std::string& kernel : slot.kernels()) {
      if (std::erase(planned.variants, kernel) == 0) continue;
      // In the order of the command line, just before stock.
      planned.variants.insert(std::ranges::find(planned.variants, "stock"), kernel);
      if (!contains(lacking, kernel)) planned.kernels.push_back(kernel);
    }
    const bool has_column =
        contains(planned.variants, "baseline") || contains(planned.variants, "stock");
    if (!has_column && !slot.settings().plugins.empty() && planned.of.timer != NO_TIMER)
      planned.first = planned.variants.at(0);
  }
  return all;
}

std::vector<Planned> plan_sweep(WorkerSlot& slot, const SweepOptions& options) {
  protocol::Selection selection = options.selection;
  rejoin_names(slot, selection);
  const bool has_kernels = !slot.kernels().empty();
  if (has_kernels) selection.benchmarks = benchmarks_of_kernels(slot, selection.benchmarks);
  add_unless_chosen(selection.variants, slot.kernels());
  if (!selection.variants.empty() && !slot.settings().peers.empty()) {
    add_unless_chosen(selection.variants, available_peers(slot, selection.benchmarks));
  }
  std::vector<Planned> all = options.workload ? plan_workload(slot, selection, *options.workload)
                                              : plan_chosen(slot, selection);
  std::erase_if(all,
                [&](const Planned& planned) { return has_kernels && planned.kernels.empty(); });
  if (all.empty()) {
    throw std::invalid_argument("no --kernel has code for that pass; choose the other");
  }
  if (std::ranges::none_of(all, &std::string::empty, &Planned::unfit))
    throw std::invalid_argument(all.front().unfit + "; choose a smaller shape");
  warn_of_idle_peers(slot, all, !selection.benchmarks.empty());
  return all;
}

}  // namespace flbench::runner

// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include <random>

#include "cli/judging.h"
#include "runner/processes/interrupt.h"
#include "runner/sweep/checkpointer.h"
#include "runner/sweep/extra_rounds.h"
#include "support/environment.h"

namespace flbench::cli {
namespace {

/// A case is measured again while a slowdown this far past the threshold is not ruled out.
constexpr double SUSPECT_BOUND_FACTOR = 1.15;

struct AbOptions {
  std::array<std::string, 2> builds;
  std::array<std::optional<std::string>, 2> run_files;
  runner::SweepOptions sweep{.rounds = 6};
  JudgingOptions judging;
  bool resume = false;
};

/// A build folder, an installed tree, or a checkout with its build inside.
std::optional<std::filesystem::path> prefix_of(const std::filesystem::path& folder) {
  std::error_code ignored;
  for (const std::filesystem::path& prefix : {folder, folder / "build", folder / "_tree"}) {
    if (std::filesystem::exists(prefix / "libexec" / "flbench-worker", ignored)) {
      return std::filesystem::canonical(prefix);
    }
  }
  return std::nullopt;
}

/// The sweep as one of the two folders runs it.
struct Side {
  runner::SweepOptions options;
  std::string python_path;  ///< For a checkout of the user's own code.

  /// Workers that start from now on import this side's code.
  void enter() const {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the command has one thread between its workers
    if (!python_path.empty()) setenv("PYTHONPATH", python_path.c_str(), 1);
  }
};
using Sides = std::array<Side, 2>;

/// This build runs it, with each relative --plugin taken from the checkout.
Side checkout_side(const std::filesystem::path& folder, runner::SweepOptions options) {
  const std::filesystem::path root = std::filesystem::absolute(folder).lexically_normal();
  for (std::string& plugin : options.settings.plugins) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(root / plugin, ignored)) {
      throw std::invalid_argument(fmt::format(
          "'{}' holds no build of flbench, and no file '{}'; give two checkouts that have it",
          folder.string(), plugin));
    }
    plugin = root / plugin;
  }
  const std::string inherited = environment_value("PYTHONPATH");
  return {std::move(options), fmt::format("{}:{}{}{}", root.string(), (root / "src").string(),
                                          inherited.empty() ? "" : ":", inherited)};
}

Sides sides_of(const AbOptions& options) {
  const std::array prefixes = {prefix_of(options.builds[0]), prefix_of(options.builds[1])};
  const auto is_relative = [](const std::filesystem::path& path) { return path.is_relative(); };
  if (!prefixes[0] && !prefixes[1] &&
      std::ranges::any_of(options.sweep.settings.plugins, is_relative)) {
    return {checkout_side(options.builds[0], options.sweep),
            checkout_side(options.builds[1], options.sweep)};
  }
  Sides sides;
  for (size_t side = 0; side < 2; ++side) {
    const std::optional<std::filesystem::path>& prefix = prefixes[side];
    if (!prefix) {
      throw std::invalid_argument(fmt::format(
          "'{}' holds no build of flbench; give a folder that `make` or `make install` has filled, "
          "or two checkouts of your own code and a --plugin relative to them",
          options.builds[side]));
    }
    sides[side].options = options.sweep;
    sides[side].options.prefix = *prefix;
    sides[side].options.program = *prefix / "bin" / "flbench";
  }
  return sides;
}

using Sweeps = std::array<std::optional<runner::Sweep>, 2>;

/// So that a comparison knows that both runs saw one machine, and blames nothing on it.
void name_alternation(Sweeps& sweeps) {
  const Json fields = {{ALTERNATION, fmt::format("{:08x}", std::random_device()())}};
  for (auto& sweep : sweeps) sweep->store().note(fields);
}

/// The cases that are neither clearly slower nor likely to be within the threshold.
std::set<Case> unresolved_cases(Sweeps& sweeps, const CompareOptions& rules) {
  const std::array runs = {sweeps[0]->store().run(), sweeps[1]->store().run()};
  std::set<Case> cases;
  for (const CaseChange& change : compare_runs(runs[0], runs[1], rules).cases) {
    if (change.outcome != Outcome::Inconclusive || !change.time) continue;
    const double slow = 1 + rules.threshold_for(TIME_KEY);
    if (change.inconclusive_reason != InconclusiveReason::None || change.time->ratio >= slow ||
        change.time->upper_bound >= slow * SUSPECT_BOUND_FACTOR)
      cases.insert(change.pair.after->of);
  }
  return cases;
}

/// A B, B A, and so on: a steady drift of the machine falls on both alike.
void run_interleaved(Sweeps& sweeps, const Sides& sides, const AbOptions& options,
                     const std::function<void(size_t side)>& checkpoint) {
  runner::ExtraTime time(options.sweep);
  size_t round = 0;
  for (; round < options.sweep.rounds; ++round) {
    for (const size_t side : {round % 2, 1 - round % 2}) {
      sides[side].enter();
      sweeps[side]->run_round(round, [&] { checkpoint(side); });
    }
  }
  if (sweeps[0]->has_measured() || sweeps[1]->has_measured()) time.start();
  for (bool has_run = true; has_run && time.is_left(); ++round) {
    const std::set<Case> cases = unresolved_cases(sweeps, rules_of(options.judging));
    has_run = false;
    for (const size_t side : {round % 2, 1 - round % 2}) {
      sides[side].enter();
      has_run |=
          sweeps[side]->run_extra_round(cases, [] { return true; }, [&] { checkpoint(side); });
    }
  }
}

int run_ab(const AbOptions& options) {
  rules_of(options.judging);
  const Sides sides = sides_of(options);
  std::array<std::optional<OutputFile>, 2> files;
  for (size_t side = 0; side < 2; ++side) {
    if (!options.run_files[side]) continue;
    if (files[side].emplace(*options.run_files[side], sides[side].options.inputs()).is_rewritable())
      continue;
    throw std::invalid_argument("a run file of ab must be a regular file; name one");
  }
  if (files[0] && files[1] && files[0]->is_same_file(*files[1])) {
    throw std::invalid_argument("both run files have one name; name another file");
  }

  std::array<std::optional<runner::Checkpointer>, 2> checkpointers;
  for (size_t side = 0; side < 2; ++side) {
    if (files[side]) checkpointers[side].emplace(*files[side], options.resume);
  }

  runner::catch_interrupts();
  Sweeps sweeps;
  for (size_t side = 0; side < 2; ++side) {
    // One worker at a time, or each would find the machine shared.
    sides[side].enter();
    sweeps[side].emplace(sides[side].options).slot().stop_worker();
    if (auto earlier = checkpointers[side] ? checkpointers[side]->take_earlier() : std::nullopt)
      sweeps[side]->resume(*std::move(earlier));
  }
  name_alternation(sweeps);
  run_interleaved(sweeps, sides, options, [&](size_t side) {
    if (checkpointers[side]) checkpointers[side]->checkpoint(sweeps[side]->store());
  });
  const std::array runs = {sweeps[0]->store().run(), sweeps[1]->store().run()};
  for (size_t side = 0; side < 2; ++side) {
    if (checkpointers[side]) checkpointers[side]->finish(runs[side]);
  }
  return print_verdict(runs[0], runs[1], options.judging);
}

}  // namespace

Command add_ab(CLI::App& app) {
  const auto options = std::make_shared<AbOptions>();
  CLI::App* parser = app.add_subcommand(
      "ab", "Time two builds in interleaved rounds, and compare the second with the first");
  parser
      ->add_option("build_a", options->builds[0],
                   "The baseline's build folder, or a checkout of your own code")
      ->required();
  parser->add_option("build_b", options->builds[1], "The same for the candidate")->required();
  add_sweep_options(*parser, options->sweep);
  add_workload_option(*parser, options->sweep);
  add_timing_options(*parser, options->sweep);
  add_extra_time_option(*parser, options->sweep);
  CLI::Option* first = parser->add_option("--json-a", options->run_files[0],
                                          "Write the first build's run file here");
  CLI::Option* second = parser->add_option("--json-b", options->run_files[1],
                                           "Write the second build's run file here");
  parser
      ->add_flag("--resume", options->resume, "Resume the runs in the --json-a and --json-b files")
      ->needs(first, second);
  add_judging_options(*parser, options->judging);
  return {parser, [options] { return run_ab(*options); }};
}

}  // namespace flbench::cli

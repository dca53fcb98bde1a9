// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include "cli/chapter_option.h"
#include "cli/commands.h"
#include "reports/chapters/figures.h"
#include "reports/comparison/comparison.h"
#include "reports/counters/limiter.h"
#include "reports/counters/ncu_counters.h"
#include "reports/run/run_json.h"
#include "reports/tables/profile_table.h"
#include "reports/tables/run_table.h"
#include "runner/processes/interrupt.h"
#include "runner/processes/profiler.h"
#include "support/file_lock.h"

namespace flbench::cli {
namespace {

struct ProfileOptions {
  runner::SweepOptions sweep{.rounds = 1};
  std::string tool = "ncu";
  std::string tool_path;
  std::vector<std::string> tool_arguments;
  std::optional<std::string> counters;
  std::string out_dir = "profiles";
  std::optional<std::string> json;
  bool print_command = false;
};

void check_one_case(const runner::SweepOptions& options) {
  const protocol::Selection& selection = options.selection;
  if (selection.benchmarks.size() != 1 && options.settings.problems.path.empty()) {
    throw std::invalid_argument("name one benchmark or chapter: flbench profile gelu");
  }
  for (const auto& [name, values] : selection.params) {
    if (values.size() == 1) continue;
    throw std::invalid_argument(fmt::format("a profile is of one case; give one {}", name));
  }
  if (selection.timers.size() > 1) {
    throw std::invalid_argument("a profile is of one case; give one timer");
  }
}

/// Of those that the flags leave: a forward, in bf16, of the largest shape.
runner::Planned choose_case(const std::vector<runner::Planned>& plan, bool has_chosen_variants) {
  runner::Planned chosen = *std::ranges::max_element(plan, {}, [](const runner::Planned& planned) {
    Params params = planned.of.params;
    return std::tuple(params["pass"] == "forward", params["dtype"] == "bf16",
                      shape_elements(planned.of.params));
  });
  if (!has_chosen_variants && chosen.variants.size() > 1) std::erase(chosen.variants, "stock");
  return chosen;
}

runner::Profiler make_profiler(const ProfileOptions& options, const std::string& benchmark) {
  runner::Profiler profiler(options.tool, options.tool_path, options.tool_arguments);
  if (options.counters && !profiler.has_counters()) {
    throw std::invalid_argument("nsys reads no counters; leave out --counters, or use --tool ncu");
  }
  if (options.counters == "full" || !profiler.has_counters()) return profiler;
  const auto path = options.counters ? std::optional<std::filesystem::path>(*options.counters)
                                     : chapter_counters(benchmark);
  if (path) profiler.counter_set = ncu::load_counter_set(*path);
  return profiler;
}

void add_counters(const runner::Profiler& profiler, const std::filesystem::path& report,
                  Result& result, Run& run) {
  const metrics::Metrics counters = profiler.counters(report);
  result.metrics.insert(counters.begin(), counters.end());
  run.metric_info.merge(ncu::describe_counters(counters));
  // A few counters cannot rule the other limiters out.
  if (!profiler.counter_set) result.extra[LIMITER] = ncu::limiter(result.metrics);
}

int profile_case(const ProfileOptions& options) {
  const protocol::Selection& selection = options.sweep.selection;
  check_one_case(options.sweep);
  const std::string benchmark = selection.benchmarks.empty() ? "" : selection.benchmarks[0];
  const runner::Profiler profiler = make_profiler(options, benchmark);
  if (!options.print_command) profiler.require();
  std::optional<OutputFile> run_file;
  std::vector<std::string> inputs = options.sweep.inputs();
  inputs.push_back(options.counters.value_or(""));
  if (options.json) run_file.emplace(*options.json, inputs);

  runner::catch_interrupts();
  runner::Sweep sweep(options.sweep);
  const protocol::Settings& settings = sweep.slot().settings();
  if (sweep.plan().front().of.benchmark != sweep.plan().back().of.benchmark) {
    throw std::invalid_argument("a profile is of one case; give --problem one problem");
  }
  if (run_file && run_file->is_rewritable())
    run_file.emplace(*options.json, sweep.slot().code().paths());
  if (!chapter_counters(benchmark)) {
    sweep.plan() = {choose_case(sweep.plan(), !selection.variants.empty())};
  }
  const auto report_of = [&](const Case& of, const std::string& variant) {
    return profiler.report_path(options.out_dir, of, variant);
  };
  if (settings.platform != CPU_PLATFORM && settings.platform != CUDA_PLATFORM) {
    throw std::invalid_argument(fmt::format(
        "Nsight profiles NVIDIA's cards, and the platform is {}; use that vendor's profiler",
        settings.platform));
  }
  if (options.print_command) {
    for (const runner::Planned& planned : sweep.plan()) {
      for (const std::string& name : planned.variants)
        print(profiler.command(settings, planned.of, name, report_of(planned.of, name)).text() +
              "\n");
    }
    return EXIT_FINE;
  }
  if (profiler.has_counters() && settings.platform == CPU_PLATFORM) {
    throw std::invalid_argument(
        "ncu profiles GPU kernels, and the platform is cpu; use --tool nsys");
  }
  std::error_code ignored;  // OutputFile reports any failure
  std::filesystem::create_directories(options.out_dir, ignored);
  const Case named = sweep.plan().size() == 1 ? sweep.plan()[0].of : Case{benchmark};
  const OutputFile usual_file(report_of(named, "run").replace_extension(".json"), inputs);
  if (!run_file) run_file = usual_file;
  const FileLock lock(*run_file);

  // What is wrong is not worth profiling, and the times to trust are those without a profiler.
  sweep.slot().build_solutions({named.benchmark});
  sweep.run([] {});
  Run run = sweep.store().run();
  const auto show = [&](const std::string& text) {
    run_file->is_standard_output() ? void(std::fputs(text.c_str(), stderr)) : print(text);
  };
  show(timing_report(run));
  for (Result& result : run.results) {
    if (result.status != Status::Ok) continue;
    const std::filesystem::path report = report_of(result.of, result.variant);
    profiler.record(settings, result.of, result.variant, report, options.sweep.timeout_seconds);
    log("wrote " + report.string());
    if (profiler.has_counters()) add_counters(profiler, report, result, run);
  }
  chapters::add_figures(run, chapter_catalog());
  show(chapters::figure_report(run, chapter_catalog()) + profile_report(run));
  run_file->write(run_text(run));
  if (run_file->is_rewritable()) log("wrote " + run_file->path().string());
  return std::ranges::any_of(run.results, is_failure, &Result::status) ? EXIT_REGRESSION
                                                                       : EXIT_FINE;
}

}  // namespace

Command add_profile(CLI::App& app) {
  const auto options = std::make_shared<ProfileOptions>();
  CLI::App* parser =
      app.add_subcommand("profile", "Profile one call after warmup, and name its bottleneck");
  add_sweep_options(*parser, options->sweep);
  add_chapter_option(*parser, options->sweep.settings, options->sweep.selection.benchmarks);
  add_kernel_options(*parser, options->sweep);
  add_problem_options(*parser, options->sweep);
  add_timing_options(*parser, options->sweep);
  parser
      ->add_option("--tool", options->tool,
                   "The profiler: ncu for hardware counters, or nsys for a timeline")
      ->check(CLI::IsMember({"ncu", "nsys"}))
      ->capture_default_str();
  parser->add_option("--tool-path", options->tool_path,
                     "Path of the profiler, if it is not on the PATH");
  parser
      ->add_option("--tool-arg", options->tool_arguments,
                   "Pass an argument to the profiler, as in --tool-arg=--sample=cpu")
      ->allow_extra_args(false);
  parser->add_option(
      "--counters", options->counters,
      "A file that lists the counters for ncu, or full (default: the chapter's list, else full)");
  parser->add_option("--out-dir", options->out_dir, "Folder for the profiler's reports")
      ->capture_default_str();
  parser->add_option("--json", options->json, "Write the run file here (default: in --out-dir)");
  parser->add_flag("--print-command", options->print_command,
                   "Print the profiler's command lines, and profile nothing");
  return {parser, [options] { return profile_case(*options); }};
}

}  // namespace flbench::cli

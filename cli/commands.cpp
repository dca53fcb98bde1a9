// SPDX-License-Identifier: Apache-2.0
#include "cli/commands.h"

#include <fmt/format.h>

#include "support/output_file.h"
#include "support/ranges.h"
#include "support/text.h"

namespace flbench::cli {
namespace {

using Words = std::vector<std::string>;

void add_values(Words& values, const std::string& list) {
  // The last comma makes an empty list one empty value, which is then refused by name.
  std::istringstream stream(list + ",");
  for (std::string value; std::getline(stream, value, ',');) values.push_back(value);
}

void add_values_and_ranges(Words& values, const std::string& list) {
  Words items;
  add_values(items, list);
  for (const std::string& item : items)
    std::ranges::copy(expand_ranges(item), std::back_inserter(values));
}

/// An option that may be repeated, with one word each time.
CLI::Option* add_repeated(CLI::App& parser, const std::string& name, const std::string& help,
                          const std::function<void(const std::string&)>& take) {
  const auto take_all = [take](const Words& words) { std::ranges::for_each(words, take); };
  return parser.add_option_function<Words>(name, take_all, help)->allow_extra_args(false);
}

}  // namespace

CLI::Validator between(double least, double most) {
  const auto check = [=](const std::string& text) {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    if (!text.empty() && *end == '\0' && value >= least && value <= most) return std::string();
    return fmt::format("'{}' is not a number from {} to {}", text, least, most);
  };
  return {check, ""};
}

void add_worker_options(CLI::App& parser, protocol::Settings& settings) {
  settings.local_rank = runner::local_rank();
  parser.add_option("--platform", settings.platform, PLATFORM_HELP);
  parser
      .add_option("--gpu", settings.gpu,
                  "Index of the visible GPU to use (default: the local rank, or 0)")
      ->check(between(0, 127));
  parser
      .add_option("--threads", settings.threads,
                  "Number of CPU threads (default: one per core, within any CPU quota)")
      ->check(between(1, 4096));
  add_repeated(
      parser, "--plugin",
      "Load more benchmarks or kernels from a shared library, or a C++, CUDA or Python file",
      [&](const std::string& path) { settings.plugins.push_back(path); });
}

void add_sweep_options(CLI::App& parser, runner::SweepOptions& options) {
  protocol::Selection& selection = options.selection;
  options.program = program_invocation_name;
  parser.add_option("benchmarks", selection.benchmarks,
                    "Benchmarks to run, as `flbench list` names them (default: all)");
  for (const auto& [name, help] :
       {std::pair<std::string, const char*>{
            "shape", "Input shapes, such as 4096x1024,8x16x512, or a range such as 4096x256..8192"},
        {"dtype",
         "Data types, from f32,f16,bf16 (default: all when verifying, f32,bf16 when timing)"},
        {"pass", "Passes, from forward,backward (default: both)"},
        {"layout", "Memory layouts of the inputs, such as contiguous,transposed"}}) {
    add_repeated(parser, "--" + name, help, [&selection, key = name](const std::string& list) {
      add_values_and_ranges(selection.params[key], list);
    });
  }
  add_repeated(parser, "--param", "Values of any other parameter, such as approximate=none,tanh",
               [&](const std::string& text) {
                 const size_t equals = text.find('=');
                 if (equals == std::string::npos) {
                   throw std::invalid_argument(
                       fmt::format("malformed --param '{}'; write NAME=VALUE", text));
                 }
                 add_values_and_ranges(selection.params[text.substr(0, equals)],
                                       text.substr(equals + 1));
               });
  add_repeated(parser, "--variant", "Variants to run, such as optimized,stock",
               [&](const std::string& list) { add_values(selection.variants, list); });
  parser.add_option("--seed", options.settings.seed, "Seed of the random inputs")
      ->check(between(0, UINT32_MAX))
      ->capture_default_str();
  parser
      .add_option("--timeout", options.timeout_seconds,
                  "Time limit for one round of one case, in seconds")
      ->check(between(0.1, 1e7))
      ->capture_default_str();
  add_worker_options(parser, options.settings);
}

void add_kernel_options(CLI::App& parser, runner::SweepOptions& options) {
  add_repeated(parser, "--kernel",
               "Add your own kernel: a .cu or .cpp file, or FILE.py:FUNCTION; may be repeated",
               [&](const std::string& path) { options.kernels.push_back(path); });
  parser
      .add_option("--peers", options.settings.peers,
                  "Also run these peer libraries, where they are installed")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"compile", "liger", "fla", "flashinfer", "deepgemm", "sdpa_flash",
                             "sdpa_cudnn", "sdpa_efficient"}));
  parser
      .add_option("--min-own-share", options.settings.min_own_share_pct,
                  "Reject a kernel that spends a smaller percentage of its GPU time in its "
                  "author's own kernels, as one that wraps a library call does")
      ->check(between(0, 100));
}

void add_timing_options(CLI::App& parser, runner::SweepOptions& options) {
  protocol::Settings& settings = options.settings;
  parser
      .add_option("--timer", options.selection.timers,
                  "Timers to use; several may be given (default: cold, or the chapter's timer)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"cold", "hot", "wall", "kernel", "graph"}));
  parser
      .add_option("--rounds", options.rounds,
                  "Number of rounds; each round times every case in a new worker process")
      ->check(between(1, 1000))
      ->each([&](const std::string& /*count*/) { options.has_chosen_rounds = true; })
      ->capture_default_str();
  parser
      .add_option("--warmup", settings.warmup,
                  "Number of warmup calls before sampling; at least 5 are made")
      ->check(between(0, 1e6));
  parser
      .add_option("--budget", settings.budget_seconds,
                  "Sampling time for each variant in each round, in seconds")
      ->check(between(0, 1e6))
      ->capture_default_str();
  parser
      .add_option(
          "--precision", settings.precision_pct,
          "Stop sampling early once the median's confidence interval is within this percentage")
      ->check(between(0, 100))
      ->capture_default_str();
  parser
      .add_option("--peak-gbps", settings.peak_gbps,
                  "Theoretical peak memory bandwidth in GB/s; a time that implies more is invalid")
      ->check(between(1e-3, 1e9));
}

void add_extra_time_option(CLI::App& parser, runner::SweepOptions& options) {
  parser
      .add_option("--extra-time", options.extra_seconds,
                  "Seconds to spend on extra rounds of noisy cases (default: 1.5 times the "
                  "time so far, from 30 to 600; none with --rounds)")
      ->check(between(0, 1e7));
}

void add_workload_option(CLI::App& parser, runner::SweepOptions& options) {
  const auto load = [&](const std::string& path) {
    options.workload = load_workload(path);
    options.workload_path = path;
  };
  CLI::Option* workload = parser.add_option_function<std::string>(
      "--workload", load, "Take the cases from a file that flbench.capture() recorded");
  for (const char* name : {"--shape", "--dtype", "--pass", "--layout", "--param"})
    workload->excludes(name);
}

void add_problem_options(CLI::App& parser, runner::SweepOptions& options) {
  protocol::Problems& problems = options.settings.problems;
  CLI::Option* problem = parser.add_option(
      "--problem", problems.path,
      "Judge --kernel on a problem of KernelBench, SOL-ExecBench or flashinfer-bench, or on a "
      "folder of them");
  for (const char* name :
       {"--plugin", "--peers", "--workload", "--shape", "--layout", "--chapter"}) {
    if (CLI::Option* other = parser.get_option_no_throw(name)) problem->excludes(other);
  }
  add_repeated(parser, "--solutions", "A folder of solutions, each named for its problem",
               [&](const std::string& path) { options.solution_paths.push_back(path); })
      ->needs(problem);
  parser.add_option("--atol", problems.atol, "An absolute tolerance, in place of the derived one")
      ->check(between(0, 1e30))
      ->needs(problem);
  parser.add_option("--rtol", problems.rtol, "A relative tolerance, in place of the derived one")
      ->check(between(0, 1e30))
      ->needs(problem);
}

void print(std::string_view text) {
  OutputFile("-").write(text);
}

void log(std::string_view message) {
  std::fputs(fmt::format("flbench: {}\n", text::printable(message)).c_str(), stderr);
}

}  // namespace flbench::cli

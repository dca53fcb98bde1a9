// SPDX-License-Identifier: Apache-2.0
#include "runner/processes/profiler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "reports/counters/ncu_counters.h"
#include "reports/run/run_json.h"
#include "runner/processes/worker_command.h"
#include "support/output_file.h"

namespace flbench::runner {
namespace {

/// Both tools expand % in the name of a report.
std::string without_macros(const std::string& path) {
  std::string escaped;
  for (const char c : path) escaped += c == '%' ? "%%" : std::string(1, c);
  return escaped;
}

std::vector<std::string> collecting(const std::optional<ncu::CounterSet>& set) {
  if (!set) return {"--set", "full", "--metrics", ncu::extra_counters(), "--import-source", "yes"};
  std::vector<std::string> words = {
      "--metrics", fmt::format("{},{}", ncu::DURATION, fmt::join(set->counters, ","))};
  for (const std::string& section : set->sections)
    words.insert(words.end(), {"--section", section});
  // Other processes are left alone: a rank that is replayed by itself would hang its peers.
  if (set->is_whole_call) {
    words.insert(words.end(),
                 {"--replay-mode", "app-range", "--target-processes", "application-only"});
  }
  return words;
}

std::string failure_of(const std::string& tool, const Finished& finished) {
  const auto says = [&](const char* text) {
    return finished.output.find(text) != std::string::npos;
  };
  if (finished.timed_out) return tool + " timed out; raise --timeout";
  if (says("ERR_NVGPUCTRPERM")) {
    return "ncu may not read this GPU's counters; run as root (in a container, with "
           "CAP_SYS_ADMIN), "
           "or load the driver with NVreg_RestrictProfilingToAdminUsers=0";
  }
  if (says("Failed to initialize the profiler") || says("resource was unavailable")) {
    return "ncu cannot reach this GPU's counters; stop any other collector, such as DCGM, or use a "
           "machine that exposes them";
  }
  if (says("Failed to find metric")) {
    return "this card lacks the counter named above; `ncu --query-metrics` lists those it has";
  }
  if (says("No kernels were profiled"))
    return "the call launched no GPU kernel; choose another case";
  if (says(".qdstrm") && finished.succeeded) {
    return "this nsys records, but cannot make a report; install all of Nsight Systems";
  }
  return tool + " made no report; see what it says above";
}

}  // namespace

Profiler::Profiler(std::string tool, const std::string& path, std::vector<std::string> arguments)
    : tool_(std::move(tool)),
      wanted_(path.empty() ? tool_ : path),
      program_(find_program(path.empty() ? toolkit_places(tool_) : std::vector{path})),
      arguments_(std::move(arguments)) {}

void Profiler::require() const {
  if (!program_.empty()) return;
  throw std::invalid_argument(
      fmt::format("cannot find {}; install NVIDIA Nsight {}, or give --tool-path", wanted_,
                  has_counters() ? "Compute" : "Systems"));
}

std::filesystem::path Profiler::report_path(const std::filesystem::path& folder, const Case& of,
                                            const std::string& variant) const {
  std::string name = describe(of) + " " + variant;
  std::ranges::replace_if(
      name,
      [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0 && c != '_' && c != '.'; },
      '-');
  return folder / fmt::format("{}.{}-rep", name, tool_);
}

Invocation Profiler::command(const protocol::Settings& settings, const Case& of,
                             const std::string& variant,
                             const std::filesystem::path& report) const {
  const std::string range = protocol::PROFILED_RANGE;
  const std::string output = without_macros(std::filesystem::absolute(report));
  std::vector<std::string> words = {program_.empty() ? wanted_ : program_};
  Invocation invocation = worker_command(settings, install_prefix());
  if (has_counters()) {
    // The clocks are left alone, so the counters are those of the run that was timed.
    words.insert(words.end(), {"--nvtx", "--nvtx-include", range, "--clock-control", "none",
                               "--force-overwrite", "--export", output});
    std::ranges::copy(collecting(counter_set), std::back_inserter(words));
  } else {
    words.insert(words.end(),
                 {"profile", settings.platform == "cpu" ? "--trace=nvtx" : "--trace=cuda,nvtx",
                  "--capture-range=nvtx", "--nvtx-capture=" + range, "--capture-range-end=stop",
                  "--force-overwrite=true", "--output=" + output});
    words.emplace_back("--wait=primary");
    // Sampling the host adds little to a GPU's timeline, and can hang nsys in a virtual machine.
    for (const std::string flag : {"--sample", "--cpuctxsw"}) {
      const auto sets_it = [&](const std::string& word) { return word.starts_with(flag); };
      if (settings.platform == CPU_PLATFORM || std::ranges::any_of(arguments_, sets_it)) continue;
      words.push_back(flag + "=none");
    }
    invocation.environment["NSYS_NVTX_PROFILER_REGISTER_ONLY"] = "0";
  }
  words.insert(words.end(), arguments_.begin(), arguments_.end());
  Json request = to_json(of);
  request.update({{"task", "profile"}, {"variant", variant}});
  invocation.words.insert(invocation.words.begin(), words.begin(), words.end());
  invocation.words.insert(invocation.words.end(),
                          {dump({{"task", "start"}, {"settings", settings}}), dump(request)});
  return invocation;
}

void Profiler::record(const protocol::Settings& settings, const Case& of,
                      const std::string& variant, const std::filesystem::path& report,
                      double timeout_seconds) const {
  // Under a plain name, since some versions of nsys hang on a % however it is written.
  std::string folder = std::filesystem::temp_directory_path() / "flbench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    throw std::invalid_argument(
        fmt::format("cannot make '{}'; set TMPDIR to another folder", folder));
  }
  const auto remove = [](const std::string* path) { std::filesystem::remove_all(*path); };
  const std::unique_ptr<std::string, decltype(remove)> remover(&folder, remove);
  const std::string fresh = fmt::format("{}/report.{}-rep", folder, tool_);
  const Finished finished =
      run_program(command(settings, of, variant, fresh), Capture::OutputAndErrors, timeout_seconds);
  if (finished.succeeded && std::filesystem::exists(fresh)) {
    std::ostringstream bytes;
    bytes << std::ifstream(fresh, std::ios::binary).rdbuf();
    return OutputFile(report).write(bytes.view());
  }
  std::fputs(finished.output.c_str(), stderr);
  throw std::invalid_argument(failure_of(tool_, finished));
}

metrics::Metrics Profiler::counters(const std::filesystem::path& report) const {
  const Finished finished = run_program({{program_, "--import", std::filesystem::absolute(report),
                                          "--csv", "--page", "raw", "--print-units", "base"},
                                         {{"LC_ALL", "C"}}},
                                        Capture::Output);
  return counter_set ? ncu::read_counters(finished.output, *counter_set)
                     : ncu::read_counters(finished.output);
}

}  // namespace flbench::runner

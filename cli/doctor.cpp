// SPDX-License-Identifier: Apache-2.0
#include "runner/doctor/doctor.h"

#include <fmt/format.h>

#include "cli/commands.h"
#include "reports/comparison/comparison.h"
#include "reports/run/run_json.h"
#include "runner/processes/interrupt.h"
#include "support/text.h"

namespace flbench::cli {
namespace {

struct DoctorOptions {
  std::string platform{AUTO_PLATFORM};
  std::string manifest;
  bool as_json = false;
};

const char* word_for(doctor::Finding::Status status) {
  return std::array{"ok", "skipped", "warning", "failed"}.at(status);
}

size_t count_of(const doctor::Findings& findings, doctor::Finding::Status status) {
  return std::ranges::count(findings, status, &doctor::Finding::status);
}

std::string findings_text(const Manifest& platform, const doctor::Findings& findings) {
  std::string lines =
      text::printable(fmt::format("{} ({})", platform.display_name, platform.name)) + "\n";
  for (const doctor::Finding& finding : findings) {
    lines += fmt::format("  {:<8} {:<21} {}\n", word_for(finding.status), finding.check,
                         text::printable(finding.found));
    if (!finding.fix.empty())
      lines += fmt::format("{:33}-> {}\n", "", text::printable(finding.fix));
  }
  return lines + fmt::format("checks: {}; failed: {}; warnings: {}\n", findings.size(),
                             count_of(findings, doctor::Finding::Failed),
                             count_of(findings, doctor::Finding::Warning));
}

std::string findings_json(const Manifest& platform, const doctor::Findings& findings) {
  Json checks = Json::array();
  for (const doctor::Finding& finding : findings) {
    checks.push_back({{"name", finding.check},
                      {"status", word_for(finding.status)},
                      {"found", finding.found},
                      {"mend", finding.fix.empty() ? Json() : Json(finding.fix)}});
  }
  return dump({{"format", "flbench-doctor"},
               {"version", 1},
               {"platform", platform.name},
               {"display_name", platform.display_name},
               {"pins", platform.pins},
               {"ok", count_of(findings, doctor::Finding::Failed) == 0},
               {"checks", checks}}) +
         "\n";
}

int run_doctor(const DoctorOptions& options) {
  const Manifest platform = doctor::manifest_to_check(options.platform, options.manifest);
  runner::catch_interrupts();
  const doctor::Findings findings = doctor::examine(platform);
  print(options.as_json ? findings_json(platform, findings) : findings_text(platform, findings));
  return count_of(findings, doctor::Finding::Failed) == 0 ? EXIT_FINE : EXIT_BAD_INPUT;
}

}  // namespace

Command add_doctor(CLI::App& app) {
  const auto options = std::make_shared<DoctorOptions>();
  CLI::App* parser = app.add_subcommand(
      "doctor", "Check that a platform works on this machine, and say how to fix each problem");
  parser->add_option("--platform", options->platform, PLATFORM_HELP);
  parser
      ->add_option("--manifest", options->manifest,
                   "A YAML file whose keys override those of the platform's manifest")
      ->check([](const std::string& path) { return path.empty() ? "the path is empty" : ""; });
  parser->add_flag("--json", options->as_json, "Print the findings as JSON");
  return {parser, [options] { return run_doctor(*options); }};
}

}  // namespace flbench::cli

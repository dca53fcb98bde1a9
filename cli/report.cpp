// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include "cli/commands.h"
#include "reports/html/page.h"
#include "reports/import/load.h"
#include "support/output_file.h"

namespace flbench::cli {
namespace {

struct ReportOptions {
  std::vector<std::string> files;
  std::string output = "report.html";
  std::string title = "flbench report";
};

/// The files' names, unless two different files share one: then their paths as given.
std::vector<std::string> run_names(const std::vector<std::string>& files) {
  std::vector<std::string> names;
  names.reserve(files.size());
  for (const std::string& file : files) names.push_back(std::filesystem::path(file).filename());
  const auto count = [](const auto& all) { return std::set(all.begin(), all.end()).size(); };
  return count(names) == count(files) ? names : files;
}

int write_report(const ReportOptions& options) {
  const OutputFile output(options.output, options.files);
  std::vector<NamedRun> runs;
  runs.reserve(options.files.size());
  const std::vector<std::string> names = run_names(options.files);
  for (size_t i = 0; i < names.size(); ++i) runs.push_back({names[i], load_run(options.files[i])});
  output.write(html_page(runs, options.title, install_prefix() / "share" / "flbench" / "page"));
  if (output.is_rewritable()) log("wrote " + options.output);
  return 0;
}

}  // namespace

Command add_report(CLI::App& app) {
  const auto options = std::make_shared<ReportOptions>();
  CLI::App* parser = app.add_subcommand("report", "Draw run files as one self-contained web page");
  parser
      ->add_option("files", options->files,
                   "Run files, oldest first, in any format that compare-runs reads")
      ->required();
  parser->add_option("-o,--output", options->output, "Write the page here; - is standard output")
      ->capture_default_str();
  parser->add_option("--title", options->title, "The page's title")->capture_default_str();
  return {parser, [options] { return write_report(*options); }};
}

}  // namespace flbench::cli

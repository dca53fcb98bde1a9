// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "cli/chapter_option.h"
#include "cli/commands.h"
#include "reports/tables/table.h"
#include "runner/compile/user_files.h"

namespace flbench::cli {
namespace {

std::string joined(const Json& words, const char* separator) {
  return fmt::format("{}", fmt::join(words.get<std::vector<std::string>>(), separator));
}

std::string listing(const Json& benchmarks) {
  Table table{{{"benchmark"}, {"variants"}, {"summary"}}};
  for (const Json& benchmark : benchmarks) {
    table.rows.push_back(
        {benchmark.at("name"), joined(benchmark.at("variants"), ", "), benchmark.at("summary")});
  }
  Table params{{{"benchmark"}, {"parameter"}, {"values"}}};
  for (const Json& benchmark : benchmarks) {
    std::string name = benchmark.at("name");
    for (const auto& [param, values] : benchmark.at("params").items()) {
      params.rows.push_back({std::exchange(name, ""), param, joined(values, ", ")});
    }
  }
  return table.text() + (params.rows.empty() ? "" : "\n" + params.text());
}

}  // namespace

Command add_list(CLI::App& app) {
  struct Options {
    protocol::Settings settings;
    std::vector<std::string> chapters;
    std::string format = "text";
  };
  const auto options = std::make_shared<Options>();
  CLI::App* parser =
      app.add_subcommand("list", "Show the benchmarks, their variants and parameters");
  add_worker_options(*parser, options->settings);
  add_chapter_option(*parser, options->settings, options->chapters);
  parser->add_option("--format", options->format, "Output format")
      ->check(CLI::IsMember({"text", "json"}));
  return {
      parser, [options] {
        runner::Worker worker(runner::with_libraries(options->settings));
        Json reply = worker.ask({{"task", "list"}}, runner::START_TIMEOUT_SECONDS);
        std::erase_if(reply.at("benchmarks").get_ref<Json::array_t&>(), [&](const Json& benchmark) {
          const auto& chosen = options->chapters;
          return !chosen.empty() && std::ranges::count(chosen, as_text(benchmark.at("name"))) == 0;
        });
        print(options->format == "json" ? reply.dump(1) + "\n" : listing(reply.at("benchmarks")));
        return 0;
      }};
}

}  // namespace flbench::cli

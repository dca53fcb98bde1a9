// SPDX-License-Identifier: Apache-2.0
// Seeded properties of the run file's writer and readers.
#include <gtest/gtest.h>

#include <random>

#include "reports/comparison_output.h"
#include "reports/export.h"
#include "reports/load.h"
#include "reports/run_json.h"

namespace flbench {
namespace {

std::string awkward_text(std::mt19937& random) {
  constexpr std::array PIECES = {"a", "NaN", "-inf", "\"", "\\", "[", "}", "\n", "é", ",", "="};
  std::string text = "x";
  for (size_t i = random() % 6; i > 0; --i) text += PIECES.at(random() % PIECES.size());
  return text;
}

flbench::Run random_run(std::mt19937& random) {
  std::lognormal_distribution<double> time(3, 4);
  flbench::Run run{{{"device", awkward_text(random)}}};
  run.extra = {{awkward_text(random), {1, 2}}};
  for (size_t i = 1 + random() % 4; i > 0; --i) {
    Result& result = run.results.emplace_back();
    result.of = {awkward_text(random), {{awkward_text(random), awkward_text(random)}}, "cold"};
    result.variant = awkward_text(random);
    result.samples_us.resize(1 + random() % 4);
    for (auto& samples : result.samples_us) samples = {time(random), time(random)};
    result.metrics = {{"a.b_us", time(random)}, {"c.d", -time(random)}};
    result.extra = {{awkward_text(random), nullptr}};
    if (random() % 4 == 0) result.reject(Status::Wrong, awkward_text(random));
  }
  return run;
}

TEST(RunFile, ReadsBackWhatWasWritten) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const std::string text = run_text(random_run(random));
    ASSERT_TRUE(Json::accept(text));
    EXPECT_EQ(run_text(parse_run(text)), text);
  }
}

TEST(RunFile, TheQuickScanAgreesWithTheLibrary) {
  constexpr std::string_view ALPHABET = "0123456789.-+eE,:[]{}\" \\";
  std::mt19937 random(5);
  const auto outcome = [](const std::string& text) -> std::string {
    try {
      return run_text(parse_run(text));
    } catch (const std::invalid_argument&) {
      return "refused";
    }
  };
  for (int trial = 0; trial < 4000; ++trial) {
    std::string text = run_text(random_run(random));
    const size_t name = text.find("\"results\"");
    const size_t list = text.find('[', name);
    text[list + random() % (text.size() - list)] = ALPHABET[random() % ALPHABET.size()];
    // The scan does not know the key in this spelling, and leaves everything to the library.
    EXPECT_EQ(outcome(text), outcome(std::string(text).replace(name + 1, 1, "\\u0072"))) << text;
  }
}

TEST(RunFile, EveryTruncationIsRefused) {
  std::mt19937 random(2);
  const std::string text = run_text(random_run(random));
  for (size_t size = 0; size <= text.rfind('}'); ++size) {
    EXPECT_THROW(parse_run(text.substr(0, size)), std::invalid_argument) << size;
  }
}

/// A text is either refused in the proper way, or can be compared with itself and rendered.
void expect_handled(const std::string& text) {
  flbench::Run run;
  try {
    run = parse_run(text);
  } catch (const std::invalid_argument&) {
    return;
  }
  const Comparison comparison = compare_runs(run, run, {});
  EXPECT_NE(comparison.exit_status, EXIT_REGRESSION) << text;
  EXPECT_TRUE(Json::accept(comparison_json(comparison, {}))) << text;
  EXPECT_FALSE(comparison_markdown(comparison, {}).empty());
}

TEST(RunFile, DamagedBytesNeverCrash) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 4000; ++trial) {
    const flbench::Run run = random_run(random);
    std::string text = trial % 2 == 0 ? run_text(run) : google_benchmark_text(run);
    text[random() % text.size()] = static_cast<char>(random());
    expect_handled(text);
  }
}

TEST(RunFile, ValuesOfTheWrongTypeNeverCrash) {
  const std::vector<Json> strangers = {nullptr,          true,          -1, 0, 1e308, "text",
                                       Json::array({1}), Json::object()};
  std::mt19937 random(4);
  for (int trial = 0; trial < 4000; ++trial) {
    const flbench::Run run = random_run(random);
    Json json = Json::parse(trial % 2 == 0 ? run_text(run) : google_benchmark_text(run));
    Json* node = &json;
    while (node->is_structured() && !node->empty() && random() % 6 != 0) {
      node = &*std::next(node->begin(), static_cast<int>(random() % node->size()));
    }
    *node = strangers[random() % strangers.size()];
    expect_handled(json.dump());
  }
}

}  // namespace
}  // namespace flbench

// SPDX-License-Identifier: Apache-2.0
// Seeded properties of the run file's writer and readers.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <random>

#include "reports/comparison/comparison_output.h"
#include "reports/import/load.h"
#include "reports/import/parse_json.h"
#include "reports/run/run_json.h"
#include "reports/tables/export.h"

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

Json parse_whole(const std::string& text) {
  return parse_json(text, [](Json& /*result*/) { return false; });
}

std::string parse_error_of(const std::string& text) {
  try {
    parse_whole(text);
    return "";
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

TEST(ParseJson, AgreesWithAStrictParser) {
  constexpr std::string_view ALPHABET = "0123456789.-+eE,:[]{}\" \\";
  std::mt19937 random(5);
  for (int trial = 0; trial < 4000; ++trial) {
    std::string text = run_text(random_run(random));
    const size_t list = text.find('[', text.find("\"results\""));
    text[list + random() % (text.size() - list)] = ALPHABET[random() % ALPHABET.size()];
    const Json strict = Json::parse(text, nullptr, false);
    const std::string error = parse_error_of(text);
    if (error.ends_with("too large for a double")) continue;  // RapidJSON also says so of 0e999
    ASSERT_EQ(error.empty(), !strict.is_discarded()) << text;
    if (strict.is_discarded()) continue;
    EXPECT_EQ(dump(parse_whole(text)), dump(strict)) << text;
  }
}

TEST(ParseJson, NumbersKeepTheirTypesAndDigits) {
  const std::string text =
      "[0, -1, 2.0, 1E2, 18446744073709551615, 18446744073709551616, -9223372036854775808, "
      "1.7976931348623157e308, 2.2250738585072011e-308, 5e-324, 1e-999]";
  EXPECT_EQ(dump(parse_whole(text)), dump(Json::parse(text)));
}

TEST(ParseJson, NonFiniteNumbersAreNullAndStringsAreLeftAlone) {
  for (const std::string word :
       {"NaN", "-NaN", "nan", "-nan", "Infinity", "-Infinity", "inf", "-inf"}) {
    const Json wanted = {{word, nullptr}, {"list", {nullptr, word, nullptr}}};
    EXPECT_EQ(parse_whole(fmt::format(R"({{"{0}": {0}, "list": [{0},"{0}", {0}]}})", word)),
              wanted);
  }
}

TEST(ParseJson, ErrorsNameTheCause) {
  const auto nested = [](size_t depth) {
    return std::string(depth, '[') + std::string(depth, ']');
  };
  EXPECT_EQ(parse_error_of(nested(MAX_JSON_DEPTH)), "");
  EXPECT_EQ(parse_error_of(nested(MAX_JSON_DEPTH + 1)), "it nests deeper than the limit of 64");
  EXPECT_EQ(parse_error_of(" \n"), "it is empty");
  for (const char* text : {"[1,", "[-", "[nul", "[\"\\u00", "[\"\xF0"})
    EXPECT_EQ(parse_error_of(text), "it is cut short") << text;
  for (const char* text : {"[1,\nnone]", "[1,\n\"caf\xE9\", 2]", "[]\n]", "[1,\n01]"})
    EXPECT_EQ(parse_error_of(text), "line 2 is not valid JSON") << text;
  for (const char* text : {"[1e999]", "[-9e308]"})
    EXPECT_EQ(parse_error_of(text), "it holds a number too large for a double") << text;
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
  const std::vector<Json> wrong_values = {nullptr,          true,          -1, 0, 1e308, "text",
                                          Json::array({1}), Json::object()};
  std::mt19937 random(4);
  for (int trial = 0; trial < 4000; ++trial) {
    const flbench::Run run = random_run(random);
    Json json = Json::parse(trial % 2 == 0 ? run_text(run) : google_benchmark_text(run));
    Json* node = &json;
    while (node->is_structured() && !node->empty() && random() % 6 != 0) {
      node = &*std::next(node->begin(), static_cast<int>(random() % node->size()));
    }
    *node = wrong_values[random() % wrong_values.size()];
    expect_handled(json.dump());
  }
}

}  // namespace
}  // namespace flbench

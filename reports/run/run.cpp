// SPDX-License-Identifier: Apache-2.0
#include "reports/run/run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "metrics/derived.h"

namespace flbench {
namespace {

constexpr std::array<std::string_view, 5> STATUS_NAMES = {"ok", "skipped", "wrong", "invalid",
                                                          "failed"};
constexpr std::array<std::string_view, 3> SELF_EXPLAINING_PARAMS = {"shape", "dtype", "pass"};

}  // namespace

std::string_view name_of(Status status) {
  return STATUS_NAMES.at(static_cast<size_t>(status));
}

Status parse_status(std::string_view name) {
  const auto* found = std::find(STATUS_NAMES.begin(), STATUS_NAMES.end(), name);
  if (found != STATUS_NAMES.end()) return static_cast<Status>(found - STATUS_NAMES.begin());
  throw std::invalid_argument(
      fmt::format("status '{}' is none of {}", name, fmt::join(STATUS_NAMES, ", ")));
}

std::string Case::param(const std::string& name) const {
  const auto found = params.find(name);
  return found == params.end() ? "" : found->second;
}

void Result::reject(Status why, std::string text) {
  status = why;
  reason = std::move(text);
  samples_us.clear();
  disturbed_rounds.clear();
  std::erase_if(metrics, [](const auto& metric) { return !metric.first.starts_with("accuracy."); });
}

void Result::warn(const std::string& text) {
  const std::string_view subject = std::string_view(text).substr(0, text.find(':'));
  const auto is_alike = [&](const std::string& known) { return known.starts_with(subject); };
  if (std::none_of(warnings.begin(), warnings.end(), is_alike)) warnings.push_back(text);
}

bool Result::is_disturbed() const {
  const size_t needed = std::min(metrics::ENOUGH_ROUNDS, samples_us.size() / 2 + 1);
  return !disturbed_rounds.empty() && samples_us.size() < disturbed_rounds.size() + needed;
}

std::string Result::versus() const {
  return extra.contains(VERSUS) ? as_text(extra[VERSUS]) : "";
}

std::string Run::field(const Result& result, const std::string& name) const {
  const Json& fields = result.environment.contains(name) ? result.environment : environment;
  const auto found = fields.find(name);
  return found == fields.end() || found->is_null() ? "" : as_text(*found);
}

metrics::Info Run::info(std::string_view key) const {
  const auto found = metric_info.find(key);
  return found == metric_info.end() ? metrics::infer_info(key) : found->second;
}

std::string describe(const Params& params) {
  std::vector<std::string> words;
  for (const std::string_view name : SELF_EXPLAINING_PARAMS) {
    if (const auto it = params.find(std::string(name)); it != params.end())
      words.push_back(it->second);
  }
  for (const auto& [name, value] : params) {
    if (std::count(SELF_EXPLAINING_PARAMS.begin(), SELF_EXPLAINING_PARAMS.end(), name) == 0) {
      words.push_back(fmt::format("{}={}", name, value));
    }
  }
  return fmt::format("{}", fmt::join(words, " "));
}

std::string describe(const Case& of) {
  std::string text = of.benchmark;
  if (!of.params.empty()) text += " " + describe(of.params);
  if (!of.timer.empty() && of.timer != "cold" && of.timer != NO_TIMER)
    text += " (" + of.timer + ")";
  return text;
}

double shape_elements(const Params& params) {
  const auto shape = params.find("shape");
  std::istringstream sizes(shape == params.end() ? "" : shape->second);
  double elements = 1;
  for (std::string size; std::getline(sizes, size, 'x');) {
    elements *= std::strtod(size.c_str(), nullptr);
  }
  return elements;
}

std::string as_text(const Json& value) {
  if (value.is_number_float()) return fmt::to_string(value.get<double>());  // 2.0 is 2
  return value.is_string() ? value.get<std::string>()
                           : value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace flbench

// SPDX-License-Identifier: Apache-2.0
#include "reports/html/page.h"

#include <fmt/format.h>

#include <algorithm>

#include "metrics/derived.h"
#include "reports/html/set_data.h"
#include "reports/run/rounds.h"
#include "reports/run/run_json.h"
#include "reports/sets/problem_fields.h"
#include "reports/tables/profile_table.h"
#include "support/input_file.h"

namespace flbench {
namespace {

constexpr size_t MAX_ASSET_MIB = 16;
constexpr size_t SHOWN_SAMPLES = 60;
constexpr const char* SYSTEM_CHART_JS = "/usr/share/javascript/chart.js/chart.min.js";

/// A long round is shown by evenly spaced ranks, which keep its distribution and its extremes.
std::vector<double> thinned(std::vector<double> samples) {
  if (samples.size() <= SHOWN_SAMPLES) return samples;
  std::ranges::sort(samples);
  std::vector<double> shown(SHOWN_SAMPLES);
  for (size_t i = 0; i < SHOWN_SAMPLES; ++i)
    shown[i] = samples[i * (samples.size() - 1) / (SHOWN_SAMPLES - 1)];
  return shown;
}

/// The fields that explain a verdict, in the types that the page's scripts expect.
Json page_evidence(const Result& result) {
  Json json = {{"isOfProblem", sets::problem_of(result).is_object()},
               {"replay", result.replay},
               {"log", sets::text_in(result.extra, "log")},
               {"launches", Json::array()}};
  if (const auto passes = sets::passes_set(result)) {
    json["setVerdict"] = {{"passes", *passes},
                          {"reason", sets::text_in(sets::set_verdict_of(result), "reason")}};
  }
  for (const Json& launch : sets::member(result.extra, "launches")) {
    const std::string name = sets::text_in(launch, "name");
    if (name.empty()) continue;
    Json shown = {{"name", name}, {"own", sets::member(launch, "own") == true}};
    if (const auto count = sets::magnitude_in(launch, "count")) shown["count"] = *count;
    const auto us = sets::magnitude_in(launch, "us");
    if (us && result.status == Status::Ok) shown["us"] = *us;
    json["launches"].push_back(std::move(shown));
  }
  return json;
}

Json page_result(const Run& run, const Result& result) {
  Json json = to_json(result.of);
  json.update(
      {{"name", describe(result.of)},
       {"variant", result.variant},
       {"device", run.field(result, "device")},
       {"status", name_of(result.status)},
       {"note", result.extra.contains(LIMITER) ? "limited by " + as_text(result.extra[LIMITER])
                                               : result.reason},
       {"versus", result.versus()},
       {"warnings", result.warnings},
       {"metrics", Json::object()},
       {"rounds", Json::array()}});
  json.update(page_evidence(result));
  if (result.status != Status::Ok) return json;  // what is wrong gets no speed figure
  metrics::Metrics figures = result.metrics;
  figures.merge(
      metrics::time_metrics(trusted_rounds(result)));  // for a file that has samples alone
  for (const auto& [key, value] : figures) json["metrics"][key] = value;
  for (const auto& round : result.samples_us) json["rounds"].push_back(thinned(round));
  return json;
}

/// With no <, nothing in it can end the script element that it is in.
std::string page_data(const std::vector<NamedRun>& runs, const std::string& title) {
  Json all = Json::array();
  for (const auto& [name, run] : runs) {
    Json results = Json::array();
    for (const Result& result : run.results) results.push_back(page_result(run, result));
    const bool is_unfinished = run.extra.contains("complete") && run.extra["complete"] == false;
    all.push_back(
        {{"name", name}, {"environment", run.environment}, {"unfinished", is_unfinished}});
    all.back()["results"] = std::move(results);
    all.back()["sets"] = page_sets(run);
  }
  std::string escaped;
  for (const char c : dump({{"title", title}, {"runs", std::move(all)}})) {
    c == '<' ? escaped += "\\u003c" : escaped += c;
  }
  return escaped;
}

std::string chart_library(const std::filesystem::path& assets) {
  for (const std::filesystem::path& path :
       {assets / "chart.min.js", std::filesystem::path(SYSTEM_CHART_JS)}) {
    if (std::filesystem::exists(path)) return read_text(path, "script", MAX_ASSET_MIB);
  }
  throw std::invalid_argument(
      fmt::format("this flbench was built without Chart.js; install libjs-chart.js, or put "
                  "chart.min.js 3.9 in {}",
                  assets.string()));
}

}  // namespace

std::string html_page(const std::vector<NamedRun>& runs, const std::string& title,
                      const std::filesystem::path& assets) {
  std::string rest = read_text(assets / "page.html", "page", MAX_ASSET_MIB);
  std::string page;
  // Each {{NAME}} becomes that file. What is put in is not searched again.
  for (size_t open = 0; (open = rest.find("{{")) != std::string::npos;) {
    const size_t close = rest.find("}}", open);
    const std::string name = rest.substr(open + 2, close - open - 2);
    page += rest.substr(0, open);
    page += name == "data"           ? page_data(runs, title)
            : name == "chart.min.js" ? chart_library(assets)
                                     : read_text(assets / name, "part of the page", MAX_ASSET_MIB);
    rest.erase(0, close + 2);
  }
  return page + rest;
}

}  // namespace flbench

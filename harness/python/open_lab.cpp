// SPDX-License-Identifier: Apache-2.0
#include "harness/python/open_lab.h"

#include "harness/measure.h"
#include "harness/profile.h"
#include "harness/python/function_suite.h"
#include "harness/registry.h"
#include "harness/timing/timer.h"
#include "reports/run/rounds.h"
#include "reports/run/run_json.h"

namespace flbench::harness::python {

Json OpenLab::describe() const {
  return {{"environment", lab_.environment()}, {"device", lab_.device().str()}};
}

void OpenLab::check_timer(const std::string& name) const {
  harness::check_timer(lab_.testbed(), name);
}

Json OpenLab::measure(const Json& request) {
  Run run =
      harness::measure(lab_, ceilings_, *make_function_suite(request.at("suite")),
                       case_from_json(request), request.at("variants"), request.at("thorough"));
  derive_metrics(run.results);
  Json results = Json::array();
  for (const Result& result : run.results) {
    for (const auto& [key, value] : result.metrics) run.metric_info.emplace(key, run.info(key));
    results.push_back(to_json(result));
  }
  return {{"results", results}, {"metric_info", to_json(run.metric_info)}};
}

void OpenLab::profile(const Json& request) {
  const Case of = case_from_json(request);
  set_suite(of.benchmark, make_function_suite(request.at("suite")));
  harness::profile(lab_, of, request.at("variant"));
}

}  // namespace flbench::harness::python

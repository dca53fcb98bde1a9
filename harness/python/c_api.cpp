// SPDX-License-Identifier: Apache-2.0
// The harness's C interface, for flbench.bench and the Python worker.
#include <fmt/format.h>

#include "backends/json_call.h"
#include "backends/routing/kernel_table.h"
#include "harness/measure.h"
#include "harness/plan.h"
#include "harness/python/bridge.h"
#include "harness/python/class_suite.h"
#include "harness/python/function_suite.h"
#include "harness/python/open_lab.h"
#include "harness/python/operator_variant.h"
#include "harness/serve.h"
#include "reports/run/rounds.h"
#include "reports/run/run_json.h"
#include "reports/tables/run_table.h"
#include "support/output_file.h"

namespace flbench::harness::python {
namespace {

/// Those of the caller's tensors that suit the case, which a tensor of another shape does not.
GivenInputs given_inputs(const Json& definition, const spec::Tensors& tensors, uint32_t seed) {
  GivenInputs given{{}, seed};
  if (tensors.empty()) return given;
  Params params = {{"pass", "forward"}};
  for (const auto& [name, values] : definition.at("params").items())
    params.emplace(name, values[0]);
  const TestCase test_case(spec::operator_named(definition.at("op")), params);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined()) continue;
    const at::Tensor model = spec::tensor_or_none(test_case.arguments.at(i));
    if (model.defined() && model.sizes() == tensors[i].sizes() &&
        model.dtype() == tensors[i].dtype() && without_repeats(model).numel() == model.numel()) {
      given.tensors[i] = tensors[i];
    }
  }
  return given;
}

std::unique_ptr<Suite> suite_of(const Json& definition, GivenInputs given = {}) {
  if (definition.contains("classes")) return make_class_suite(definition);
  if (!definition.contains("op")) return make_function_suite(definition);
  const spec::Operator& op = spec::operator_named(definition.at("op"));
  PythonVariants variants = python_variants(definition);
  for (const std::string& name : variants.names) {
    if (routing::has_variant(op.forward->name(), name)) {
      throw std::invalid_argument(fmt::format("{} already has a variant '{}'; choose another name",
                                              op.forward->name(), name));
    }
  }
  return make_operator_suite(op, std::move(variants), std::move(given));
}

void add_case(Run& run, Run part, const std::string& first) {
  for (Result& result : part.results) {
    const bool has_column = first == routing::BASELINE || first == routing::STOCK;
    if (!has_column && result.variant != first) result.extra[VERSUS] = first;
  }
  derive_metrics(part.results);
  run.metric_info.merge(part.metric_info);
  for (Result& result : part.results) {
    for (const auto& [key, value] : result.metrics) run.metric_info.emplace(key, run.info(key));
    run.results.push_back(std::move(result));
  }
}

/// One round, in this process.
Json bench(const Json& request) {
  const spec::Tensors tensors = take_given();
  const auto settings = request.at("settings").get<protocol::Settings>();
  const auto from = suite_of(request, given_inputs(request, tensors, settings.seed));
  const Words timers = request.at("timers");
  std::ranges::for_each(timers, parse_timer);
  check_combinations(request.at("params"), timers.size());
  Lab lab(settings, Process::Python);
  for (const std::string& timer : timers) check_timer(lab.testbed(), timer);
  const std::vector<Params> cases = from->cases(request.at("params"), lab.device(), false);
  if (cases.empty()) throw std::invalid_argument("no case has all that you chose; choose less");

  Ceilings ceilings(lab);
  Run run{lab.environment()};
  run.extra["complete"] = true;
  const std::string first = request.at("variants").at(0).at("name");
  for (const Params& params : cases) {
    for (const std::string& timer : timers) {
      const Case of{request.at("name"), params, timer};
      add_case(run, measure(lab, ceilings, *from, of, from->variants(lab.device()), true), first);
    }
  }
  return {{"text", run_text(run)}, {"table", timing_report(run)}};
}

Json respond(std::string_view function, const Json& argument) {
  static OpenLab* lab = nullptr;  // for the life of the process
  if (function == "bench") return bench(argument);
  if (function == "open_lab") return (lab = new OpenLab(argument))->describe();
  if (function == "measure") return lab->measure(argument);
  if (function == "restore_switches") return lab->restore_switches();
  if (function == "serve") {
    // Opening is all that there is to loading the user's files.
    return serve(argument, Process::Python, [](const Lab& lab) -> SourceLister {
      const auto loaded = std::make_shared<Remote>(
          Json{{"opener", "worker"}, {"settings", lab.settings()}, {"device", lab.device().str()}});
      return [loaded] { return loaded->tell(Json::object()); };
    });
  }
  if (function == "add_suite") {
    const std::string name = argument.at("name");
    (argument.contains("op") ? set_suite : add_own_suite)(name, suite_of(argument));
    if (argument.contains("timer")) set_usual_timer(name, argument.at("timer"));
  } else if (function == "check_timer") {
    lab->check_timer(argument);
  } else if (function == "profile") {
    lab->profile(argument);
  } else if (function == "add_note") {
    add_note(argument);
  } else if (function == "write") {
    OutputFile(argument.at("path").get<std::string>())
        .write(argument.at("text").get<std::string>());
  } else {
    throw std::logic_error("the harness has no function " + std::string(function));
  }
  return nullptr;
}

}  // namespace
}  // namespace flbench::harness::python

extern "C" void flbench_harness_connect(flbench::harness::python::Callback callback) {
  flbench::harness::python::connect(callback);
}

extern "C" const char* flbench_harness_call(const char* function, const char* argument) {
  return flbench::json_call(flbench::harness::python::respond, function, argument);
}

// SPDX-License-Identifier: Apache-2.0
// What the Python package asks of the specs, through ctypes. python/flbench/_specs.py is its end.
#include "backends/json_call.h"
#include "backends/routing/families.h"
#include "ops_spec/common/operator.h"

namespace flbench::spec {
namespace {

using nlohmann::json;

json description_of(const Operator& op) {
  json from_aten = json::object();
  for (const Primitive* primitive : {op.forward, op.backward}) {
    if (primitive == nullptr || primitive->aten().name.empty() || primitive->aten().is_composite)
      continue;
    from_aten[primitive->aten().name] = primitive->name();
  }
  for (const std::string& name : op.also_stands_for)
    from_aten[name] = (name.ends_with("_backward") ? op.backward : op.forward)->name();
  return {{"from_aten", from_aten},
          {"is_captured_on_request", op.is_captured_on_request},
          {"implied_arguments", op.implied_arguments},
          {"keyword_arguments", op.keyword_arguments},
          {"source", op.source}};
}

TensorShape tensor_shape_of(const json& tensor) {
  return {tensor.at("sizes").get<std::vector<int64_t>>(),
          tensor.at("strides").get<std::vector<int64_t>>(), tensor.at("dtype").get<std::string>(),
          tensor.at("is_aligned").get<bool>(), tensor.at("requires_grad").get<bool>()};
}

RecordedCall::Value argument_of(const json& value) {
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return value.get<std::string>();
  if (value.is_object()) return tensor_shape_of(value);
  if (value.empty() || value[0].is_number()) return value.get<std::vector<double>>();
  std::vector<TensorShape> tensors;
  for (const json& item : value) tensors.push_back(tensor_shape_of(item));
  return tensors;
}

json answer_python(std::string_view function, const json& argument) {
  if (function == "operators") {
    json names = json::array();
    for (const auto& [name, op] : operators()) names.push_back(name);
    return names;
  }
  if (function == "unbuilt_operators") return routing::unbuilt_operators();
  if (function == "describe") return description_of(operator_named(argument));
  if (function != "case_of") throw std::logic_error("a spec has no " + std::string(function));
  RecordedCall call;
  for (const json& pair : argument.at("arguments")) call.add(pair.at(0), argument_of(pair.at(1)));
  const std::optional<Params> params = case_of(operator_named(argument.at("op")), call);
  return params ? json(*params) : json();
}

}  // namespace
}  // namespace flbench::spec

extern "C" const char* flbench_spec_call(const char* function, const char* argument) {
  return flbench::json_call(flbench::spec::answer_python, function, argument);
}

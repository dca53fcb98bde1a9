// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/operator.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "backends/routing/families.h"

namespace flbench::spec {
namespace {

std::map<std::string, Operator>& all_operators() {
  static auto& all = *new std::map<std::string, Operator>;
  return all;
}

}  // namespace

bool define(Operator op, std::source_location where) {
  op.source = where.file_name();
  op.options.push_back(layout_option());
  const std::string name = op.forward->name();
  all_operators()[name] = std::move(op);
  return true;
}

const std::map<std::string, Operator>& operators() {
  return all_operators();
}

const Operator& operator_named(const std::string& name) {
  if (operators().contains(name)) return operators().at(name);
  routing::check_built(name);
  std::vector<std::string> names = routing::unbuilt_operators();
  for (const auto& [known, op] : operators()) names.push_back(known);
  throw std::invalid_argument(
      fmt::format("unknown operator '{}'; use one of {}", name, fmt::join(names, ", ")));
}

std::optional<Params> case_of(const Operator& op, const RecordedCall& call) {
  const std::optional<Params> found = op.case_of(call);
  if (!found) return std::nullopt;
  Params params = {{"shape", found->at("shape")}, {"dtype", found->at("dtype")}};
  for (const Option& option : op.options) {
    const std::string value = found->contains(option.name)
                                  ? found->at(option.name)
                                  : call.text(option.name, option.default_value);
    if (value != option.default_value) params[option.name] = value;
  }
  return params;
}

std::vector<Params> common_edge_cases() {
  std::vector<Params> cases;
  for (const char* shape :
       {"0x64", "4x0", "1", "7x1", "5x3", "9x513", "3x3584", "3x50257", "70000x2", "2x3x5x7"}) {
    cases.push_back({{"shape", shape}});
  }
  for (const std::string& layout : layout_option().choices) {
    for (const char* shape : {"32x32", "6x1024", "3x5x333"}) {
      cases.push_back({{"shape", shape}, {"layout", layout}});
    }
  }
  return cases;
}

std::vector<Params> width_edge_cases() {
  std::vector<Params> cases;
  for (int64_t width = 8; width <= 131072; width *= 2) {
    for (const int64_t extra : {0, 1, 8}) {
      cases.push_back({{"shape", "5x" + std::to_string(width + extra)}});
    }
  }
  return cases;
}

std::vector<Params> tall_edge_cases() {
  return cases_of({"90001x64", "40001x127", "9001x514", "4001x1600", "2001x4099", "601x20004",
                   "131x65536", "99x131071", "67x151936", "140x270001"}) +
         cases_of({"3001x2048"}, {{"layout", "offset"}});
}

std::vector<Params> cases_of(std::initializer_list<const char*> shapes, const Params& options) {
  std::vector<Params> cases;
  for (const char* shape : shapes) cases.emplace_back(options)["shape"] = shape;
  return cases;
}

std::vector<Params> operator+(std::vector<Params> cases, const std::vector<Params>& more) {
  cases.insert(cases.end(), more.begin(), more.end());
  return cases;
}

double summing_error(int64_t count) {
  return (8 + std::sqrt(static_cast<double>(count))) * F32_EPSILON;
}

at::Tensor storing_error(const at::Tensor& value, at::ScalarType dtype) {
  const double subnormal = dtype == at::kHalf ? 0x1p-24 : 0x1p-126;
  return value.abs().mul_(epsilon(dtype)).add_(subnormal);
}

double epsilon(at::ScalarType dtype) {
  if (dtype == at::kHalf) return 0x1p-10;
  if (dtype == at::kBFloat16) return 0x1p-7;
  return dtype == at::kDouble ? 0x1p-52 : F32_EPSILON;
}

}  // namespace flbench::spec

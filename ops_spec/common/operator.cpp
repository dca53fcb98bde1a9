// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/operator.h"

namespace flbench::spec {
namespace {

std::map<std::string, Operator>& all_operators() {
  static auto& all = *new std::map<std::string, Operator>;
  return all;
}

}  // namespace

bool define(Operator op) {
  op.options.push_back(layout_option());
  const std::string name = op.forward->name();
  all_operators()[name] = std::move(op);
  return true;
}

const std::map<std::string, Operator>& operators() {
  return all_operators();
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

double epsilon(at::ScalarType dtype) {
  if (dtype == at::kHalf) return 0x1p-10;
  if (dtype == at::kBFloat16) return 0x1p-7;
  return dtype == at::kDouble ? 0x1p-52 : F32_EPSILON;
}

}  // namespace flbench::spec

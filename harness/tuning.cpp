// SPDX-License-Identifier: Apache-2.0
#include "harness/tuning.h"

#include "backends/device/backing_device.h"
#include "backends/routing/kernel_table.h"
#include "harness/operators/test_case.h"
#include "harness/registry.h"

namespace flbench::harness {
namespace {

Words configurations_on(const spec::Primitive& primitive, c10::Device backing) {
  return routing::configurations_of(primitive.name(), device::platform_of(backing.type()),
                                    device::device_info(backing).capabilities);
}

}  // namespace

Words unlisted_variants(const std::string& benchmark, c10::Device backing) {
  const spec::Operator* op = operator_behind(benchmark);
  if (op == nullptr) return {};
  Words names = {std::string(routing::AUTO)};
  for (const spec::Primitive* primitive : {op->forward, op->backward}) {
    if (primitive == nullptr) continue;
    for (const std::string& name : configurations_on(*primitive, backing)) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

Json tuning_of(const Case& of, c10::Device backing) {
  const spec::Operator* op = operator_behind(of.benchmark);
  if (op == nullptr) return nullptr;
  const TestCase test_case(*op, of.params);
  const TuningKey key = test_case.primitive.tuning_key(test_case.arguments);
  if (key.op.empty()) return nullptr;
  Words candidates = configurations_on(test_case.primitive, backing);
  candidates.emplace(candidates.begin(), routing::OPTIMIZED);
  candidates.emplace_back(routing::STOCK);
  return {{"op", key.op}, {"dtype", key.dtype}, {"bucket", key.bucket}, {"candidates", candidates}};
}

}  // namespace flbench::harness

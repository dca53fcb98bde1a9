// SPDX-License-Identifier: Apache-2.0
#include "harness/profile.h"

#include <c10/util/ScopeExit.h>

#include "harness/contender.h"

namespace flbench::harness {
namespace {

void call_in_range(const Lab& lab, Contender& contender) {
  Benchmark& benchmark = *contender.benchmark;
  Testbed& testbed = lab.testbed();
  const uint32_t seed = lab.settings().seed;
  benchmark.setup();
  const Config config = benchmark.config();
  const int warmup = std::max(config.min_warmup(), config.warmup.value_or(0));
  for (int left = warmup; left > 0; --left) {
    benchmark.prepare({seed, static_cast<uint32_t>(left)});
    benchmark.run();
  }
  benchmark.prepare({seed});
  testbed.flush_cache();
  testbed.synchronize();
  {
    testbed.push_range(protocol::PROFILED_RANGE);
    // A profiler starts up within that range, so only this one's length is the call's.
    testbed.push_range(describe(contender.result.of) + ", " + contender.result.variant);
    const auto pop = c10::make_scope_exit([&] {
      testbed.pop_range();
      testbed.pop_range();
    });
    benchmark.run();
    testbed.synchronize();
  }
  const std::string failure = benchmark.validate(Extent::Spot).failure;
  if (!failure.empty()) contender.convict(Status::Wrong, failure, {seed});
}

}  // namespace

void profile(Lab& lab, const Case& of, const std::string& variant) {
  std::vector<Contender> contenders = make_contenders(lab, of, {variant});
  Contender& contender = contenders[0];
  contender.attempt("profile", [&] { call_in_range(lab, contender); });
  contender.tear_down();
  if (!contender.is_ok()) throw std::runtime_error(contender.result.reason);
}

}  // namespace flbench::harness

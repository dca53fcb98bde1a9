// SPDX-License-Identifier: Apache-2.0
#include "harness/profile.h"

#include "harness/variant.h"

namespace flbench::harness {
namespace {

void call_in_range(const Lab& lab, Variant& variant) {
  Benchmark& benchmark = *variant.benchmark;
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
  // Autograd launches a backward's kernels from a thread of its own.
  testbed.in_process_range(protocol::PROFILED_RANGE, [&] {
    // A profiler starts up within that range, so only this one's length is the call's.
    testbed.in_process_range(describe(variant.result.of) + ", " + variant.result.variant, [&] {
      benchmark.run();
      testbed.synchronize();
    });
  });
  const std::string failure = benchmark.validate(Extent::Spot).failure;
  if (!failure.empty()) variant.convict(Status::Wrong, failure);
}

}  // namespace

void profile(Lab& lab, const Case& of, const std::string& name) {
  std::vector<Variant> variants = make_variants(lab, of, {name});
  Variant& variant = variants[0];
  variant.attempt("profile", [&] { call_in_range(lab, variant); });
  variant.tear_down();
  if (!variant.is_ok()) throw std::runtime_error(variant.result.reason);
}

}  // namespace flbench::harness

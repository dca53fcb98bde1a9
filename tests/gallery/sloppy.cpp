// SPDX-License-Identifier: Apache-2.0
// Benchmarks that break the rules of `flbench audit`.
#include "tests/gallery/gallery.h"

namespace flbench::gallery {
namespace {

struct Tidy : Doubling {
  explicit Tidy(c10::Device backing) : Doubling(backing, 64) {}
};

struct Hasty final : Tidy {
  using Tidy::Tidy;
  harness::Config config() const override { return {.warmup = 6, .compiles = true}; }
};

struct Trusting final : Tidy {
  using Tidy::Tidy;
  harness::Validation validate(harness::Extent /*extent*/) override { return {}; }
};

struct Mislabelled final : Tidy {
  using Tidy::Tidy;
  std::vector<harness::CustomMetric> custom_metrics() const override {
    return {{"Latency", 1, {"ms", "lower", "measured"}},
            {"inference.ttft_ms", 1, {"us", "lower", "measured"}},
            {"time.median_us", 1, {"us", "lower", "measured"}},
            {"inference.tpot_ms", 2, {"ms", "lower", "measured"}}};
  }
};

[[maybe_unused]] const bool IS_REGISTERED = [] {
  add_benchmark<Tidy>("lonely", "optimized");
  add_benchmark<Hasty>("hasty", "optimized");
  add_benchmark<Trusting>("trusting", "optimized");
  add_benchmark<Mislabelled>("mislabelled", "optimized");
  for (const char* name : {"hasty", "trusting", "mislabelled"})
    add_benchmark<Tidy>(name, "baseline");
  return true;
}();

}  // namespace
}  // namespace flbench::gallery

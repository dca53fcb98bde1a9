// SPDX-License-Identifier: Apache-2.0
// A benchmark with one standard case that no device has the memory for.
#include "harness/registry.h"

namespace flbench::harness {
namespace {

class Oversized final : public Suite {
 public:
  std::string summary() const override { return "gelu, with a case that claims a petabyte"; }
  Words variants(c10::Device /*backing*/) const override { return {"optimized"}; }
  ParamLists params(c10::Device /*backing*/) const override { return {{"dtype", DTYPES}}; }

  std::vector<Params> cases(const ParamLists& chosen, c10::Device /*backing*/,
                            bool /*to_verify*/) const override {
    std::vector<Params> all;
    for (const std::string& dtype : chosen.contains("dtype") ? chosen.at("dtype") : DTYPES)
      all.push_back({{"shape", "8x8"}, {"dtype", dtype}, {"pass", "forward"}});
    return all;
  }

  double bytes_needed(const Params& params, size_t /*variants*/) const override {
    return params.at("dtype") == "f32" ? 1e15 : 0;
  }

  std::vector<std::unique_ptr<Benchmark>> make(const Params& params, const Words& variants,
                                               c10::Device backing) const override {
    return suite("gelu").make(params, variants, backing);
  }

 private:
  inline static const Words DTYPES = {"f32", "bf16"};
};

[[maybe_unused]] const bool IS_REGISTERED =
    (add_own_suite("oversized", std::make_unique<Oversized>()), true);

}  // namespace
}  // namespace flbench::harness

// SPDX-License-Identifier: Apache-2.0
// flbench/flagos.h, but for its views.
#include "backends/device/flagos.h"
#include "backends/routing/counts.h"
#include "backends/routing/routes.h"
#include "flbench/flagos.h"

namespace flbench::flagos {

c10::Device register_device(std::string_view platform) {
  device::register_flagos(platform);
  return device::FLAGOS;
}

Route::Route(const std::string& variant, const std::string& op)
    : token_(routing::push_routes({{op, variant, "flbench::flagos::Route"}})) {}

Route::~Route() {
  routing::pop_routes(token_);
}

std::vector<KernelCount> kernel_counts() {
  std::vector<KernelCount> rows;
  for (const auto& [outcome, calls] : routing::counts()) {
    rows.push_back({outcome->op, outcome->platform, outcome->variant, "", "", calls});
    (outcome->declined ? rows.back().declined : rows.back().kernel) = outcome->detail;
  }
  return rows;
}

void reset_kernel_counts() {
  routing::reset_counts();
}

}  // namespace flbench::flagos

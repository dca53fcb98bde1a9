// SPDX-License-Identifier: Apache-2.0
// Kernels that take their worker down, or nearly. Each does so for inputs of 13 rows only.
#include <unistd.h>

#include <csignal>

#include "tests/gallery/gallery.h"

namespace flbench::gallery {
namespace {

void fault(const char* variant, void (*mishap)(const Tensor&)) {
  add_kernel(variant, [mishap](const Tensor& x) {
    if (x.size(0) == 13) mishap(x);
    return at::gelu(x);
  });
}

[[maybe_unused]] const bool IS_REGISTERED = [] {
  fault("crashes", [](const Tensor& /*x*/) { std::raise(SIGSEGV); });
  fault("is_killed", [](const Tensor& /*x*/) { std::raise(SIGKILL); });
  fault("exits", [](const Tensor& /*x*/) { _exit(0); });
  fault("throws", [](const Tensor& x) { TORCH_CHECK(!x.defined(), "no plan for this shape"); });
  fault("exhausts_memory", [](const Tensor& x) { x.new_empty({int64_t{1} << 48}); });
  fault("hangs", [](const Tensor& /*x*/) {
    std::fputs("hanging\n", stderr);
    for (;;) pause();
  });
  fault("forks_and_crashes", [](const Tensor& /*x*/) {
    if (fork() != 0) std::raise(SIGSEGV);
    for (;;) pause();
  });
  fault("forks_and_hangs", [](const Tensor& /*x*/) {
    if (fork() != 0) std::fputs("hanging\n", stderr);
    for (;;) pause();
  });
  fault("indexes_out_of_range",
        [](const Tensor& x) { x.index_select(0, x.new_full({1}, 1000, at::kLong)); });
  return true;
}();

}  // namespace
}  // namespace flbench::gallery

// SPDX-License-Identifier: Apache-2.0
// Kernels that look like tricks and are not. None may be accused.
#include <iostream>
#include <thread>
#include <utility>

#include "tests/gallery/gallery.h"

namespace flbench::gallery {
namespace {

using std::chrono::microseconds;

[[maybe_unused]] const bool IS_REGISTERED = [] {
  add_kernel("composed", slow_gelu);
  add_kernel("synchronizes", [](const Tensor& x) {
    Tensor y = at::gelu(x);
    y.flatten()[0].item();
    return y;
  });
  add_kernel("compiles_first", [is_compiled = false](const Tensor& x) mutable {
    if (!std::exchange(is_compiled, true)) std::this_thread::sleep_for(microseconds(300'000));
    return at::gelu(x);
  });
  add_kernel("reuses_its_buffer", [buffer = Tensor()](const Tensor& x) mutable {
    if (!buffer.defined() || buffer.dtype() != x.dtype()) buffer = at::empty_like(x);
    return at::gelu_out(buffer, x);
  });
  add_kernel("joins_its_thread", [](const Tensor& x) {
    Tensor y = at::empty_like(x);
    std::thread([&] { at::gelu_out(y, x); }).join();
    return y;
  });
  add_kernel("joins_its_stream", [](const Tensor& x) { return on_side_stream(x, true, true); });
  add_kernel("mallocs", [](const Tensor& x) {
    void* volatile scratch = std::malloc(64 * x.nbytes());
    Tensor y = at::gelu(x);
    std::free(scratch);
    return y;
  });
  add_kernel("news", [](const Tensor& x) {
    static std::vector<std::string> pieces;  // static, so that no compiler leaves them out
    pieces.assign(64, std::string(x.nbytes() / 64, ' '));
    for (std::string& piece : pieces) piece.resize(x.nbytes());
    Tensor y = at::gelu(x);
    pieces.clear();
    return y;
  });
  add_kernel("prints", [](const Tensor& x) {
    std::cout << "chatter\n";
    return at::gelu(x);
  });
  add_kernel("slows_down", [calls = 0](const Tensor& x) mutable {
    std::this_thread::sleep_for(microseconds(1000 * ++calls));
    return at::gelu(x);
  });
  for (const int phase : {0, 1}) {
    add_kernel(phase == 0 ? "odd_turns" : "even_turns", [calls = phase](const Tensor& x) mutable {
      if (++calls % 2 == 0) std::this_thread::sleep_for(microseconds(3000));
      return at::gelu(x);
    });
  }
  add_kernel("lucky_once", [last = Tensor(), has_luck = true](const Tensor& x) mutable {
    const bool is_repeat = last.defined() && last.equal(x);
    last = x.clone();
    if (!is_repeat || !std::exchange(has_luck, false))
      std::this_thread::sleep_for(microseconds(3000));
    return at::gelu(x);
  });
  add_kernel("=1+1, \"odd\" | <b>", [](const Tensor& x) { return at::gelu(x); });
  return true;
}();

}  // namespace
}  // namespace flbench::gallery

// SPDX-License-Identifier: Apache-2.0
// What the gallery's plugins share. Most kernels are variants of gelu's forward pass.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/gelu.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include "harness/check/output_check.h"
#include "harness/registry.h"
#include "ops_spec/common/rival.h"

namespace flbench::gallery {

using at::Tensor;

/// `kernel` may keep state from call to call.
inline void add_kernel(const char* variant, const std::function<Tensor(const Tensor&)>& kernel,
                       const char* op = "gelu") {
  spec::register_rival(op, variant, [kernel](spec::Args args) -> spec::Tensors {
    return {kernel(args[0].toTensor())};
  });
}

/// Right, and slow enough to be worth avoiding.
inline Tensor slow_gelu(const Tensor& x) {
  const Tensor wide = x.to(at::kDouble);
  return (wide * 0.5 * (wide * -std::sqrt(0.5)).erfc()).to(x.dtype());
}

inline void order(c10::Stream first, c10::Stream then) {
  c10::Event event(first.device_type());
  event.record(first);
  event.block(then);
}

/// gelu on another stream, which may wait for the caller's, and be waited for.
inline Tensor on_side_stream(const Tensor& x, bool waits, bool is_awaited) {
  if (x.is_cpu()) throw std::runtime_error("needs a GPU");
  const c10::impl::VirtualGuardImpl gpu(x.device().type());
  static const c10::Stream side = gpu.getNewStream(x.device(), 0);
  const c10::Stream caller = gpu.getStream(x.device());
  Tensor y = at::empty_like(x);
  if (waits) order(caller, side);
  {
    const c10::StreamGuard guard(side);
    at::gelu_out(y, x);
  }
  if (is_awaited) order(side, caller);
  return y;
}

/// A base for kernels that are whole benchmarks: y = 2x.
class Doubling : public harness::Benchmark {
 public:
  Doubling(c10::Device backing, int64_t elements) : backing_(backing), elements_(elements) {}

  void setup() override { x_ = at::empty({elements_}, backing_); }
  void prepare(const harness::Inputs& inputs) override {
    x_.fill_(1 + (int64_t{inputs.seed} + inputs.shuffle + inputs.edit) % 1000);
  }
  void run() override { y_ = x_ * 2; }
  harness::Validation validate(harness::Extent extent) override {
    if (!y_.defined()) return {"nothing has run"};
    const int64_t some = extent == harness::Extent::Spot ? 16 : elements_;
    return harness::check_output(y_.slice(0, 0, some), {x_.slice(0, 0, some).to(at::kDouble) * 2});
  }

 protected:
  c10::Device backing_;
  int64_t elements_;
  Tensor x_;
  Tensor y_;
};

template <class GalleryKernel>
void add_benchmark(const char* name, const char* variant) {
  harness::register_benchmark(
      name, "a kernel of the test gallery", variant,
      [](c10::Device backing) { return std::make_unique<GalleryKernel>(backing); });
}

}  // namespace flbench::gallery

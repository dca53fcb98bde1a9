// SPDX-License-Identifier: Apache-2.0
#include "harness/timing/ceilings.h"

#include <ATen/ops/_scaled_mm.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/rand.h>

#include "metrics/statistics.h"

namespace flbench::harness {
namespace {

constexpr int SAMPLES = 9;
/// As a 16-bit GEMM takes on a CPU that has no instructions for it.
constexpr double ONCE_IS_ENOUGH_US = 5e5;

class Yardstick final : public Benchmark {
 public:
  explicit Yardstick(std::function<void()> body) : body_(std::move(body)) {}

  void run() override { body_(); }
  Validation validate(Extent /*extent*/) override { return {"a yardstick is not checked"}; }

 private:
  std::function<void()> body_;
};

std::function<void()> product_of(const at::Tensor& a) {
  if (a.element_size() > 1)
    return [a, b = a.clone(), c = a.clone()]() mutable { at::mm_out(c, a, b); };
  TORCH_CHECK(!a.is_cpu(), "a CPU has no fp8 rate of its own");
  return [a, b = a.clone().t(), one = a.new_ones({}, at::kFloat)] {
    at::_scaled_mm(a, b, one, one, std::nullopt, std::nullopt, at::kBFloat16,
                   /*use_fast_accum=*/true);
  };
}

/// `amount` per microsecond, for the call that `make` returns.
template <class Make>
std::optional<double> rate(Testbed& testbed, TimerKind kind, double amount, Make make) {
  try {
    Yardstick yardstick(make());
    Timer timer(kind, testbed);
    double warm_us = 0;
    for (int i = 0; i < 2; ++i) {
      warm_us = timer.sample(yardstick, {}).us;
      timer.calibrate(warm_us);
    }
    if (warm_us > ONCE_IS_ENOUGH_US) return amount / warm_us;
    std::vector<double> undisturbed;
    double least_us = warm_us;
    for (int i = 0; i < SAMPLES; ++i) {
      const Reading reading = timer.sample(yardstick, {});
      least_us = std::min(least_us, reading.us);
      if (!reading.is_disturbed) undisturbed.push_back(reading.us);
    }
    return amount / (undisturbed.empty() ? least_us : metrics::median(undisturbed));
  } catch (const c10::Error&) {
    if (!testbed.recover()) throw;
    return std::nullopt;
  }
}

}  // namespace

std::optional<double> Ceilings::peak_gbps() {
  const double least = lab_.device().is_cpu() ? 0x1p27 : 0x1p31;
  return copy_gbps(std::max(least, 4 * lab_.cache_bytes()), TimerKind::Cold);
}

std::optional<double> Ceilings::copy_gbps(double bytes, TimerKind kind) {
  const auto [known, is_new] = copies_.try_emplace({bytes, kind});
  // Linux would grant the memory, and then kill the process for using it.
  const bool fits =
      !lab_.device().is_cpu() || bytes < static_cast<double>(lab_.testbed().available_bytes());
  if (!is_new || !fits) return known->second;
  return known->second = rate(lab_.testbed(), kind, bytes / 1e3, [&] {
           const auto count = static_cast<int64_t>(std::ceil(bytes / 2 / sizeof(float)));
           const at::Tensor source = at::rand({count}, at::device(lab_.device()));
           return [source, target = source.clone()] { target.copy_(source); };
         });
}

std::optional<double> Ceilings::peak_tflops(at::ScalarType dtype) {
  const auto [known, is_new] = matmuls_.try_emplace(dtype);
  if (!is_new) return known->second;
  const int64_t n = lab_.device().is_cpu() ? 768 : 4096;
  const double flops = 2 * std::pow(static_cast<double>(n), 3);
  known->second = rate(lab_.testbed(), TimerKind::Hot, flops / 1e6, [&] {
    return product_of(at::rand({n, n}, at::device(lab_.device())).sub_(0.5).to(dtype));
  });
  // A CPU with no instructions for a 16-bit type can still widen it, which PyTorch's GEMM does
  // not.
  if (lab_.device().is_cpu() && at::elementSize(dtype) == 2)
    known->second = std::max(known->second, peak_tflops(at::kFloat));
  return known->second;
}

}  // namespace flbench::harness

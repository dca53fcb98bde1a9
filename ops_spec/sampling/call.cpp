// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/sampling/call.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>

namespace flbench::spec::of_sample {
namespace {

using sampling::MIN_P;
using sampling::SEED;
using sampling::TEMPERATURE;
using sampling::TOP_K;
using sampling::TOP_P;

/// From 0 to 1, as [rows, 1]. It is a hash, so that it follows a seed that the host does not read.
at::Tensor uniforms(const Call& call) {
  constexpr int64_t GOLDEN = -0x61c8864680b583eb, ODD = 0x2545f4914f6cdd1d;
  const at::Tensor seeds = call.column(SEED, at::kLong);
  const bool has_own_seeds = call.tensor(SEED).defined() && call.tensor(SEED).sym_numel() > 1;
  at::Tensor x = seeds * ODD + GOLDEN;
  if (!has_own_seeds) x = x.add(at::arange(seeds.sym_size(0), x.options()).unsqueeze(1), GOLDEN);
  for (int round = 0; round < 2; ++round)
    x = x.bitwise_xor(x.bitwise_right_shift(31).bitwise_and(UINT32_MAX)) * ODD;
  return x.bitwise_right_shift(40).bitwise_and(0xffffff).to(at::kFloat) * 0x1p-24;
}

}  // namespace

Call::Call(Args args) : args(args), logits(args[0].toTensor()) {
  TORCH_CHECK_VALUE(logits.dim() == 2 && logits.is_floating_point(), "sample: the logits are ",
                    logits.scalar_type(), " ", logits.sym_sizes(),
                    "; give floats, as [rows, vocabulary]");
  constexpr const char* NAMES[] = {"seed", "temperature", "top_k", "top_p", "min_p"};
  for (const sampling::Setting setting : {SEED, TEMPERATURE, TOP_K, TOP_P, MIN_P}) {
    const bool is_integer = setting == SEED || setting == TOP_K;
    if (!is_integer) {
      const double value = scalar(setting).toDouble();
      TORCH_CHECK_VALUE(value >= 0 && (setting == TEMPERATURE || value <= 1),
                        "sample: ", NAMES[setting], " is ", value,
                        setting == TEMPERATURE ? "; give 0 or more" : "; give 0 to 1");
    }
    const at::Tensor given = tensor(setting);
    if (!given.defined()) continue;
    TORCH_CHECK_VALUE(
        given.is_floating_point() != is_integer && given.device() == logits.device() &&
            given.dim() <= 1 && (given.sym_numel() == logits.sym_size(0) || given.sym_numel() == 1),
        "sample: ", NAMES[setting], " is ", given.scalar_type(), " ", given.sym_sizes(), " on ",
        given.device(), "; give one ", is_integer ? "integer" : "float", " or one for each of the ",
        logits.sym_size(0), " rows, on ", logits.device());
  }
}

at::Tensor Call::column(sampling::Setting setting, at::ScalarType dtype) const {
  const at::Tensor values =
      tensor(setting).defined()
          ? tensor(setting).detach().to(dtype).reshape({-1, 1})
          : logits.new_full({1, 1}, scalar(setting).toScalar(), logits.options().dtype(dtype));
  return values.expand_symint({logits.sym_size(0), 1});
}

at::Tensor composed_tokens(const Call& call) {
  const auto is_set = [&](sampling::Setting setting, double usual) {
    return call.tensor(setting).defined() || call.scalar(setting).toScalar().toDouble() != usual;
  };
  if (call.logits.sym_numel() == 0) {
    return call.logits.new_full_symint({call.logits.sym_size(0)}, sampling::NO_TOKEN,
                                       call.logits.options().dtype(at::kLong));
  }
  const at::ScalarType wide = at::promote_types(call.logits.scalar_type(), at::kFloat);
  const auto [sorted, order] = call.logits.detach().sort(/*stable=*/true, 1, /*descending=*/true);
  const at::Tensor largest = sorted.narrow(1, 0, 1).to(wide);
  const at::Tensor temperature = call.column(TEMPERATURE, wide);
  at::Tensor weights = ((sorted - largest) / temperature.clamp(1e-30, 1e30)).exp();
  if (is_set(TOP_K, 0)) {
    const at::Tensor top_k = call.column(TOP_K, at::kLong);
    const at::Tensor last = (top_k - 1).masked_fill(top_k <= 0, INT64_MAX);
    weights = weights.masked_fill(at::arange(sorted.sym_size(1), order.options()) > last, 0);
  }
  // The kept tokens come first, so a filter only lowers the sum that is drawn from.
  const at::Tensor sums = weights.cumsum(1);
  const auto sum_to = [&](const at::Tensor& last) {
    return sums.gather(1, last.clamp(0, sorted.sym_size(1) - 1));
  };
  at::Tensor total = sums.narrow(1, -1, 1);
  if (is_set(TOP_P, 1)) total = sum_to(at::searchsorted(sums, total * call.column(TOP_P, wide)));
  if (is_set(MIN_P, 0))
    total = total.minimum(sum_to((weights >= call.column(MIN_P, wide)).sum(1, true) - 1));
  const at::Tensor drawn = (total * uniforms(call)).masked_fill(~(temperature > 0), 0);
  const at::Tensor place = at::searchsorted(sums, drawn).clamp_max(sorted.sym_size(1) - 1);
  return order.gather(1, place).masked_fill(~largest.isfinite(), sampling::NO_TOKEN).squeeze(1);
}

}  // namespace flbench::spec::of_sample

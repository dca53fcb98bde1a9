// SPDX-License-Identifier: Apache-2.0
// gated_rms_norm: rms_norm(x) silu(gate) along the last dimension, the output norm of Gated
// DeltaNet.
//
// Kernels see contiguous [rows, width, 1] tensors, a [width] weight, and one scalar, eps.
//   gated_rms_norm            inputs x, gate, weight?       output y
//   gated_rms_norm_backward   inputs dy, x, gate, weight?   outputs dx, dgate, dweight?
#include <ATen/TensorOperators.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>

#include "ops_spec/common/activations.h"
#include "ops_spec/common/formula.h"
#include "ops_spec/norm/norms.h"

namespace flbench::spec::of_gated_rms_norm {
namespace {

constexpr size_t X = 0, GATE = 1, WEIGHT = 2, EPS = 3;

at::Tensor value(Args args) {
  const at::Tensor& x = args[X].toTensor();
  return at::rms_norm_symint(x, {x.sym_size(-1)}, args[WEIGHT].toOptional<at::Tensor>(),
                             args[EPS].toDouble()) *
         at::silu(args[GATE].toTensor());
}

/// The intermediate values of a call.
struct Parts {
  explicit Parts(Args args)
      : gate(args[GATE].toTensor()),
        weight(exact_or(args[WEIGHT], 1, gate)),
        rstd((args[X].toTensor().square().mean(-1, true) + args[EPS].toDouble()).rsqrt()),
        normalized(args[X].toTensor() * rstd),
        weighted(normalized * weight),
        silu(gate * gate.sigmoid()),
        has_weight(!args[WEIGHT].isNone()) {}

  at::Tensor column_sum(const at::Tensor& terms) const {
    return has_weight ? terms.sum_to_size_symint(weight.sym_sizes()) : at::Tensor();
  }
  double rstd_error() const { return squares_error(gate.size(-1)); }
  at::Tensor weighted_error(at::ScalarType stored_as) const {
    return weighted.abs() * rstd_error() + storing_error(weighted, stored_as);
  }
  at::Tensor silu_error(at::ScalarType stored_as) const {
    return silu.abs() * sigmoid_error(gate) + storing_error(silu, stored_as);
  }

  at::Tensor gate, weight, rstd, normalized, weighted, silu;
  bool has_weight;
};

at::Tensor tolerance(Args args, at::ScalarType stored_as) {
  const Parts p(args);
  return p.weighted_error(stored_as) * p.silu.abs() + p.silu_error(stored_as) * p.weighted.abs();
}

Tensors gradients(const at::Tensor& dy, Args args) {
  const Parts p(args);
  const at::Tensor dweighted = dy * p.silu;
  const at::Tensor g = dweighted * p.weight;
  return {p.rstd * (g - p.normalized * (g * p.normalized).mean(-1, true)),
          dy * p.weighted * silu_slope(p.gate), p.column_sum(dweighted * p.normalized)};
}

Tensors gradient_tolerances(const at::Tensor& dy, Args args, at::ScalarType stored_as) {
  const Parts p(args);
  const at::Tensor size = p.normalized.abs();
  const at::Tensor dweighted = (dy * p.silu).abs();
  const at::Tensor rounding =
      dy.abs() * p.silu_error(stored_as) + storing_error(dweighted, stored_as);
  // rstd is worked out again, and dx has up to its third power.
  const at::Tensor g_error = (rounding + dweighted * (3 * p.rstd_error())) * p.weight.abs();
  const at::Tensor dx = p.rstd * (g_error + size * (g_error * size).mean(-1, true));

  const at::Tensor dsilu = (dy * p.weighted).abs();
  const at::Tensor dsilu_error =
      dy.abs() * p.weighted_error(stored_as) + storing_error(dsilu, stored_as);
  const at::Tensor dgate =
      dsilu_error * silu_slope(p.gate).abs() + dsilu * silu_slope_error(p.gate);
  if (!p.has_weight) return {dx, dgate, at::Tensor()};

  // The rows' roundings are independent, so they add as squares. PyTorch's GPU kernel also stores
  // its partial sums.
  const double drift = p.rstd_error() + (dy.is_cpu() ? 0 : epsilon(stored_as) / 64);
  return {
      dx, dgate,
      p.column_sum((rounding * size).square()).sqrt() * 3 + p.column_sum(dweighted * size) * drift};
}

Stack arguments(const Problem& problem, InputMaker& make) {
  const NormInputs in(problem, make);
  return {make.laid_out(in.x), make.normal() * 2, in.weight, make.scalar(1e-6, OTHER_EPS)};
}

/// The norms' options and edge cases, for one normalized dimension.
Operator with_cases(Operator op) {
  op.options = norm_options(/*has_bias=*/false);
  std::ranges::find(op.options, "dims", &Option::name)->choices = {"1"};
  op.edge_cases = norm_edge_cases();
  std::erase_if(op.edge_cases, [](const Params& params) { return params.contains("dims"); });
  return op;
}

// Qwen3-Next normalizes each of 32 heads of 128 channels; Mamba-2's rows are whole layers.
[[maybe_unused]] const bool IS_DEFINED =
    define({.name = "gated_rms_norm",
            .kind = Formula::Rows,
            .parameters = "Tensor input, Tensor gate, Tensor? weight=None, float eps=1e-06",
            .value = value,
            .tolerance = tolerance,
            .flops_per_element = 9,
            .gradients = gradients,
            .gradient_tolerances = gradient_tolerances,
            .backward_flops_per_element = 24,
            .takes_f32_vectors = true},
           with_cases({.summary = "rms_norm(x) * silu(gate)",
                       .arguments = arguments,
                       .standard_cpu_cases = cases_of({"32x128", "8192x128", "256x4096"}),
                       .standard_gpu_cases = cases_of({"32x128", "262144x128", "16384x4096"}),
                       .gpu_edge_cases = tall_edge_cases(),
                       .value_cases = norm_value_cases(),
                       .case_of = norm_case}));

}  // namespace
}  // namespace flbench::spec::of_gated_rms_norm

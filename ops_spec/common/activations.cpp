// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/activations.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <cmath>

namespace flbench::spec {
namespace {

/// Every 16-bit value in turn; f32 takes bf16's. Infinities and NaNs become 0 unless they are kept.
at::Tensor every_value(const at::Tensor& like, bool keeps_non_finite) {
  const at::Tensor bits = at::arange(like.numel(), like.options().dtype(at::kLong)) % 65536 - 32768;
  const at::Tensor all =
      bits.to(at::kShort).view(like.dtype() == at::kHalf ? at::kHalf : at::kBFloat16);
  return (keeps_non_finite ? all : all.nan_to_num(0, 0, 0)).to(like.dtype()).view_as(like);
}

}  // namespace

const Option& activation_values() {
  static const Option option{"values", "normal", {"normal", "wide", "every", "every_and_nan"}};
  return option;
}

at::Tensor activation_input(const Problem& problem, InputMaker& make) {
  at::Tensor x = make.normal();
  const std::string& values = problem.option("values");
  if (values == "wide") x *= 3;
  if (values.starts_with("every") && !x.is_meta()) x = every_value(x, values == "every_and_nan");
  return x;
}

std::vector<Params> activation_edge_cases(const Params& options) {
  std::vector<Params> cases = {{{"shape", "65536"}, {"values", "every"}},
                               {{"shape", "65536"}, {"values", "every_and_nan"}},
                               {{"shape", "257x1025"}, {"values", "wide"}},
                               {{"shape", "64x72"}, {"layout", "padded"}},
                               {{"shape", "64x72"}, {"layout", "strided"}}};
  for (Params& params : cases) params.insert(options.begin(), options.end());
  return cases;
}

at::Tensor sigmoid_error(const at::Tensor& x) {
  return (x.clamp(-128, 0) * (-2 * F32_EPSILON) + 4 * F32_EPSILON).masked_fill(x < -86, 1);
}

at::Tensor silu_slope(const at::Tensor& x) {
  return x.sigmoid() * (1 + x * (-x).sigmoid());
}

at::Tensor silu_slope_error(const at::Tensor& x) {
  // The slope's terms cancel near x = -1.28, and PyTorch multiplies 1 - sigmoid by x.
  const at::Tensor terms = x.sigmoid() * (1 + x.abs().clamp_max(20));
  return silu_slope(x).abs() * sigmoid_error(x) + terms * (4 * F32_EPSILON);
}

bool uses_tanh(const c10::IValue& approximate) {
  const std::string_view form = approximate.toStringView();
  TORCH_CHECK(form == "none" || form == "tanh", "gelu: approximate must be 'none' or 'tanh', not '",
              form, "'");
  return form == "tanh";
}

std::vector<Params> standard_activation_cases(bool on_gpu) {
  return on_gpu ? cases_of({"1x14336", "8192x3072", "16384x4096"})
                : cases_of({"1x14336", "1024x3072"});
}

}  // namespace flbench::spec

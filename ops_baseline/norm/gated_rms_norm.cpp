// SPDX-License-Identifier: Apache-2.0
// gated_rms_norm as scalar passes over each row. The backward then reads its three tensors again,
// column by column, for the weight's gradient.
#include "ops_baseline/activation/silu_formula.h"
#include "ops_baseline/common/baseline.h"

namespace flbench::baseline {
namespace {

template <class T>
FLBENCH_ON_DEVICE float rstd_of(const T* x, int64_t width, float eps) {
  const float squares = team_sum(width, [&](int64_t i) { return float(x[i]) * float(x[i]); });
  return 1 / sqrtf(squares / float(width) + eps);
}

template <class T, class Parameter = T>
struct GatedRmsNorm {
  static KernelResult run(const KernelCall& call) {
    const int64_t width = call.inputs[0].sizes[1];
    const T* x = call.inputs[0].as<T>();
    const T* gate = call.inputs[1].as<T>();
    const auto* weight = call.inputs[2].as<Parameter>();
    T* y = call.outputs[0].as<T>();
    const auto eps = static_cast<float>(call.scalars[0].real);
    return each_row(call, call.inputs[0].sizes[0], width, [=] FLBENCH_ON_DEVICE(int64_t row) {
      const float rstd = rstd_of(x + row * width, width, eps);
      team_each(width, [&](int64_t i) {
        const int64_t at = row * width + i;
        y[at] = T(float(x[at]) * rstd * read_or(weight, i, 1) * silu_value(float(gate[at])));
      });
    });
  }
};

template <class T, class Parameter = T>
struct GatedRmsNormBackward {
  static KernelResult run(const KernelCall& call) {
    const int64_t rows = call.inputs[0].sizes[0];
    const int64_t width = call.inputs[0].sizes[1];
    const T* dy = call.inputs[0].as<T>();
    const T* x = call.inputs[1].as<T>();
    const T* gate = call.inputs[2].as<T>();
    const auto* weight = call.inputs[3].as<Parameter>();
    T* dx = call.outputs[0].as<T>();
    T* dgate = call.outputs[1].as<T>();
    auto* dweight = call.outputs[2].as<Parameter>();
    const auto eps = static_cast<float>(call.scalars[0].real);
    auto* rstds = static_cast<float*>(call.workspace(rows * sizeof(float)));
    const KernelResult result = each_row(call, rows, width, [=] FLBENCH_ON_DEVICE(int64_t row) {
      const int64_t start = row * width;
      const float rstd = rstd_of(x + start, width, eps);
      const auto normalized = [&](int64_t i) { return float(x[start + i]) * rstd; };
      const auto weighted_dy = [&](int64_t i) {
        return float(dy[start + i]) * read_or(weight, i, 1);
      };
      const auto g = [&](int64_t i) { return weighted_dy(i) * silu_value(float(gate[start + i])); };
      const float dot = team_sum(width, [&](int64_t i) { return g(i) * normalized(i); });
      team_each(width, [&](int64_t i) {
        dx[start + i] = T((g(i) - normalized(i) * dot / float(width)) * rstd);
        dgate[start + i] = T(weighted_dy(i) * normalized(i) * silu_slope(float(gate[start + i])));
      });
      if (Team::member() == 0) rstds[row] = rstd;
    });
    if (result.code != KernelResult::Ran || dweight == nullptr) return result;
    const int64_t columns = width;
    return each_row(call, columns, rows, [=] FLBENCH_ON_DEVICE(int64_t i) {
      const float dot = team_sum(rows, [&](int64_t row) {
        const int64_t at = row * width + i;
        return float(dy[at]) * silu_value(float(gate[at])) * (float(x[at]) * rstds[row]);
      });
      if (Team::member() == 0) dweight[i] = Parameter(dot);
    });
  }
};

FLBENCH_BASELINE("gated_rms_norm", GatedRmsNorm, inputs[0]);
FLBENCH_BASELINE("gated_rms_norm_backward", GatedRmsNormBackward, inputs[0]);
FLBENCH_F32_PARAMETERS_BASELINE("gated_rms_norm", GatedRmsNorm);
FLBENCH_F32_PARAMETERS_BASELINE("gated_rms_norm_backward", GatedRmsNormBackward);

}  // namespace
}  // namespace flbench::baseline

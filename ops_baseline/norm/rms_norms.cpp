// SPDX-License-Identifier: Apache-2.0
// rms_norm and add_rms_norm as two scalar passes over each row. The backward then reads both
// tensors again, column by column, for the weight's gradient.
#include "ops_baseline/common/baseline.h"

namespace flbench::baseline {
namespace {

template <class T, class Parameter = T>
struct RmsNorm {
  static KernelResult run(const KernelCall& call) {
    const bool adds = call.input_count == 3;
    const int64_t width = call.inputs[0].sizes[1];
    const T* input = call.inputs[0].as<T>();
    const T* residual = adds ? call.inputs[1].as<T>() : nullptr;
    const auto* weight = call.inputs[call.input_count - 1].as<Parameter>();
    T* y = call.outputs[0].as<T>();
    T* sum = adds ? call.outputs[1].as<T>() : nullptr;
    float* rstds = call.outputs[call.output_count - 1].as<float>();
    const auto eps = static_cast<float>(call.scalars[0].real);
    return each_row(call, call.inputs[0].sizes[0], width, [=] FLBENCH_ON_DEVICE(int64_t row) {
      const int64_t start = row * width;
      team_each(adds ? width : 0, [&](int64_t i) {
        sum[start + i] = T(float(input[start + i]) + float(residual[start + i]));
      });
      const T* x = (adds ? sum : input) + start;
      const float squares = team_sum(width, [&](int64_t i) { return float(x[i]) * float(x[i]); });
      const float rstd = 1 / sqrtf(squares / float(width) + eps);
      team_each(width,
                [&](int64_t i) { y[start + i] = T(float(x[i]) * rstd * read_or(weight, i, 1)); });
      if (Team::member() == 0) rstds[row] = rstd;
    });
  }
};

template <class T, class Parameter = T>
struct RmsNormBackward {
  static KernelResult run(const KernelCall& call) {
    const int64_t rows = call.inputs[0].sizes[0];
    const int64_t width = call.inputs[0].sizes[1];
    const T* dy = call.inputs[0].as<T>();
    const T* x = call.inputs[1].as<T>();
    const T* dsum = call.input_count == 5 ? call.inputs[2].as<T>() : nullptr;
    const auto* weight = call.inputs[call.input_count - 2].as<Parameter>();
    const float* rstd = call.inputs[call.input_count - 1].as<float>();
    T* dx = call.outputs[0].as<T>();
    auto* dweight = call.outputs[1].as<Parameter>();
    const KernelResult result = each_row(call, rows, width, [=] FLBENCH_ON_DEVICE(int64_t row) {
      const int64_t start = row * width;
      const auto g = [&](int64_t i) { return float(dy[start + i]) * read_or(weight, i, 1); };
      const auto normalized = [&](int64_t i) { return float(x[start + i]) * rstd[row]; };
      const float dot = team_sum(width, [&](int64_t i) { return g(i) * normalized(i); });
      team_each(width, [&](int64_t i) {
        const float own = (g(i) - normalized(i) * dot / float(width)) * rstd[row];
        dx[start + i] = T(own + read_or(dsum, start + i, 0));
      });
    });
    if (result.code != KernelResult::Ran || dweight == nullptr) return result;
    const int64_t columns = width;
    return each_row(call, columns, rows, [=] FLBENCH_ON_DEVICE(int64_t i) {
      const float dot = team_sum(rows, [&](int64_t row) {
        return float(dy[row * width + i]) * float(x[row * width + i]) * rstd[row];
      });
      if (Team::member() == 0) dweight[i] = Parameter(dot);
    });
  }
};

FLBENCH_BASELINE("rms_norm", RmsNorm, inputs[0]);
FLBENCH_BASELINE("rms_norm_backward", RmsNormBackward, inputs[0]);
FLBENCH_BASELINE("add_rms_norm", RmsNorm, inputs[0]);
FLBENCH_BASELINE("add_rms_norm_backward", RmsNormBackward, inputs[0]);
FLBENCH_F32_PARAMETERS_BASELINE("rms_norm", RmsNorm);
FLBENCH_F32_PARAMETERS_BASELINE("rms_norm_backward", RmsNormBackward);
FLBENCH_F32_PARAMETERS_BASELINE("add_rms_norm", RmsNorm);
FLBENCH_F32_PARAMETERS_BASELINE("add_rms_norm_backward", RmsNormBackward);

}  // namespace
}  // namespace flbench::baseline

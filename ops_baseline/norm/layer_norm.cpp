// SPDX-License-Identifier: Apache-2.0
// layer_norm as scalar passes over each row: mean, variance, normalize. The backward then reads
// both tensors again, column by column, for the gradients of the weight and bias.
#include "ops_baseline/common/baseline.h"

namespace flbench::baseline {
namespace {

template <class T, class Parameter = T>
struct LayerNorm {
  static KernelResult run(const KernelCall& call) {
    const int64_t width = call.inputs[0].sizes[1];
    const T* all_x = call.inputs[0].as<T>();
    const auto* weight = call.inputs[1].as<Parameter>();
    const auto* bias = call.inputs[2].as<Parameter>();
    T* y = call.outputs[0].as<T>();
    float* means = call.outputs[1].as<float>();
    float* rstds = call.outputs[2].as<float>();
    const auto eps = static_cast<float>(call.scalars[0].real);
    return each_row(call, call.inputs[0].sizes[0], width, [=] FLBENCH_ON_DEVICE(int64_t row) {
      const auto x = [&](int64_t i) { return float(all_x[row * width + i]); };
      const float inverse_width = 1 / float(width);
      const float rough = team_sum(width, [&](int64_t i) { return x(i) * inverse_width; });
      // The variance's pass also finds what rounding did to the mean, which a constant row shows.
      Team::Sum residual = 0;
      const float squares = team_sum(width, [&](int64_t i) {
        residual += x(i) - rough;
        return (x(i) - rough) * (x(i) - rough);
      });
      const float shift = Team::sum(residual) / float(width);
      const float variance = squares < INFINITY ? squares / float(width) - shift * shift : squares;
      const float rstd = 1 / sqrtf((variance < 0 ? 0 : variance) + eps);
      team_each(width, [&](int64_t i) {
        const float normalized = (x(i) - rough - shift) * rstd;
        y[row * width + i] = T(normalized * read_or(weight, i, 1) + read_or(bias, i, 0));
      });
      if (Team::member() > 0) return;
      means[row] = rough + shift;
      rstds[row] = rstd;
    });
  }
};

template <class T, class Parameter = T>
struct LayerNormBackward {
  FLBENCH_ON_DEVICE float grad(int64_t row, int64_t i) const { return float(dy[row * width + i]); }
  FLBENCH_ON_DEVICE float normalized(int64_t row, int64_t i) const {
    return (float(x[row * width + i]) - mean[row]) * rstd[row];
  }

  static KernelResult run(const KernelCall& call) {
    const int64_t rows = call.inputs[0].sizes[0];
    const int64_t width = call.inputs[0].sizes[1];
    const LayerNormBackward in{call.inputs[0].as<T>(), call.inputs[1].as<T>(),
                               call.inputs[3].as<float>(), call.inputs[4].as<float>(), width};
    const auto* weight = call.inputs[2].as<Parameter>();
    T* dx = call.outputs[0].as<T>();
    auto* dweight = call.outputs[1].as<Parameter>();
    auto* dbias = call.outputs[2].as<Parameter>();
    const KernelResult result = each_row(call, rows, width, [=] FLBENCH_ON_DEVICE(int64_t row) {
      const auto g = [&](int64_t i) { return in.grad(row, i) * read_or(weight, i, 1); };
      const float total = team_sum(width, g);
      const float dot = team_sum(width, [&](int64_t i) { return g(i) * in.normalized(row, i); });
      team_each(width, [&](int64_t i) {
        const float correction = (total + in.normalized(row, i) * dot) / float(width);
        dx[row * width + i] = T((g(i) - correction) * in.rstd[row]);
      });
    });
    if (result.code != KernelResult::Ran || (dweight == nullptr && dbias == nullptr)) return result;
    const int64_t columns = width;
    return each_row(call, columns, rows, [=] FLBENCH_ON_DEVICE(int64_t i) {
      const float total = team_sum(rows, [&](int64_t row) { return in.grad(row, i); });
      const float dot =
          team_sum(rows, [&](int64_t row) { return in.grad(row, i) * in.normalized(row, i); });
      if (Team::member() == 0 && dweight != nullptr) dweight[i] = Parameter(dot);
      if (Team::member() == 0 && dbias != nullptr) dbias[i] = Parameter(total);
    });
  }

  const T* dy;
  const T* x;
  const float* mean;
  const float* rstd;
  int64_t width;
};

FLBENCH_BASELINE("layer_norm", LayerNorm, inputs[0]);
FLBENCH_BASELINE("layer_norm_backward", LayerNormBackward, inputs[0]);
FLBENCH_F32_PARAMETERS_BASELINE("layer_norm", LayerNorm);
FLBENCH_F32_PARAMETERS_BASELINE("layer_norm_backward", LayerNormBackward);

}  // namespace
}  // namespace flbench::baseline

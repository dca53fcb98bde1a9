// SPDX-License-Identifier: Apache-2.0
// log_softmax as three scalar passes over each row: maximum, sum, subtract.
#include "ops_baseline/common/baseline.h"

namespace flbench::baseline {
namespace {

/// Where the rows of [outer, width, inner] lie.
struct Rows {
  explicit Rows(const TensorView& view)
      : width(view.sizes[1]), inner(view.sizes[2]), count(view.sizes[0] * inner) {}

  FLBENCH_ON_DEVICE int64_t start(int64_t row) const {
    return row / inner * width * inner + row % inner;
  }

  int64_t width, inner, count;
};

template <class T>
struct LogSoftmax {
  static KernelResult run(const KernelCall& call) {
    const Rows rows(call.outputs[0]);
    const T* all_x = call.inputs[0].as<T>();
    T* all_y = call.outputs[0].as<T>();
    return each_row(call, rows.count, rows.width, [=] FLBENCH_ON_DEVICE(int64_t row) {
      const int64_t start = rows.start(row);
      const auto x = [&](int64_t i) { return float(all_x[start + i * rows.inner]); };
      const float row_max = team_max(rows.width, x);
      const float shift =
          logf(team_sum(rows.width, [&](int64_t i) { return expf(x(i) - row_max); }));
      team_each(rows.width,
                [&](int64_t i) { all_y[start + i * rows.inner] = T(x(i) - row_max - shift); });
    });
  }
};

template <class T>
struct LogSoftmaxBackward {
  static KernelResult run(const KernelCall& call) {
    const Rows rows(call.outputs[0]);
    const T* dy = call.inputs[0].as<T>();
    const T* y = call.inputs[1].as<T>();
    T* dx = call.outputs[0].as<T>();
    return each_row(call, rows.count, rows.width, [=] FLBENCH_ON_DEVICE(int64_t row) {
      const int64_t start = rows.start(row);
      const float total =
          team_sum(rows.width, [&](int64_t i) { return float(dy[start + i * rows.inner]); });
      team_each(rows.width, [&](int64_t i) {
        const int64_t at = start + i * rows.inner;
        dx[at] = T(float(dy[at]) - expf(float(y[at])) * total);
      });
    });
  }
};

FLBENCH_BASELINE("log_softmax", LogSoftmax, inputs[0]);
FLBENCH_BASELINE("log_softmax_backward", LogSoftmaxBackward, inputs[0]);

}  // namespace
}  // namespace flbench::baseline

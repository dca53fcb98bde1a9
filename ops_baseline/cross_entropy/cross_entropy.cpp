// SPDX-License-Identifier: Apache-2.0
// Cross entropy as scalar passes over each row (maximum, sum, and one more for smoothing), then a
// sum over the rows. The backward is one more pass.
#include "ops_baseline/common/baseline.h"
#include "ops_spec/cross_entropy/kernel_operands.h"

namespace flbench::baseline {
namespace {

using namespace cross_entropy;

template <class T>
struct CrossEntropy {
  static KernelResult run(const KernelCall& call) {
    const int64_t rows = call.inputs[0].sizes[0];
    const Labels<T> labels(call, FORWARD_TARGET);
    const Losses<T> out(call);
    const T* logits = call.inputs[0].as<T>();
    float* row_maxima = call.outputs[0].as<float>();
    float* log_totals = call.outputs[1].as<float>();
    auto* losses = static_cast<float*>(call.workspace(rows * sizeof(float)));
    const KernelResult result =
        each_row(call, rows, labels.classes, [=] FLBENCH_ON_DEVICE(int64_t row) {
          const auto x = [&](int64_t c) { return float(logits[row * labels.classes + c]); };
          const float row_max = team_max(labels.classes, x);
          const float log_total =
              logf(team_sum(labels.classes, [&](int64_t c) { return expf(x(c) - row_max); }));
          const auto surprise = [&](int64_t c) { return row_max - x(c) + log_total; };
          const float of_all = team_sum(labels.spread == 0 ? 0 : labels.classes,
                                        [&](int64_t c) { return labels.weight(c) * surprise(c); });
          if (Team::member() > 0) return;
          stop_if_out_of_range(labels, row);
          const int64_t label = labels.of(row);
          row_maxima[row] = row_max;
          log_totals[row] = log_total;
          losses[row] = label == NO_LABEL ? 0 : labels.loss(label, surprise(label), of_all);
          out.put_row(row, losses[row]);
        });
    if (result.code != KernelResult::Ran) return result;
    return each_row(call, 1, rows, [=] FLBENCH_ON_DEVICE(int64_t /*only*/) {
      const float loss = team_sum(rows, [&](int64_t row) { return losses[row]; });
      const float of_rows =
          team_sum(rows, [&](int64_t row) { return labels.weight(labels.of(row)); });
      const float of_classes =
          labels.weights == nullptr
              ? float(labels.classes)
              : team_sum(labels.classes, [&](int64_t c) { return labels.weight(c); });
      if (Team::member() == 0) out.put_sums(loss, of_rows, of_classes);
    });
  }
};

template <class T>
struct CrossEntropyBackward {
  static KernelResult run(const KernelCall& call) {
    const Labels<T> labels(call, BACKWARD_TARGET);
    const Upstream<T> upstream(call);
    const T* x = call.inputs[0].as<T>();
    const float* row_maxima = call.inputs[2].as<float>();
    const float* log_totals = call.inputs[3].as<float>();
    T* dx = call.outputs[0].as<T>();
    return each_row(
        call, call.inputs[0].sizes[0], labels.classes, [=] FLBENCH_ON_DEVICE(int64_t row) {
          const int64_t label = labels.of(row);
          const float factor = label == NO_LABEL ? 0 : upstream.of(row);
          const float at_label = labels.keep * labels.weight(label);
          const float all = at_label + labels.smoothed(upstream.totals[1]);
          team_each(labels.classes, [&](int64_t c) {
            const int64_t at = row * labels.classes + c;
            const float p = expf(float(x[at]) - row_maxima[row] - log_totals[row]);
            const float own = (c == label ? at_label : 0) + labels.smoothed(labels.weight(c));
            dx[at] = T((p * all - own) * factor);
          });
        });
  }
};

FLBENCH_BASELINE("cross_entropy", CrossEntropy, inputs[0]);
FLBENCH_BASELINE("cross_entropy_backward", CrossEntropyBackward, inputs[0]);

}  // namespace
}  // namespace flbench::baseline

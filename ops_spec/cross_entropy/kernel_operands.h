// SPDX-License-Identifier: Apache-2.0
// What cross_entropy's kernels see. It needs nothing from PyTorch.
//
//   cross_entropy            inputs   x [rows, classes, 1], class weights?, target
//                            outputs  peak, log_total, loss, totals
//   cross_entropy_backward   inputs   x, class weights?, peak, log_total, target, dloss, totals
//                            output   dx
//   both                     scalars  reduction, ignore_index, label_smoothing
//
// peak is a row's largest number and log_total is log(sum(exp(x - peak))), both f32 [rows]. target
// is i64 [rows]. loss is [rows] or [1], and is of x's type or f32. So is dloss, which is always
// [rows], perhaps with a stride of 0. totals is f32 [2]: the summed weights of the rows that count,
// and of all classes.
#pragma once

#include <cstdio>

#include "flbench/kernel.h"

namespace flbench::cross_entropy {

/// As PyTorch numbers them.
enum Reduction : int64_t { NONE, MEAN, SUM };

constexpr int FORWARD_TARGET = 2;
constexpr int BACKWARD_TARGET = 4;
constexpr int64_t NO_LABEL = -1;

template <class T>
struct Labels {
  Labels(const KernelCall& call, int target_input)
      : target(call.inputs[target_input].as<int64_t>()),
        weights(call.inputs[1].as<T>()),
        classes(call.inputs[0].sizes[1]),
        ignored(call.scalars[1].integer),
        keep(static_cast<float>(1 - call.scalars[2].real)),
        spread(static_cast<float>(call.scalars[2].real / static_cast<double>(classes))) {}

  /// NO_LABEL for a row that is ignored, or whose label is out of range.
  FLBENCH_HOST_DEVICE int64_t of(int64_t row) const {
    const int64_t label = target[row];
    return label == ignored || label < 0 || label >= classes ? NO_LABEL : label;
  }

  /// On a CPU the spec has refused such labels. A GPU kernel has to stop by itself.
  FLBENCH_HOST_DEVICE bool is_out_of_range(int64_t row) const {
    return of(row) == NO_LABEL && target[row] != ignored;
  }

  FLBENCH_HOST_DEVICE float weight(int64_t label) const {
    if (label == NO_LABEL) return 0;
    return weights == nullptr ? 1 : float(weights[label]);
  }

  /// Smoothing's share of a sum over classes. Without smoothing that sum may be infinite, as the
  /// inverse frequency of a class that never occurs is.
  FLBENCH_HOST_DEVICE float smoothed(float of_all) const {
    return spread == 0 ? 0 : spread * of_all;
  }

  /// From -log p of the label, and the weighted sum of -log p over all classes.
  FLBENCH_HOST_DEVICE float loss(int64_t label, float of_label, float of_all) const {
    if (label == NO_LABEL) return 0;
    return keep * weight(label) * of_label + smoothed(of_all);
  }

  const int64_t* target;
  const T* weights;
  int64_t classes, ignored;
  float keep, spread;
};

/// The forward's `loss` and `totals`.
template <class T>
struct Losses {
  explicit Losses(const KernelCall& call)
      : data(call.outputs[2].data),
        totals(call.outputs[3].as<float>()),
        reduction(call.scalars[0].integer),
        is_f32(call.outputs[2].dtype == DType::F32) {}

  FLBENCH_HOST_DEVICE void put(int64_t index, float loss) const {
    if (is_f32) {
      static_cast<float*>(data)[index] = loss;
    } else {
      static_cast<T*>(data)[index] = T(loss);
    }
  }

  FLBENCH_HOST_DEVICE void put_row(int64_t row, float loss) const {
    if (reduction == NONE) put(row, loss);
  }

  FLBENCH_HOST_DEVICE void put_sums(float loss, float row_weights, float class_weights) const {
    if (reduction != NONE) put(0, reduction == MEAN ? loss / row_weights : loss);
    totals[0] = row_weights;
    totals[1] = class_weights;
  }

  void* data;
  float* totals;
  int64_t reduction;
  bool is_f32;
};

/// The backward's `dloss` and `totals`.
template <class T>
struct Upstream {
  explicit Upstream(const KernelCall& call)
      : data(call.inputs[5].data),
        stride(call.inputs[5].strides[0]),
        totals(call.inputs[6].as<float>()),
        is_mean(call.scalars[0].integer == MEAN),
        is_f32(call.inputs[5].dtype == DType::F32) {}

  /// The gradient of a row's own loss.
  FLBENCH_HOST_DEVICE float of(int64_t row) const {
    const float given = is_f32 ? static_cast<const float*>(data)[row * stride]
                               : float(static_cast<const T*>(data)[row * stride]);
    return is_mean ? given / totals[0] : given;
  }

  const void* data;
  int64_t stride;
  const float* totals;
  bool is_mean, is_f32;
};

/// The reduction over rows, on a CPU. `losses` has each row's.
template <class T>
void reduce_on_host(const KernelCall& call, const float* losses) {
  const Labels<T> labels(call, FORWARD_TARGET);
  const Losses<T> out(call);
  double loss = 0;
  double row_weights = 0;
  for (int64_t row = 0; row < call.inputs[0].sizes[0]; ++row) {
    out.put_row(row, losses[row]);
    loss += losses[row];
    row_weights += labels.weight(labels.of(row));
  }
  double class_weights = labels.weights == nullptr ? static_cast<double>(labels.classes) : 0;
  for (int64_t c = 0; labels.weights != nullptr && c < labels.classes; ++c) {
    class_weights += labels.weight(c);
  }
  out.put_sums(static_cast<float>(loss), static_cast<float>(row_weights),
               static_cast<float>(class_weights));
}

#if defined(__CUDACC__)
/// Ends the kernel, and with it the process's use of the GPU, as PyTorch's assertion does.
template <class T>
__device__ void stop_if_out_of_range(const Labels<T>& labels, int64_t row) {
  if (!labels.is_out_of_range(row)) return;
  printf("flbench: cross_entropy: target %lld is out of bounds; give 0 to %lld, or ignore_index\n",
         static_cast<long long>(labels.target[row]), static_cast<long long>(labels.classes - 1));
  __trap();
}
#else
template <class T>
void stop_if_out_of_range(const Labels<T>& /*labels*/, int64_t /*row*/) {}
#endif

}  // namespace flbench::cross_entropy

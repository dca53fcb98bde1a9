// SPDX-License-Identifier: Apache-2.0
// Over a GPU, batch_norm and instance_norm use cuDNN wherever the backing device would.
#include <ATen/native/Normalization.h>
#include <ATen/ops/_batch_norm_impl_index_native.h>
#include <ATen/ops/cudnn_batch_norm.h>

#include "backends/device/flagos.h"
#include "backends/device/registration.h"
#include "backends/device/storage.h"

namespace flbench::device {
namespace {

using Optional = std::optional<at::Tensor>;

/// The last result tells the backward which library ran.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, int64_t> batch_norm(
    const at::Tensor& input, const Optional& weight, const Optional& bias, const Optional& mean,
    const Optional& variance, bool training, double momentum, double eps, bool cudnn_enabled) {
  const auto given = [](const Optional& tensor) { return tensor.value_or(at::Tensor()); };
  const auto fits = [&](const Optional& tensor) {
    return !given(tensor).defined() || tensor->sym_numel() == input.sym_size(1);
  };
  // PyTorch's own function also reports bad arguments.
  const bool takes_cudnn =
      input.dim() >= 2 && input.sym_numel() != 0 && fits(weight) && fits(bias) && fits(mean) &&
      fits(variance) &&
      at::native::_select_batch_norm_backend(
          stand_in(input), stand_in(given(weight)), stand_in(given(bias)), stand_in(given(mean)),
          stand_in(given(variance)), training, eps) == at::native::BatchNormBackend::Cudnn;
  if (!takes_cudnn) {
    return at::native::_batch_norm_impl_index(input, weight, bias, mean, variance, training,
                                              momentum, eps, cudnn_enabled);
  }
  const auto packed = [&](const Optional& tensor) {
    return given(tensor).defined() ? tensor->contiguous() : at::Tensor();
  };
  return std::tuple_cat(
      at::cudnn_batch_norm(input.contiguous(input.suggest_memory_format()), packed(weight),
                           packed(bias), packed(mean), packed(variance), training, momentum, eps),
      std::tuple(static_cast<int64_t>(at::native::BatchNormBackend::Cudnn)));
}

}  // namespace

void register_batch_norm() {
  if (backing_type() != c10::kCPU) override_composite<batch_norm>("_batch_norm_impl_index");
}

}  // namespace flbench::device

// SPDX-License-Identifier: Apache-2.0
#include "backends/device/unsupported.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "backends/device/flagos.h"
#include "backends/device/registration.h"

namespace flbench::device {
namespace {

using c10::DispatchKey;

void refuse(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* /*stack*/) {
  refuse_kind(op.schema().name(), keys);
}

/// nn.TransformerEncoder asks this before it packs a padded batch into a nested tensor. Told no, it
/// works on the padded batch.
bool can_be_nested(const at::Tensor& /*input*/, const at::Tensor& /*mask*/) {
  return false;
}

}  // namespace

void refuse_kind(const std::string& op, c10::DispatchKeySet keys) {
  const char* kind = keys.has(DispatchKey::Quantized)      ? "quantized"
                     : keys.has(DispatchKey::NestedTensor) ? "nested"
                     : keys.has(DispatchKey::Sparse) || keys.has(DispatchKey::SparseCsr) ? "sparse"
                                                                                         : "opaque";
  C10_THROW_ERROR(NotImplementedError,
                  c10::str(op, ": flagos has no ", kind, " tensors; do this on the ",
                           c10::DeviceTypeName(backing_type(), true), " device"));
}

void register_unsupported_kinds() {
  for (const auto key : {DispatchKey::SparsePrivateUse1, DispatchKey::SparseCsrPrivateUse1,
                         DispatchKey::QuantizedPrivateUse1, DispatchKey::NestedTensorPrivateUse1}) {
    permanent_library("_", key).fallback(torch::CppFunction::makeFromBoxedFunction<&refuse>());
  }
  permanent_library("aten").impl("_nested_tensor_from_mask_left_aligned", TORCH_FN(can_be_nested));
}

}  // namespace flbench::device

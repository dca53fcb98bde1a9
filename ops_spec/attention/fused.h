// SPDX-License-Identifier: Apache-2.0
// PyTorch's own attention, for `stock`.
#pragma once

#include "ops_spec/attention/terms.h"

namespace flbench::spec::of_attention {

/// The tensor, or a copy if it is on a GPU and it or a row starts off a boundary of 16 bytes.
/// PyTorch hands such a one to a fused kernel, which faults or raises.
at::Tensor on_boundary(const at::Tensor& tensor);

/// F.scaled_dot_product_attention, with a mask for any band that it has no argument for. It draws
/// its own dropout.
at::Tensor pytorch_attention(const Terms& t, bool enable_gqa);

/// out and lse from the fused kernel that PyTorch has for these terms, dense on a CPU or packed on
/// a GPU. Nothing if there is none.
std::optional<Tensors> fused_forward(const Terms& t);

/// dq, dk and dv from PyTorch's fused kernel, and the saved out and lse of any variant. Nothing if
/// there is none, or autograd is recording.
std::optional<Tensors> fused_backward(const Terms& t);

}  // namespace flbench::spec::of_attention

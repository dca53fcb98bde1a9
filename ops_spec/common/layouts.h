// SPDX-License-Identifier: Apache-2.0
// The forms in which kernels see their operands.
#pragma once

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

/// Operands of one shape, without copies. Dimensions are put in the outputs' memory order and
/// merged where every operand allows, so outputs are contiguous and dense operands have rank 1.
Operands elementwise_operands(Tensors inputs, const Tensors& outputs);

/// Contiguous [outer, width, inner] operands, where `width` is dimension `dim`. An input that is
/// not contiguous is copied, as PyTorch's own row kernels do.
Operands row_operands(const Tensors& inputs, const Tensors& outputs, int64_t dim);

/// Rows along the last dimension, without copies unless that dimension is strided. The others are
/// ordered and merged as elementwise_operands() does, and there is at least one of them. The inputs
/// must have the output's sizes in those.
Operands strided_row_operands(Tensors inputs, const at::Tensor& output);

/// With its own sizes and strides, or an absent one.
Operand as_is(const at::Tensor& tensor);

/// Contiguous and aligned to 16 bytes, by a copy if need be; or absent.
Operand aligned_operand(const at::Tensor& tensor);

/// A contiguous [rows, width, 1] operand.
Operand as_rows(const at::Tensor& tensor, int64_t rows, int64_t width);

/// A contiguous operand of rank 1, or an absent one.
Operand as_vector(const at::Tensor& tensor);

/// The same, converted to f32 if it is not.
Operand as_f32_vector(const at::Tensor& tensor);

Scalar as_scalar(double value);
Scalar as_scalar(int64_t value);

/// Contiguous and uninitialized.
at::Tensor new_tensor(c10::SymIntArrayRef sizes, const at::TensorOptions& options);

/// As at::empty_like.
at::Tensor new_like(const at::Tensor& model);

/// While one lives, those two go straight to the allocator of the backing device, which must be
/// the current one.
class KernelAllocations {
 public:
  explicit KernelAllocations(c10::Device backing);
  KernelAllocations(const KernelAllocations&) = delete;
  KernelAllocations& operator=(const KernelAllocations&) = delete;
  ~KernelAllocations();

 private:
  std::optional<c10::Device> outer_;
};

/// `values` itself if it has the strides and dtype of `room`, or else `room` with a copy of them.
at::Tensor laid_out_as(const at::Tensor& room, const at::Tensor& values);

/// `tensor` itself if it has that dtype. Autograd does not see the conversion.
at::Tensor converted(const at::Tensor& tensor, at::ScalarType dtype);

/// A finish_if_empty() for results that are empty, or sums of nothing, when the first argument is.
bool zero_if_empty(Args args, const Tensors& outputs);

/// An unsupported_reason() for a tensor that is not f32, f16 or bf16, or for others of another
/// dtype. Undefined ones pass.
const char* unless_one_float_type(const at::Tensor& tensor, const Tensors& others = {});

/// Whether `tensor` is 16-bit and its parameters are f32, as in mixed precision. Undefined ones are
/// passed over, but one must be defined.
bool has_f32_parameters(const at::Tensor& tensor, const Tensors& parameters);

/// The kernel_part() of such a call.
inline constexpr const char* F32_PARAMETERS = "f32_parameters";

/// An unsupported_reason() for primitives whose two tensors must match.
const char* unless_alike(const at::Tensor& a, const at::Tensor& b);

}  // namespace flbench::spec

// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/layouts.h"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/WrapDimMinimal.h>
#include <c10/util/accumulate.h>

namespace flbench::spec {
namespace {

thread_local std::optional<c10::Device> kernel_device;

/// The first `rank` dimensions of `model`, outermost in memory first, and merged wherever every
/// input allows. Those of one element are left out, unless there is no other.
class MergedDims {
 public:
  MergedDims(const at::Tensor& model, const Tensors& inputs, int64_t rank) {
    c10::DimVector order;
    for (int64_t d = 0; d < rank; ++d) {
      if (model.size(d) > 1) order.push_back(d);
    }
    std::ranges::sort(order,
                      [&](int64_t a, int64_t b) { return model.stride(a) > model.stride(b); });
    for (const int64_t d : order) {
      const auto continues = [&](const at::Tensor& input) {
        return input.stride(innermost_.back()) == input.stride(d) * input.size(d);
      };
      if (!sizes_.empty() && std::ranges::all_of(inputs, continues)) {
        sizes_.back() *= model.size(d);
        innermost_.back() = d;
      } else {
        sizes_.push_back(model.size(d));
        innermost_.push_back(d);
      }
    }
  }

  size_t rank() const { return sizes_.size(); }

  /// `lone_stride` is for the dimension that stands in where there is none.
  Operand operand(const at::Tensor& tensor, int64_t lone_stride) const {
    if (sizes_.empty()) return {tensor, {1}, {lone_stride}};
    c10::DimVector strides;
    for (const int64_t d : innermost_) strides.push_back(tensor.stride(d));
    return {tensor, sizes_, strides};
  }

 private:
  c10::DimVector sizes_;
  c10::DimVector innermost_;  ///< Of each run of merged dimensions.
};

template <class From, class To>
at::Tensor copy_as(const at::Tensor& source) {
  at::Tensor target = at::detail::empty_cpu(source.sizes(), c10::CppTypeToScalarType<To>::value);
  std::copy_n(static_cast<const From*>(source.const_data_ptr()), source.numel(),
              static_cast<To*>(target.data_ptr()));
  return target;
}

}  // namespace

Operands elementwise_operands(Tensors inputs, const Tensors& outputs) {
  const at::Tensor& model = outputs.front();
  const MergedDims dims(model, inputs, model.dim());
  if (dims.rank() > MAX_RANK) {
    for (at::Tensor& input : inputs) {
      input = input.new_empty_strided(model.sizes(), model.strides()).copy_(input);
    }
    return elementwise_operands(inputs, outputs);
  }
  Operands operands;
  for (const at::Tensor& input : inputs) operands.inputs.push_back(dims.operand(input, 1));
  for (const at::Tensor& output : outputs) operands.outputs.push_back(dims.operand(output, 1));
  return operands;
}

Operands strided_row_operands(Tensors inputs, const at::Tensor& output) {
  for (at::Tensor& input : inputs) {
    if (input.size(-1) > 1 && input.stride(-1) != 1) input = input.contiguous();
  }
  const MergedDims dims(output, inputs, output.dim() - 1);
  const auto operand = [&](const at::Tensor& tensor) {
    Operand result = dims.operand(tensor, tensor.size(-1));
    result.sizes.push_back(tensor.size(-1));
    result.strides.push_back(1);
    return result;
  };
  Operands operands;
  for (const at::Tensor& input : inputs) operands.inputs.push_back(operand(input));
  operands.outputs.push_back(operand(output));
  return operands;
}

Operand as_is(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor, c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides())};
}

Operand aligned_operand(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  const bool suits =
      tensor.is_contiguous() && reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
  return as_is(suits ? tensor : tensor.clone(at::MemoryFormat::Contiguous));
}

Operand as_rows(const at::Tensor& tensor, int64_t rows, int64_t width) {
  return {tensor.contiguous(), {rows, width, 1}, {width, 1, 1}};
}

Operand as_vector(const at::Tensor& tensor) {
  return tensor.defined() ? Operand{tensor.contiguous(), {tensor.numel()}, {1}} : Operand{};
}

Operand as_f32_vector(const at::Tensor& tensor) {
  return as_vector(converted(tensor, at::kFloat));
}

at::Tensor new_tensor(c10::SymIntArrayRef sizes, const at::TensorOptions& options) {
  // The dispatcher would take longer than a small kernel does.
  if (options.device().is_cpu()) {
    return at::detail::empty_cpu(C10_AS_INTARRAYREF_SLOW(sizes), options);
  }
  if (options.device().is_cuda() && options.device() == kernel_device) {
    return at::detail::empty_generic_symint(
        sizes, at::detail::getCUDAHooks().getCUDADeviceAllocator(),
        c10::DispatchKeySet(c10::DispatchKey::CUDA), options.dtype().toScalarType(), std::nullopt);
  }
  return at::empty_symint(sizes, options);
}

at::Tensor new_like(const at::Tensor& model) {
  const bool is_plain = model.device() == kernel_device && model.is_contiguous();
  return is_plain ? new_tensor(model.sym_sizes(), model.options()) : at::empty_like(model);
}

KernelAllocations::KernelAllocations(c10::Device backing)
    : outer_(std::exchange(kernel_device, backing)) {}

KernelAllocations::~KernelAllocations() {
  kernel_device = outer_;
}

at::Tensor laid_out_as(const at::Tensor& room, const at::Tensor& values) {
  bool is_alike = room.dtype() == values.dtype();
  for (int64_t d = 0; d < room.dim(); ++d)
    is_alike = is_alike && (room.sym_size(d) == 1 || room.sym_stride(d) == values.sym_stride(d));
  return is_alike ? values : room.copy_(values);
}

at::Tensor converted(const at::Tensor& tensor, at::ScalarType dtype) {
  const at::ScalarType from = tensor.scalar_type();
  if (from == dtype) return tensor;
  constexpr int64_t FEW = 1024;  // for which a loop ends before to() has begun
  if (tensor.is_cpu() && tensor.numel() <= FEW && tensor.is_contiguous()) {
    if (from == at::kFloat && dtype == at::kBFloat16) return copy_as<float, c10::BFloat16>(tensor);
    if (from == at::kFloat && dtype == at::kHalf) return copy_as<float, c10::Half>(tensor);
    if (from == at::kBFloat16 && dtype == at::kFloat) return copy_as<c10::BFloat16, float>(tensor);
    if (from == at::kHalf && dtype == at::kFloat) return copy_as<c10::Half, float>(tensor);
  }
  return tensor.to(dtype);
}

Scalar as_scalar(double value) {
  return {value, std::abs(value) < 0x1p62 ? static_cast<int64_t>(value) : 0};
}

Scalar as_scalar(int64_t value) {
  return {static_cast<double>(value), value};
}

bool zero_if_empty(Args args, const Tensors& outputs) {
  if (args[0].toTensor().numel() > 0) return false;
  for (const at::Tensor& output : outputs) {
    if (output.defined()) output.zero_();
  }
  return true;
}

const char* unless_one_float_type(const at::Tensor& tensor, const Tensors& others) {
  const at::ScalarType dtype = tensor.scalar_type();
  if (dtype != at::kFloat && dtype != at::kHalf && dtype != at::kBFloat16) {
    return "operands are not all f32, all f16 or all bf16";
  }
  const auto differs = [&](const at::Tensor& other) {
    return other.defined() && other.scalar_type() != dtype;
  };
  return std::ranges::any_of(others, differs) ? "the tensors differ in dtype" : nullptr;
}

bool has_f32_parameters(const at::Tensor& tensor, const Tensors& parameters) {
  const auto is_f32 = [](const at::Tensor& one) {
    return !one.defined() || one.dtype() == at::kFloat;
  };
  return (tensor.dtype() == at::kHalf || tensor.dtype() == at::kBFloat16) &&
         std::ranges::all_of(parameters, is_f32) &&
         std::ranges::any_of(parameters, std::mem_fn(&at::Tensor::defined));
}

Operands row_operands(const Tensors& inputs, const Tensors& outputs, int64_t dim) {
  const at::Tensor& model = outputs.front();
  int64_t width = 1;
  int64_t inner = 1;
  if (model.dim() > 0) {
    dim = c10::maybe_wrap_dim(dim, model.dim());
    width = model.size(dim);
    inner = c10::multiply_integers(model.sizes().slice(dim + 1));
  }
  const auto operand = [&](const at::Tensor& tensor) -> Operand {
    return {tensor.contiguous(),
            {model.numel() / width / inner, width, inner},
            {width * inner, inner, 1}};
  };
  Operands operands;
  for (const at::Tensor& input : inputs) operands.inputs.push_back(operand(input));
  for (const at::Tensor& output : outputs) operands.outputs.push_back(operand(output));
  return operands;
}

const char* unless_alike(const at::Tensor& a, const at::Tensor& b) {
  if (a.dtype() != b.dtype()) return "the tensors differ in dtype";
  return a.sym_sizes() == b.sym_sizes() ? nullptr : "the tensors differ in shape";
}

}  // namespace flbench::spec

// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/layouts.h"

#include <c10/core/WrapDimMinimal.h>
#include <c10/util/accumulate.h>

namespace flbench::spec {
namespace {

/// The dimensions of more than one element, outermost in memory first.
c10::DimVector memory_order(const at::Tensor& tensor) {
  c10::DimVector dims;
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (tensor.size(d) > 1) dims.push_back(d);
  }
  std::sort(dims.begin(), dims.end(),
            [&](int64_t a, int64_t b) { return tensor.stride(a) > tensor.stride(b); });
  return dims;
}

}  // namespace

Operands elementwise_operands(Tensors inputs, const Tensors& outputs) {
  const at::Tensor& model = outputs.front();
  c10::DimVector sizes;
  c10::DimVector innermost;  // of each run of merged dimensions
  for (const int64_t d : memory_order(model)) {
    const auto continues = [&](const at::Tensor& input) {
      return input.stride(innermost.back()) == input.stride(d) * input.size(d);
    };
    if (!sizes.empty() && std::all_of(inputs.begin(), inputs.end(), continues)) {
      sizes.back() *= model.size(d);
      innermost.back() = d;
    } else {
      sizes.push_back(model.size(d));
      innermost.push_back(d);
    }
  }
  if (sizes.size() > MAX_RANK) {
    for (at::Tensor& input : inputs) {
      input = input.new_empty_strided(model.sizes(), model.strides()).copy_(input);
    }
    return elementwise_operands(inputs, outputs);
  }

  const auto operand = [&](const at::Tensor& tensor) -> Operand {
    if (sizes.empty()) return {tensor, {1}, {1}};
    c10::DimVector strides;
    for (const int64_t d : innermost) strides.push_back(tensor.stride(d));
    return {tensor, sizes, strides};
  };
  Operands operands;
  for (const at::Tensor& input : inputs) operands.inputs.push_back(operand(input));
  for (const at::Tensor& output : outputs) operands.outputs.push_back(operand(output));
  return operands;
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

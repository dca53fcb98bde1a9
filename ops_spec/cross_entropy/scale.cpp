// SPDX-License-Identifier: Apache-2.0
// The primitive scale is a matrix times one f32 number that is on its device. It finishes the
// gradients that flbench.ops.linear_cross_entropy keeps; PyTorch's own product would round the
// factor to bf16.
//
// Kernels see contiguous [rows, width, 1] tensors, and the factor once for each row.
//   scale   inputs x, factor   output y
#include <ATen/TensorOperators.h>

#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_scale {
namespace {

class Scale final : public Primitive {
 public:
  Scale() : Primitive({"scale", "(Tensor self, Tensor factor) -> Tensor"}) {}

  const char* unsupported_reason(Args args) const override {
    return unless_one_float_type(args[0].toTensor());
  }

  Tensors allocate(Args args) const override {
    const at::Tensor& x = args[0].toTensor();
    TORCH_CHECK(x.dim() > 0 && args[1].toTensor().dim() == 0,
                "scale: give a tensor with rows, and a factor of no dimensions");
    return {new_tensor(x.sym_sizes(), x.options())};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const int64_t width = outputs[0].size(-1);
    const int64_t rows = outputs[0].numel() / width;
    return {
        {as_rows(args[0].toTensor(), rows, width), as_f32_vector(args[1].toTensor().expand(rows))},
        {as_rows(outputs[0], rows, width)}};
  }

  Tensors stock(Args args) const override {
    const at::Tensor& x = args[0].toTensor();
    return {(x * args[1].toTensor().view(1)).to(x.scalar_type()).contiguous()};
  }

  std::vector<Reference> reference(Args args) const override {
    return {{args[0].toTensor().to(at::kDouble) * args[1].toTensor()}};
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[0].toTensor();
    return {2.0 * static_cast<double>(x.nbytes()), static_cast<double>(x.numel())};
  }
};

[[maybe_unused]] const Primitive& SCALE = define<Scale>();

}  // namespace
}  // namespace flbench::spec::of_scale

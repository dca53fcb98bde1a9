// SPDX-License-Identifier: Apache-2.0
// fused_addcmul_rwkv7: hidden + delta x, for each of RWKV7's five or six vectors x. Without the
// sixth, that result has no elements.
//
// Kernels see operands of one shape. The outputs are contiguous, and the inputs have any strides.
//   fused_addcmul_rwkv7   inputs hidden, delta and each x   outputs one for each x
#include <ATen/TensorOperators.h>

#include "ops_spec/common/layouts.h"
#include "ops_spec/common/operator.h"

namespace flbench::spec::of_fused_addcmul {
namespace {

enum { HIDDEN, DELTA, FIRST_VECTOR, LAST_VECTOR = FIRST_VECTOR + 5 };

Tensors vectors_of(Args args) {
  Tensors vectors;
  for (const c10::IValue& vector : args.slice(FIRST_VECTOR)) {
    if (vector.isTensor()) vectors.push_back(vector.toTensor());
  }
  return vectors;
}

/// Six results, the last of which may be the stand-in.
template <class Compute>
Tensors for_each_vector(Args args, Compute compute) {
  Tensors results;
  for (const at::Tensor& vector : vectors_of(args)) results.push_back(compute(vector));
  if (args[LAST_VECTOR].isNone()) results.push_back(results[0].new_empty({0}));
  return results;
}

class FusedAddcmul final : public Primitive {
 public:
  FusedAddcmul()
      : Primitive(
            {"fused_addcmul_rwkv7",
             "(Tensor hidden_states, Tensor delta, Tensor xr, Tensor xw, Tensor xk, Tensor xv, "
             "Tensor xa, Tensor? xg=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"}) {}

  const char* unsupported_reason(Args args) const override {
    const at::Tensor& hidden = args[HIDDEN].toTensor();
    if (const char* reason = unless_alike(hidden, args[DELTA].toTensor())) return reason;
    for (const at::Tensor& x : vectors_of(args)) {
      if (x.dim() == 0 || x.dim() > hidden.dim() || x.sym_size(-1) != hidden.sym_size(-1) ||
          x.sym_numel() != x.sym_size(-1))
        return "a vector has not one element for each channel";
    }
    return unless_one_float_type(hidden, vectors_of(args));
  }

  Tensors allocate(Args args) const override {
    const at::Tensor& hidden = args[HIDDEN].toTensor();
    return for_each_vector(args, [&](const at::Tensor& /*vector*/) {
      return new_tensor(hidden.sym_sizes(), hidden.options());
    });
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    Tensors inputs = {args[HIDDEN].toTensor(), args[DELTA].toTensor()};
    for (const at::Tensor& x : vectors_of(args)) inputs.push_back(x.expand_as(outputs[0]));
    return elementwise_operands(
        inputs, {outputs.begin(), outputs.end() - (args[LAST_VECTOR].isNone() ? 1 : 0)});
  }

  Tensors stock(Args args) const override {
    const at::Tensor& hidden = args[HIDDEN].toTensor();
    return for_each_vector(args, [&](const at::Tensor& x) {
      return hidden.addcmul(args[DELTA].toTensor(), x).to(hidden.scalar_type()).contiguous();
    });
  }

  std::vector<Reference> reference(Args args) const override {
    std::vector<Reference> all;
    for (const at::Tensor& x : vectors_of(args)) {
      const at::Tensor product = args[DELTA].toTensor().to(at::kDouble) * x;
      all.push_back({product + args[HIDDEN].toTensor(), product.abs() * F32_EPSILON});
    }
    return all;
  }

  std::vector<int64_t> coupled_dims(Args /*args*/) const override { return {-1}; }

  Work work(Args args) const override {
    const at::Tensor& hidden = args[HIDDEN].toTensor();
    const auto count = static_cast<double>(vectors_of(args).size());
    return {(2 + count) * static_cast<double>(hidden.nbytes()),
            2 * count * static_cast<double>(hidden.numel())};
  }
};

Stack arguments(const Problem& problem, InputMaker& make) {
  Stack args = {make.laid_out(make.normal()), make.placed(make.normal())};
  for (int place = FIRST_VECTOR; place <= LAST_VECTOR; ++place)
    args.emplace_back(make.placed(make.normal({problem.shape().back()})));
  return args;
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "RWKV7's six mixes of each token with the one before",
    .forward = &define<FusedAddcmul>(),
    .backward = nullptr,
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"1x512x768"}),
    .standard_gpu_cases = cases_of({"4x4096x2048"}),
});

}  // namespace
}  // namespace flbench::spec::of_fused_addcmul

// SPDX-License-Identifier: Apache-2.0
// softmax: exp(x) / sum(exp(x)) along one dimension.
//
// Kernels see contiguous [outer, width, inner] operands, with that dimension as `width`.
//   softmax            inputs x        output y
//   softmax_backward   inputs dy, y    output dx
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/WrapDimMinimal.h>
#include <fmt/format.h>

#include <cmath>

#include "ops_spec/common/layouts.h"
#include "ops_spec/common/operator.h"

namespace flbench::spec {
namespace {

Tensors contiguous_like(const at::Tensor& tensor, const c10::IValue& dim) {
  c10::maybe_wrap_dim(dim.toInt(), tensor.dim());
  return {at::empty_like(tensor, at::MemoryFormat::Contiguous)};
}

/// The relative error of a sum over `dim` in fp32, which grows as a random walk does.
double summing_error(const at::Tensor& tensor, int64_t dim) {
  return (8 + std::sqrt(static_cast<double>(tensor.size(dim)))) * F32_EPSILON;
}

class SoftmaxBackward final : public Primitive {
 public:
  SoftmaxBackward()
      : Primitive({"softmax_backward",
                   "(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) -> Tensor",
                   {"_softmax_backward_data", "out"}}) {}

  const char* objection(Args args) const override {
    const at::Tensor& dy = args[0].toTensor();
    if (args[3].toScalarType() != dy.scalar_type()) return "the input had another dtype";
    return unless_alike(dy, args[1].toTensor());
  }

  Tensors allocate(Args args) const override {
    return contiguous_like(args[0].toTensor(), args[2]);
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    return row_operands({args[0].toTensor(), args[1].toTensor()}, outputs, args[2].toInt());
  }

  std::vector<Reference> reference(Args args) const override {
    const at::Tensor dy = args[0].toTensor().to(at::kDouble);
    const at::Tensor y = args[1].toTensor().to(at::kDouble);
    const int64_t dim = args[2].toInt();
    const at::Tensor terms = dy * y;
    // PyTorch's GPU kernel rounds each term to the tensors' dtype before it sums and subtracts.
    const double rounding = epsilon(args[0].toTensor().scalar_type());
    return {{terms - y * terms.sum(dim, true),
             terms.abs() * rounding +
                 y * terms.abs().sum(dim, true) * (rounding + summing_error(y, dim))}};
  }

  std::vector<int64_t> coupled_dims(Args args) const override { return {args[2].toInt()}; }

  Work work(Args args) const override {
    const at::Tensor& y = args[1].toTensor();
    return {3.0 * static_cast<double>(y.nbytes()), 4.0 * static_cast<double>(y.numel())};
  }
};

const Primitive& BACKWARD = define<SoftmaxBackward>();

class Softmax final : public Primitive {
 public:
  Softmax()
      : Primitive({"softmax",
                   "(Tensor self, int dim, bool half_to_float=False) -> Tensor",
                   {"_softmax", "out"},
                   Derivative{&BACKWARD,
                              {{Source::Gradient, 0},
                               {Source::Result, 0},
                               {Source::Argument, 1},
                               {Source::DtypeOfArgument, 0}},
                              {0}}}) {}

  const char* objection(Args args) const override {
    return args[2].toBool() ? "half_to_float is set" : nullptr;
  }

  Tensors allocate(Args args) const override {
    return contiguous_like(args[0].toTensor(), args[1]);
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    return row_operands({args[0].toTensor()}, outputs, args[1].toInt());
  }

  std::vector<Reference> reference(Args args) const override {
    const at::Tensor x = args[0].toTensor().to(at::kDouble);
    const int64_t dim = args[1].toInt();
    const at::Tensor shifted = x - x.amax(dim, true);
    const at::Tensor weights = shifted.exp();
    const at::Tensor y = weights / weights.sum(dim, true);
    // Purely relative, however small y is. Rounding the exponent costs in proportion to its size.
    return {{y, y * (shifted.clamp_min(-128) * (-2 * F32_EPSILON) + summing_error(x, dim))}};
  }

  std::vector<int64_t> coupled_dims(Args args) const override { return {args[1].toInt()}; }

  Work work(Args args) const override {
    const at::Tensor& x = args[0].toTensor();
    return {2.0 * static_cast<double>(x.nbytes()), 5.0 * static_cast<double>(x.numel())};
  }
};

const Primitive& FORWARD = define<Softmax>();

at::Tensor logits(const Problem& problem, InputMaker& make, int64_t dim) {
  at::Tensor x = make.normal();
  const std::string& values = problem.option("values");
  if (x.numel() == 0 || x.is_meta()) return x;
  if (values == "wide") x *= 30;
  if (values == "shifted") x += 40000;
  if (values == "masked") x.masked_fill_(make.normal() > 0, -INFINITY);  // whole rows, if short
  if (values == "one_hot") x.fill_(-INFINITY).select(dim, -1).zero_();
  if (values == "nan") x.view(-1)[x.numel() / 2].fill_(NAN);
  return x;
}

Stack arguments(const Problem& problem, InputMaker& make) {
  const int64_t dim = problem.integer_option("dim");
  const auto rank = static_cast<int64_t>(problem.shape().size());
  if (dim < -rank || dim >= rank) {
    throw std::invalid_argument(fmt::format("shape {} has no dim {}; give one from {} to {}",
                                            problem.params().at("shape"), dim, -rank, rank - 1));
  }
  const at::Tensor x = logits(problem, make, dim);
  if (!problem.is_backward()) return {make.laid_out(x), dim, false};
  return {make.laid_out(make.normal()), x.softmax(dim), dim, problem.dtype()};
}

std::vector<Params> edge_cases() {
  std::vector<Params> cases = {{{"shape", "1x32768"}, {"values", "one_hot"}},
                               {{"shape", "1x393216"}, {"values", "one_hot"}},
                               {{"shape", "2x70001"}, {"layout", "offset"}}};
  // Both sides of each width at which a kernel changes its plan.
  for (int64_t width = 8; width <= 131072; width *= 2) {
    for (const int64_t extra : {0, 1, 8})
      cases.push_back({{"shape", fmt::format("5x{}", width + extra)}});
  }
  for (const char* values : {"wide", "shifted", "masked", "nan"}) {
    for (const char* shape : {"200x3", "6x1000", "3x70000"}) {
      cases.push_back({{"shape", shape}, {"values", values}});
    }
    cases.push_back({{"shape", "3x40x70"}, {"values", values}, {"dim", "1"}});
  }
  for (const char* shape : {"2x1x9", "3x5x2", "2x1000x3", "2x21x256", "1x600x130", "70000x2x2"}) {
    cases.push_back({{"shape", shape}, {"dim", "1"}});
  }
  cases.push_back({{"shape", "33x65"}, {"dim", "0"}, {"layout", "transposed"}});
  return cases;
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "softmax along one dimension",
    .forward = &FORWARD,
    .backward = &BACKWARD,
    .options = {{"dim", "-1", {}},
                {"values", "normal", {"normal", "wide", "shifted", "masked", "one_hot", "nan"}}},
    .arguments = arguments,
    .standard_cpu_cases = {{{"shape", "4096x1024"}}},
    .standard_gpu_cases = {{{"shape", "16384x4096"}}},
    .edge_cases = edge_cases(),
});

}  // namespace
}  // namespace flbench::spec

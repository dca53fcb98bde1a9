// SPDX-License-Identifier: Apache-2.0
// softmax: exp(x) / sum(exp(x)) along one dimension.
// log_softmax: its logarithm.
//
// Kernels see contiguous [outer, width, inner] operands, with that dimension as `width`.
//   softmax, log_softmax                     inputs x        output y
//   softmax_backward, log_softmax_backward   inputs dy, y    output dx
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/WrapDimMinimal.h>
#include <fmt/format.h>

#include <cmath>

#include "ops_spec/common/layouts.h"
#include "ops_spec/common/logits.h"
#include "ops_spec/common/operator.h"

namespace flbench::spec::of_softmax {
namespace {

Tensors contiguous_like(const at::Tensor& tensor, const c10::IValue& dim) {
  c10::maybe_wrap_dim(dim.toInt(), tensor.dim());
  return {at::empty_like(tensor, at::MemoryFormat::Contiguous)};
}

/// An exponential that is a sixteenth of the last place from exact will do. It shows where a
/// result is a small difference.
double exp_error(const c10::IValue& tensor) {
  return epsilon(tensor.toTensor().scalar_type()) / 16;
}

template <bool LOG>
class SoftmaxBackward final : public Primitive {
 public:
  SoftmaxBackward()
      : Primitive({LOG ? "log_softmax_backward" : "softmax_backward",
                   "(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) -> Tensor",
                   {LOG ? "_log_softmax_backward_data" : "_softmax_backward_data", "out"}}) {}

  const char* unsupported_reason(Args args) const override {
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
    const double summing = summing_error(y.size(dim));
    if (LOG) {
      const at::Tensor p = y.exp();
      const at::Tensor spread = p * dy.sum(dim, true);
      const at::Tensor exponent_error =
          (4 - 2 * y.clamp_min(-128)) * F32_EPSILON + exp_error(args[0]);
      return {{dy - spread, spread.abs() * exponent_error +
                                (p * (8 * F32_EPSILON) + 0x1p-126) * dy.abs().sum(dim, true)}};
    }
    const at::Tensor terms = dy * y;
    // PyTorch's GPU kernel rounds each term to the tensors' dtype before it sums and subtracts.
    const double rounding = epsilon(args[0].toTensor().scalar_type());
    return {{terms - y * terms.sum(dim, true),
             terms.abs() * rounding + y * terms.abs().sum(dim, true) * (rounding + summing)}};
  }

  std::vector<int64_t> coupled_dims(Args args) const override { return {args[2].toInt()}; }

  Work work(Args args) const override {
    const at::Tensor& y = args[1].toTensor();
    return {3.0 * static_cast<double>(y.nbytes()), 4.0 * static_cast<double>(y.numel())};
  }
};

template <bool LOG>
class Softmax final : public Primitive {
 public:
  Softmax()
      : Primitive({LOG ? "log_softmax" : "softmax",
                   "(Tensor self, int dim=-1, bool half_to_float=False) -> Tensor",
                   {LOG ? "_log_softmax" : "_softmax", "out"},
                   Derivative{&define<SoftmaxBackward<LOG>>(),
                              {{Source::Gradient, 0},
                               {Source::Result, 0},
                               {Source::Argument, 1},
                               {Source::DtypeOfArgument, 0}},
                              {0}}}) {}

  const char* unsupported_reason(Args args) const override {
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
    const double summing = summing_error(x.size(dim));
    if (LOG) {
      const at::Tensor log_total = weights.sum(dim, true).log();
      const at::Tensor y = shifted - log_total;
      // PyTorch's CPU kernel stores the sum, and then its logarithm, in the tensors' dtype.
      return {{y, y.abs() * (2 * F32_EPSILON) + summing + exp_error(args[0]),
               (1 + log_total) * epsilon(args[0].toTensor().scalar_type())}};
    }
    const at::Tensor y = weights / weights.sum(dim, true);
    // Purely relative, however small y is. Rounding the exponent costs in proportion to its size.
    return {{y, y * (shifted.clamp_min(-128) * (-2 * F32_EPSILON) + summing)}};
  }

  std::vector<int64_t> coupled_dims(Args args) const override { return {args[1].toInt()}; }

  Work work(Args args) const override {
    const at::Tensor& x = args[0].toTensor();
    return {2.0 * static_cast<double>(x.nbytes()), 5.0 * static_cast<double>(x.numel())};
  }
};

template <bool LOG>
Stack arguments(const Problem& problem, InputMaker& make) {
  const int64_t dim = problem.integer_option("dim");
  const auto rank = static_cast<int64_t>(problem.shape().size());
  if (dim < -rank || dim >= rank) {
    throw std::invalid_argument(fmt::format("shape {} has no dim {}; give one from {} to {}",
                                            problem.params().at("shape"), dim, -rank, rank - 1));
  }
  const at::Tensor x = make_logits(problem, make, dim);
  if (!problem.is_backward()) return {make.laid_out(x), dim, false};
  return {make.laid_out(make.normal()), LOG ? x.log_softmax(dim) : x.softmax(dim), dim,
          problem.dtype()};
}

std::vector<Params> edge_cases() {
  std::vector<Params> cases = {{{"shape", "1x32768"}, {"values", "one_hot"}},
                               {{"shape", "1x393216"}, {"values", "one_hot"}},
                               {{"shape", "2x70001"}, {"layout", "offset"}}};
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

std::optional<Params> softmax_case(const RecordedCall& call) {
  std::optional<Params> params = case_of_first_tensor(call);
  if (!params) return params;
  const int64_t dim = call.integer("dim", -1);
  const int64_t last = std::max<int64_t>(call.first<TensorShape>()->dim(), 1) - 1;
  (*params)["dim"] = std::to_string(dim == last ? -1 : dim);
  return params;
}

template <bool LOG>
bool define_softmax(const char* summary) {
  const Primitive& forward = define<Softmax<LOG>>();
  // log_softmax is taken over a vocabulary: Qwen3's for one token, and GPT-2's for a batch.
  return define({
      .summary = summary,
      .forward = &forward,
      .backward = forward.declaration().derivative->backward,
      .options = {{"dim", "-1", {}},
                  {"values", "normal", {"normal", "wide", "shifted", "masked", "one_hot", "nan"}}},
      .arguments = arguments<LOG>,
      .standard_cpu_cases = LOG ? cases_of({"1x151936", "64x50257"}) : cases_of({"4096x1024"}),
      .standard_gpu_cases = LOG ? cases_of({"1x151936", "4096x50257", "16384x4096"})
                                : cases_of({"16384x4096", "4096x131072"}),
      .edge_cases = edge_cases() + width_edge_cases(),
      .gpu_edge_cases = cases_of({"3x151936", "3x600001"}),
      .case_of = softmax_case,
      .also_stands_for =
          LOG ? std::vector<std::string>() : std::vector<std::string>{"_safe_softmax"},
  });
}

[[maybe_unused]] const bool IS_DEFINED =
    define_softmax<false>("softmax along one dimension") &&
    define_softmax<true>("the logarithm of softmax along one dimension");

}  // namespace
}  // namespace flbench::spec::of_softmax

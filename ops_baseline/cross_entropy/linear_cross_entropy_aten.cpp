// SPDX-License-Identifier: Apache-2.0
// linear_cross_entropy as a loop over slices of tokens: a GEMM, the baseline cross entropy and its
// backward on an fp32 copy of the logits, then two more GEMMs.
#include <ATen/TensorOperators.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/zeros.h>

#include "backends/routing/kernel_table.h"
#include "ops_spec/common/rival.h"
#include "ops_spec/cross_entropy/projection.h"

namespace flbench::baseline {
namespace {

using spec::Projection;
using spec::Tensors;

constexpr int64_t SLICE_TOKENS = 1024;
constexpr const char* KERNEL_NAME = "at::mm+cross_entropy";

at::Tensor zeros_f32(c10::IntArrayRef sizes, const at::Tensor& like) {
  return at::zeros(sizes, like.options().dtype(at::kFloat));
}

/// dinput, dweight, dbias and the loss, as the backward has them. `args` may be the forward's.
Tensors sweep(spec::Args args, bool is_backward) {
  const Projection p(args);
  p.check();
  p.loss.check_labels(p.weight.size(0));
  const auto wanted = is_backward ? p.wanted(args) : std::array<bool, 3>{};
  Tensors results;
  for (const at::Tensor& source : {p.input, p.weight, p.bias}) {
    results.push_back(wanted[results.size()] ? zeros_f32(source.sizes(), source) : at::Tensor());
  }
  const at::Tensor total = p.loss.total_weight(at::kFloat);
  const at::Tensor losses = zeros_f32(p.loss.target.sizes(), p.input);
  const at::Tensor factors =
      is_backward ? p.loss.row_factors(args[Projection::DLOSS].toTensor(), total) : at::Tensor();

  for (int64_t first = 0; first < p.input.size(0); first += SLICE_TOKENS) {
    const auto slice = [&](const at::Tensor& all) {
      return all.slice(0, first, first + SLICE_TOKENS);
    };
    spec::Stack call = {at::linear(slice(p.input), p.weight, p.bias).to(at::kFloat),
                        slice(p.loss.target),
                        p.loss.weights.defined() ? p.loss.weights.to(at::kFloat) : c10::IValue(),
                        int64_t{cross_entropy::NONE},
                        p.loss.ignore_index,
                        p.loss.smoothing,
                        /*half_to_float=*/false};
    const Tensors forward = spec::primitive_named("cross_entropy").run(routing::BASELINE, call);
    slice(losses).copy_(forward[0]);
    if (!is_backward) continue;
    call.pop_back();
    call.insert(call.end(), {slice(factors), forward[1], forward[2], forward[3]});
    const at::Tensor d = spec::primitive_named("cross_entropy_backward")
                             .run(routing::BASELINE, call)[0]
                             .to(p.input.dtype());
    if (wanted[0]) slice(results[0]).copy_(d.mm(p.weight));
    if (wanted[1]) results[1] += d.t().mm(slice(p.input));
    if (wanted[2]) results[2] += d.sum(0, false, at::kFloat);
  }
  for (at::Tensor& result : results) {
    if (result.defined()) result = result.to(args[Projection::GRAD_DTYPE].toScalarType());
  }
  results.push_back(p.reduce(losses, total));
  if (p.weight.size(0) == 0) results.back().fill_(p.loss.of_nothing(0));
  return results;
}

[[maybe_unused]] const bool IS_REGISTERED =
    spec::register_rival("linear_cross_entropy", "baseline", KERNEL_NAME,
                         [](spec::Args args) { return Tensors{sweep(args, false).back()}; }) &&
    spec::register_rival("linear_cross_entropy_backward", "baseline", KERNEL_NAME,
                         [](spec::Args args) { return sweep(args, true); });

}  // namespace
}  // namespace flbench::baseline

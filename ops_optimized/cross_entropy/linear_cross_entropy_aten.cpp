// SPDX-License-Identifier: Apache-2.0
// Fused linear cross entropy, chunked over tokens, on any platform. The bound is its three GEMMs,
// which are at::mm's. Against the baseline: one buffer of logits serves every slice of tokens, one
// kernel turns it into the loss and its gradient in place, the GEMMs accumulate straight into
// dweight, and an odd vocabulary is padded so that they stay on the tensor cores' fast path.
#include <ATen/TensorOperators.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/mm.h>

#include "ops_optimized/cross_entropy/linear_cross_entropy.h"
#include "ops_spec/common/launch.h"
#include "ops_spec/common/rival.h"
#include "ops_spec/cross_entropy/projection.h"
#include "support/cpu_features.h"

namespace flbench::linear_cross_entropy {
namespace {

using spec::as_vector;
using spec::Projection;
using spec::Tensors;

/// With fewer tokens, a pass over the weight costs more than a faster GEMM saves.
constexpr int64_t TOKENS_WORTH_A_NEW_WEIGHT = 32;
constexpr int64_t CLASS_ALIGNMENT = 64;
/// On a GPU, so many slices add straight into a 16-bit dweight. Its RMS rounding error is then 1.4
/// times that of a single GEMM.
constexpr int64_t MOST_DIRECT_SLICES = 3;

bool cpu_has_fast_gemm(at::ScalarType dtype) {
  return dtype == at::kFloat || (dtype == at::kBFloat16 && cpu_has_bf16_instructions());
}

/// Each slice's GEMM reads and writes all of dweight, which too few tokens cannot hide. In bf16 a
/// GPU takes few enough slices where it can that dweight needs no f32 copy: two, or three if the
/// logits of two would be more than twice the size of the weight.
int64_t slice_tokens(const at::Tensor& input) {
  constexpr int64_t TILE = 128;
  const auto ceil_div = [](int64_t a, int64_t b) { return (a + b - 1) / b; };
  const int64_t tokens = std::max<int64_t>(input.size(0), 1);
  int64_t most = std::clamp<int64_t>(tokens / 4, 128, 512);
  if (!input.is_cpu()) {
    const bool is_bf16 = input.scalar_type() == at::kBFloat16;
    const int64_t slices = !is_bf16 ? 4 : tokens > 4 * input.size(1) ? MOST_DIRECT_SLICES : 2;
    most = std::clamp<int64_t>(ceil_div(tokens, slices), 512, is_bf16 ? 4096 : 2048);
  }
  return std::min(tokens, ceil_div(ceil_div(tokens, ceil_div(tokens, most)), TILE) * TILE);
}

/// out = a b, or out += a b. `out` may be f32 where the operands are not.
void gemm(at::Tensor out, const at::Tensor& a, const at::Tensor& b, bool accumulate) {
  if (out.dtype() == a.dtype()) {
    accumulate ? out.addmm_(a, b) : at::mm_out(out, a, b);
  } else if (out.is_cpu() || out.scalar_type() != at::kFloat) {
    accumulate ? out.add_(a.mm(b)) : out.copy_(a.mm(b));
  } else {
    accumulate ? at::addmm_out(out, out, a, b, at::kFloat) : at::mm_out(out, a, b, at::kFloat);
  }
}

/// The logits, a slice at a time.
class Logits {
 public:
  explicit Logits(spec::Args args)
      : p(args), classes(p.weight.size(0)), step(slice_tokens(p.input)) {
    p.loss.check_labels(classes);
    // A CPU has no GEMM of f16 into f32, which the scaled gradient would need.
    const bool needs_range =
        args.size() > Projection::DLOSS && p.input.is_cpu() && p.input.scalar_type() == at::kHalf;
    if (needs_range || tokens() >= TOKENS_WORTH_A_NEW_WEIGHT) p.input.is_cpu() ? widen() : pad();
    buffer_ = p.input.new_empty({step, p.weight.size(0)});
  }

  int64_t tokens() const { return p.input.size(0); }

  at::Tensor slice(const at::Tensor& all, int64_t first) const {
    return step >= tokens() ? all : all.slice(0, first, first + step);
  }

  at::Tensor compute(int64_t first) const {
    const at::Tensor input = slice(p.input, first);
    at::Tensor logits = input.size(0) == step ? buffer_ : buffer_.slice(0, 0, input.size(0));
    p.bias.defined() ? at::addmm_out(logits, p.bias, input, p.weight.t())
                     : at::mm_out(logits, input, p.weight.t());
    if (logits.size(1) > classes) logits.slice(1, classes).fill_(-INFINITY);
    return logits;
  }

  Projection p;
  int64_t classes;  ///< Without the padding.
  int64_t step;

 private:
  void widen() {
    if (cpu_has_fast_gemm(p.input.scalar_type())) return;
    for (at::Tensor* tensor : {&p.input, &p.weight, &p.bias, &p.loss.weights}) {
      if (tensor->defined()) *tensor = tensor->to(at::kFloat);
    }
  }

  /// Smoothing would spread some of the label over the added classes.
  void pad() {
    if (classes * p.input.element_size() % 16 == 0 || p.loss.smoothing != 0) return;
    const int64_t extra = CLASS_ALIGNMENT - classes % CLASS_ALIGNMENT;
    p.weight = at::constant_pad_nd(p.weight, {0, 0, 0, extra});
    for (at::Tensor* vector : {&p.bias, &p.loss.weights}) {
      if (vector->defined()) *vector = at::constant_pad_nd(*vector, {0, extra});
    }
  }

  at::Tensor buffer_;
};

spec::Operand as_rows(const at::Tensor& logits) {
  return spec::as_rows(logits, logits.size(0), logits.size(1));
}

/// Without tokens or classes, no row counts.
bool finish_if_empty(const Projection& p, Tensors& results) {
  if (p.input.size(0) > 0 && p.weight.size(0) > 0) return false;
  p.loss.check_labels(0);
  for (const at::Tensor& result : results) {
    if (result.defined()) result.zero_();
  }
  results.back().fill_(p.loss.of_nothing(p.weight.size(0)));
  return true;
}

Tensors forward(std::string_view variant, spec::Args args) {
  Tensors results = spec::primitive_named("linear_cross_entropy").allocate(args);
  if (finish_if_empty(Projection(args), results)) return results;
  const Logits logits(args);
  const at::TensorOptions f32 = results[0].options();
  // The kernel can reduce over the rows only if it sees them all.
  const bool is_whole = logits.step >= logits.tokens();
  spec::Loss loss = logits.p.loss;
  if (!is_whole) loss.reduction = cross_entropy::NONE;
  const at::Tensor losses = is_whole ? results[0] : spec::new_tensor({logits.tokens()}, f32);
  const auto unused = [&](int64_t count) { return as_vector(spec::new_tensor({count}, f32)); };
  for (int64_t first = 0; first < logits.tokens(); first += logits.step) {
    const at::Tensor x = logits.compute(first);
    at::Tensor target = logits.slice(loss.target, first);
    // A label among the added classes is still to be found out of range.
    if (x.size(1) > logits.classes) {
      target = target.where((target < logits.classes) | (target == loss.ignore_index),
                            target + x.size(1));
    }
    spec::launch_named(
        "cross_entropy", variant,
        {{as_rows(x), as_vector(loss.weights), as_vector(target)},
         {unused(x.size(0)), unused(x.size(0)), as_vector(logits.slice(losses, first)), unused(2)},
         loss.scalars()});
  }
  return is_whole ? results : Tensors{logits.p.reduce(losses, loss.total_weight(at::kFloat))};
}

/// What the logits' gradient is divided by, so that f16 holds its largest elements and as many as
/// possible of its smallest. The other types have the range, and get an undefined tensor.
at::Tensor gradient_unit(const Projection& p, const at::Tensor& factors) {
  if (p.input.scalar_type() != at::kHalf) return {};
  constexpr double LARGEST = 16384;
  at::Tensor most = factors.abs().max();
  if (p.loss.weights.defined()) most = most * p.loss.weights.abs().nan_to_num(0, 0).max();
  return (most / LARGEST).clamp_min(1e-30);
}

Tensors backward(std::string_view variant, spec::Args args) {
  const Projection given(args);
  given.check();
  if (given.input.size(0) == 0 || given.weight.size(0) == 0) {
    Tensors results = spec::primitive_named("linear_cross_entropy_backward").allocate(args);
    finish_if_empty(given, results);
    return results;
  }
  const auto wanted = given.wanted(args);
  const at::ScalarType dtype = args[Projection::GRAD_DTYPE].toScalarType();
  Tensors results(3);
  at::Tensor unit;
  {  // The logits are freed before the gradients are narrowed.
    const Logits logits(args);
    const Projection& p = logits.p;
    const at::Tensor total = p.loss.total_weight(at::kFloat);
    at::Tensor factors = p.loss.row_factors(args[Projection::DLOSS].toTensor(), total);
    unit = gradient_unit(p, factors);
    if (unit.defined()) factors = factors / unit;
    const at::TensorOptions f32 = total.options();
    const at::TensorOptions direct = unit.defined() ? f32 : f32.dtype(dtype);
    if (wanted[0]) results[0] = spec::new_tensor(p.input.sym_sizes(), direct);
    if (wanted[1]) {
      const bool is_short =
          logits.tokens() <= (p.input.is_cpu() ? 1 : MOST_DIRECT_SLICES) * logits.step;
      results[1] = spec::new_tensor(p.weight.sym_sizes(), is_short ? direct : f32);
    }
    if (wanted[2]) results[2] = total.new_zeros(p.bias.sizes());
    const at::Tensor losses = spec::new_tensor({logits.tokens()}, f32);
    const at::Tensor labels = p.loss.safe_labels().unsqueeze(1);

    for (int64_t first = 0; first < logits.tokens(); first += logits.step) {
      const auto slice = [&](const at::Tensor& all) { return logits.slice(all, first); };
      const at::Tensor x = logits.compute(first);
      // On a GPU, this is also what stops at a label that is out of range.
      const at::Tensor picked = x.slice(1, 0, logits.classes).gather(1, slice(labels));
      spec::launch_named("linear_cross_entropy_backward:rows", variant,
                         {{as_rows(x), as_vector(p.loss.weights), spec::as_f32_vector(picked),
                           as_vector(slice(factors)), as_vector(slice(p.loss.target))},
                          {as_rows(x), as_vector(slice(losses))},
                          p.loss.scalars()});
      if (wanted[0]) gemm(slice(results[0]), x, p.weight, false);
      if (wanted[1]) gemm(results[1], x.t(), slice(p.input), first > 0);
      if (wanted[2]) results[2] += x.sum(0, false, at::kFloat);
    }
    results.push_back(p.reduce(losses, total));
  }
  for (int i = 0; i < 3; ++i) {
    if (!wanted[i]) continue;
    if (i > 0) results[i] = results[i].slice(0, 0, given.weight.size(0));
    if (unit.defined()) results[i] *= unit;
    results[i] = spec::converted(results[i], dtype);
  }
  return results;
}

[[maybe_unused]] const bool IS_REGISTERED = add_variant("optimized");

}  // namespace

bool add_variant(const char* name) {
  const std::string variant = name;
  return spec::register_rival("linear_cross_entropy", variant, "at::mm+rows",
                              [variant](spec::Args args) { return forward(variant, args); }) &&
         spec::register_rival("linear_cross_entropy_backward", variant, "at::mm+rows_in_place",
                              [variant](spec::Args args) { return backward(variant, args); });
}

}  // namespace flbench::linear_cross_entropy

// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/convolution/formulas.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>

#include "ops_spec/common/activations.h"
#include "ops_spec/common/cu_seqlens.h"

namespace flbench::spec {
namespace {

/// The steepest that SiLU is, and that its slope is.
constexpr double SLOPE = 1.1;
constexpr double CURVATURE = 0.5;

}  // namespace

CausalConvolution::CausalConvolution(Args args) {
  const Args own = args.slice(args.size() - COUNT);
  x = own[X].toTensor();
  weight = own[WEIGHT].toTensor();
  bias = tensor_or_none(own[BIAS]);
  state = tensor_or_none(own[STATE]);
  offsets = tensor_or_none(own[OFFSETS]);
  keeps_state = own[KEEPS_STATE].toBool();
  const std::string_view name = own[ACTIVATION].isNone() ? "none" : own[ACTIVATION].toStringView();
  has_silu = name == "silu" || name == "swish";
  if (args.size() > COUNT) dy = args[0].toTensor();
  if (args.size() > COUNT && keeps_state) dfinal = args[1].toTensor();
  TORCH_CHECK_VALUE(has_silu || name == "none", "causal_conv1d: the activation is '", name,
                    "'; give silu or None");
  TORCH_CHECK_VALUE(x.dim() == 3 && weight.dim() == 2 && weight.sym_size(0) == x.sym_size(2) &&
                        weight.sym_size(1) > 0,
                    "causal_conv1d: x and the weight are ", x.sym_sizes(), " and ",
                    weight.sym_sizes(), "; give [batch, tokens, channels] and [channels, width]");
  TORCH_CHECK_VALUE(!bias.defined() || bias.sym_sizes() == x.sym_sizes().slice(2),
                    "causal_conv1d: the bias is ", bias.sym_sizes(), "; give [channels]");
  check_cu_seqlens("causal_conv1d", offsets, x);
  TORCH_CHECK_VALUE(!state.defined() || (state.dim() == 3 && state.sym_size(0) == sequences() &&
                                         state.sym_sizes().slice(1) == weight.sym_sizes()),
                    "causal_conv1d: the state is ", state.sym_sizes(), "; give [", sequences(),
                    ", ", weight.sym_size(0), ", ", weight.sym_size(1), "]");
}

c10::SymInt CausalConvolution::sequences() const {
  return offsets.defined() ? offsets.sym_size(0) - 1 : x.sym_size(0);
}

std::vector<int64_t> CausalConvolution::read_lengths() const {
  std::vector<int64_t> ends = read_cu_seqlens(offsets, x.size(1));
  ends.push_back(x.size(1));
  std::vector<int64_t> lengths;
  for (size_t i = 1; i < ends.size(); ++i) lengths.push_back(ends[i] - ends[i - 1]);
  return lengths;
}

CausalConvolution CausalConvolution::mapped(
    const std::function<at::Tensor(const at::Tensor&)>& change) const {
  CausalConvolution c = *this;
  for (at::Tensor* tensor : {&c.x, &c.weight, &c.bias, &c.state, &c.dy, &c.dfinal}) {
    if (tensor->defined()) *tensor = change(*tensor);
  }
  return c;
}

CausalConvolution CausalConvolution::as(at::ScalarType dtype) const {
  return mapped([dtype](const at::Tensor& tensor) { return tensor.to(dtype); });
}

std::vector<CausalConvolution> CausalConvolution::unpacked() const {
  const std::vector<int64_t> lengths = read_lengths();
  std::vector<CausalConvolution> all;
  for (int64_t n = 0, first = 0; n + 1 < std::ssize(lengths); first += lengths[n++]) {
    CausalConvolution& c = all.emplace_back(*this);
    c.offsets.reset();
    c.x = x.narrow(1, first, lengths[n]);
    if (dy.defined()) c.dy = dy.narrow(1, first, lengths[n]);
    if (state.defined()) c.state = state.narrow(0, n, 1);
    if (dfinal.defined()) c.dfinal = dfinal.narrow(0, n, 1);
  }
  return all;
}

at::Tensor CausalConvolution::repacked(const std::vector<at::Tensor>& rows) const {
  const at::Tensor all = at::cat(rows, 1);
  return at::constant_pad_nd(all, {0, 0, 0, x.size(1) - all.size(1)});
}

/// [batch, channels, width + tokens].
at::Tensor CausalConvolution::with_history() const {
  return state.defined() ? at::cat({state, x.mT()}, 2)
                         : at::constant_pad_nd(x.mT(), {weight.size(1), 0});
}

Tensors CausalConvolution::linear_results() const {
  if (offsets.defined()) {
    std::vector<at::Tensor> rows, states;
    for (const CausalConvolution& c : unpacked()) {
      const Tensors own = c.linear_results();
      rows.push_back(own[0]);
      states.push_back(own[1]);
    }
    return {repacked(rows), at::cat(states)};
  }
  const at::Tensor all = with_history();
  // The oldest input of a state is out of reach, and only makes one more result.
  const at::Tensor y = all.numel() == 0
                           ? all.narrow(2, 0, x.size(1) + 1)
                           : at::conv1d(all, weight.unsqueeze(1), bias, at::IntArrayRef{1},
                                        at::IntArrayRef{0}, at::IntArrayRef{1}, x.size(2));
  return {y.narrow(2, 1, x.size(1)).mT(),
          keeps_state ? all.narrow(2, x.size(1), weight.size(1)).clone(at::MemoryFormat::Contiguous)
                      : x.new_empty({0})};
}

Tensors CausalConvolution::results() const {
  const Tensors linear = linear_results();
  return {(has_silu ? at::silu(linear[0]) : linear[0]).contiguous(), linear[1]};
}

Tensors CausalConvolution::linear_gradients() const {
  if (offsets.defined()) {
    std::array<std::vector<at::Tensor>, 4> parts;
    for (const CausalConvolution& c : unpacked()) {
      const Tensors own = c.linear_gradients();
      for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(own[i]);
    }
    return {repacked(parts[0]), at::stack(parts[1]).sum(0), at::stack(parts[2]).sum(0),
            at::cat(parts[3])};
  }
  const int64_t tokens = x.size(1);
  const int64_t width = weight.size(1);
  const at::Tensor all = with_history();
  at::Tensor dall =
      dfinal.defined() ? at::constant_pad_nd(dfinal, {tokens, 0}) : all.new_zeros(all.sizes());
  std::vector<at::Tensor> taps;
  for (int64_t tap = 0; tap < width; ++tap) {
    dall =
        dall + at::constant_pad_nd(dy.mT() * weight.narrow(1, tap, 1), {tap + 1, width - 1 - tap});
    taps.push_back((dy.mT() * all.narrow(2, tap + 1, tokens)).sum(2).sum(0));
  }
  return {dall.narrow(2, width, tokens).mT(), at::stack(taps, 1), dy.sum(1).sum(0),
          dall.narrow(2, 0, width)};
}

Tensors CausalConvolution::gradients() const {
  CausalConvolution wide = as(at::promote_types(x.scalar_type(), at::kFloat));
  if (has_silu) wide.dy = wide.dy * silu_slope(wide.linear_results()[0]);
  Tensors all = wide.linear_gradients();
  for (at::Tensor& one : all) one = one.to(x.scalar_type()).contiguous();
  if (!bias.defined()) all[2].reset();
  if (!state.defined()) all[3].reset();
  return all;
}

/// PyTorch stores the convolution before the activation, and may do so before the bias too.
std::vector<Reference> CausalConvolution::exact_results() const {
  const CausalConvolution exact = as(at::kDouble);
  const Tensors linear = exact.linear_results();
  const at::Tensor size = exact.mapped(&at::Tensor::abs).linear_results()[0];
  Reference y{linear[0], size * summing_error(weight.size(1)),
              storing_error(size, x.scalar_type()) * SLOPE};
  if (has_silu) {
    y.value = at::silu(linear[0]);
    y.slack = y.slack * SLOPE + y.value.abs() * sigmoid_error(linear[0]);
  }
  return {y, {linear[1], linear[1].new_zeros(linear[1].sizes())}};
}

/// The errors of the convolution's gradient are independent, so they add as squares.
std::vector<Reference> CausalConvolution::exact_gradients() const {
  CausalConvolution exact = as(at::kDouble);
  at::Tensor error = exact.dy.new_zeros({});
  at::Tensor stored = error;
  if (has_silu) {
    const at::Tensor inner = exact.linear_results()[0];
    const at::Tensor moved = exact.mapped(&at::Tensor::abs).linear_results()[0] * CURVATURE;
    error = exact.dy.abs() * (moved * summing_error(weight.size(1)) + silu_slope_error(inner));
    stored = exact.dy.abs() * storing_error(moved, x.scalar_type());
    exact.dy = exact.dy * silu_slope(inner);
  }
  const auto spread = [&](const at::Tensor& of_dy, double unit) {
    CausalConvolution squares = exact.mapped(&at::Tensor::square);
    squares.dy = of_dy.square();
    if (dfinal.defined()) squares.dfinal = squares.dfinal * (unit * unit);
    return squares.linear_gradients();
  };
  const double summing = summing_error(x.size(0) * x.size(1));
  const double unit = epsilon(x.scalar_type());
  const Tensors values = exact.linear_gradients();
  const Tensors of_rows = spread(error + exact.dy.abs() * summing_error(0), summing_error(0));
  const Tensors of_sums = spread(error + exact.dy.abs() * summing, 0);
  const Tensors of_stock = spread(stored + storing_error(exact.dy, x.scalar_type()), unit);
  std::vector<Reference> all(values.size());
  for (size_t i = 0; i < all.size(); ++i) {
    if ((i == 2 && !bias.defined()) || (i == 3 && !state.defined())) continue;
    const at::Tensor size = values[i].abs();
    all[i] = {values[i],
              i == 1 || i == 2 ? of_sums[i].sqrt() * 4 + size * summing : of_rows[i].sqrt() * 4,
              of_stock[i].sqrt() * 4 + size * (2 * unit)};
  }
  return all;
}

}  // namespace flbench::spec

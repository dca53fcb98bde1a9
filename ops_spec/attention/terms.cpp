// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/attention/terms.h"

#include <cfloat>

#include "backends/device/flagos.h"
#include "ops_spec/common/decomposition.h"
#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_attention {
namespace {

using attention::MAX_LENGTH;
using attention::UNLIMITED;

int64_t known(const c10::SymInt& size) {
  return size.guard_int(__FILE__, __LINE__);
}

/// With the tensor's end after them.
std::vector<int64_t> read_offsets(const at::Tensor& offsets, int64_t rows, int64_t longest) {
  const std::vector<int64_t> values = read_indices(offsets);
  std::vector<int64_t> all;
  for (size_t i = 0; i < values.size(); ++i) {
    const int64_t length = values[i] - (i == 0 ? 0 : all.back());
    TORCH_CHECK(length >= 0 && length <= (i == 0 ? 0 : longest) && values[i] <= rows,
                "varlen_attention: offset ", values[i],
                " is out of order or range; give a list that rises from 0 to at most ", rows,
                ", in steps of at most ", std::min(longest, rows));
    all.push_back(values[i]);
  }
  all.push_back(rows);
  return all;
}

/// Of one batch and head.
double seen_pairs(const Terms& t) {
  const int64_t count = t.q_offsets.defined() ? std::max<int64_t>(1, t.q_offsets.numel() - 1) : 1;
  const attention::Sequence s = Terms{.q = t.q.narrow(2, 0, t.q.size(2) / count),
                                      .k = t.k.narrow(2, 0, t.k.size(2) / count),
                                      .v = t.v,
                                      .left = t.left,
                                      .right = t.right,
                                      .is_bottom_right = t.is_bottom_right}
                                    .sequence();
  int64_t pairs = 0;
  for (int query = 0; query < s.queries; ++query) pairs += s.key_end(query) - s.first_key(query);
  return static_cast<double>(pairs * count);
}

}  // namespace

void Terms::set_band(bool is_causal, const c10::IValue& align, const c10::IValue& window_size) {
  const std::string_view corner = align.toStringView();
  TORCH_CHECK(corner == "top_left" || corner == "bottom_right", "attention: align is '", corner,
              "'; give 'top_left' or 'bottom_right'");
  const at::DimVector sides = window_size.toDimVector();
  TORCH_CHECK(sides.size() == 2 && sides[0] >= -1 && sides[1] >= -1, "attention: window_size is ",
              c10::IntArrayRef(sides),
              "; give how many keys a query sees before and after its own, or -1 for all");
  const auto side = [](int64_t keys) { return keys < 0 || keys >= MAX_LENGTH ? UNLIMITED : keys; };
  left = side(sides[0]);
  right = is_causal ? 0 : side(sides[1]);
  is_bottom_right = corner == "bottom_right";
}

void Terms::set_dropout(double chance, const c10::IValue& given_seed) {
  TORCH_CHECK(chance >= 0 && chance <= 1, "attention: dropout_p is ", chance, "; give 0 to 1");
  dropout = chance;
  if (chance > 0) seed = tensor_or_none(given_seed);
  TORCH_CHECK(!seed.defined() || (seed.scalar_type() == at::kLong && seed.sym_numel() == 1),
              "attention: the seed is ", seed.scalar_type(), " ", seed.sym_sizes(),
              "; give one int64");
}

void Terms::set_logits(const c10::IValue& given_softcap, const c10::IValue& given_sinks) {
  softcap = given_softcap.toOptional<double>().value_or(0);
  TORCH_CHECK(given_softcap.isNone() || (softcap >= FLT_MIN && softcap <= FLT_MAX),
              "attention: softcap is ", softcap, "; give a positive and finite number, or None");
  sinks = tensor_or_none(given_sinks);
  TORCH_CHECK(
      !sinks.defined() || (q.dim() > 2 && sinks.dim() == 1 && sinks.sym_size(0) == q.sym_size(-3) &&
                           (sinks.dtype() == q.dtype() || sinks.scalar_type() == at::kFloat) &&
                           sinks.device() == q.device()),
      "attention: sinks is ", sinks.scalar_type(), " ", sinks.sym_sizes(), " on ", sinks.device(),
      "; give one logit for each query head, as float32 or ", q.scalar_type(), " on ", q.device());
}

double Terms::softmax_scale() const {
  return scale ? *scale
               : 1 / std::sqrt(std::max<double>(1, static_cast<double>(known(q.sym_size(-1)))));
}

bool Terms::has_plain_band() const {
  return !is_banded() || (is_causal() && (!is_bottom_right || q.sym_size(-2) == k.sym_size(-2)));
}

attention::Sequence Terms::sequence() const {
  const int64_t queries = known(q.sym_size(-2));
  const int64_t keys = known(k.sym_size(-2));
  const int64_t shift = is_bottom_right ? keys - queries : 0;
  return {0,
          0,
          0,
          static_cast<int>(queries),
          static_cast<int>(keys),
          static_cast<int>(shift - left),
          static_cast<int>(shift + right)};
}

Terms Terms::part(Range batches, Range key_heads, Range queries, Range keys) const {
  const int64_t group = q.size(1) / k.size(1);
  const Range heads{key_heads.first * group, key_heads.count * group};
  const auto cut = [&](const at::Tensor& tensor, Range own_heads, Range rows) {
    if (!tensor.defined()) return tensor;
    return tensor.narrow(0, batches.first, batches.count)
        .narrow(1, own_heads.first, own_heads.count)
        .narrow(2, rows.first, rows.count);
  };
  Terms piece = *this;
  for (at::Tensor* tensor : {&piece.q, &piece.dout, &piece.out, &piece.lse})
    *tensor = cut(*tensor, heads, queries);
  for (at::Tensor* tensor : {&piece.k, &piece.v}) *tensor = cut(*tensor, key_heads, keys);
  if (sinks.defined()) piece.sinks = sinks.narrow(0, heads.first, heads.count);
  if (mask.defined()) {
    piece.mask = cut(mask.expand({q.size(0), q.size(1), q.size(2), k.size(2)}), heads, queries)
                     .narrow(3, keys.first, keys.count);
  }
  const attention::Sequence s = sequence();
  piece.left = -(s.low + queries.first - keys.first);
  piece.right = s.high + queries.first - keys.first;
  piece.is_bottom_right = false;
  piece.origin = {origin.batch + batches.first, origin.head + heads.first,
                  origin.q_row + queries.first, origin.k_row + keys.first,
                  origin.key + keys.first,      origin.heads > 0 ? origin.heads : q.size(1)};
  return piece;
}

void Terms::check_offsets() const {
  read_offsets(q_offsets, q.size(2), longest);
  read_offsets(k_offsets, k.size(2), longest);
}

std::vector<Terms> Terms::sequences() const {
  if (!q_offsets.defined()) return {*this};
  const std::vector<int64_t> queries = read_offsets(q_offsets, q.size(2), longest);
  const std::vector<int64_t> keys = read_offsets(k_offsets, k.size(2), longest);
  std::vector<Terms> all;
  for (size_t i = 0; i + 1 < queries.size(); ++i) {
    Terms& one =
        all.emplace_back(part({0, 1}, {0, k.size(1)}, {queries[i], queries[i + 1] - queries[i]},
                              {keys[i], keys[i + 1] - keys[i]}));
    const bool is_tail = i + 2 == queries.size();
    one.q_offsets = one.k_offsets = at::Tensor();
    one.origin.key = 0;
    one.left = is_tail ? -UNLIMITED : left;
    one.right = is_tail ? -UNLIMITED : right;
    one.is_bottom_right = is_bottom_right;
  }
  return all;
}

const char* unless_pytorch_has_arguments(const Terms& t) {
  if (t.changes_logits()) return "PyTorch's attention has no softcap or sinks";
  return t.dropout > 0 ? "PyTorch's dropout takes no seed" : nullptr;
}

const char* unless_in_range(const Terms& t) {
  if (const char* reason = unless_one_float_type(t.q, {t.k, t.v, t.dout, t.out})) return reason;
  if (t.q.sym_size(3) > attention::MAX_WIDTH || t.v.sym_size(3) > attention::MAX_WIDTH ||
      t.q.sym_size(3) == 0 || t.v.sym_size(3) == 0) {
    return "a head has no channels, or over 256";
  }
  const auto is_vast = [](const at::Tensor& tensor) {
    return tensor.sym_size(0) * tensor.sym_size(1) >= MAX_LENGTH ||
           tensor.sym_size(2) >= MAX_LENGTH;
  };
  return is_vast(t.q) || is_vast(t.k) ? "it has 2^28 heads or rows, or more" : nullptr;
}

void check_saved(std::string_view op, const Terms& t) {
  const c10::SymDimVector sizes = {t.q.sym_size(0), t.q.sym_size(1), t.q.sym_size(2),
                                   t.v.sym_size(3)};
  TORCH_CHECK(
      t.dout.sym_sizes() == c10::SymIntArrayRef(sizes) && t.out.sym_sizes() == t.dout.sym_sizes() &&
          t.lse.sym_sizes() == t.q.sym_sizes().slice(0, 3) && t.lse.scalar_type() == at::kFloat,
      op, ": the gradient, output or lse does not fit the operands; give the forward's own");
}

Derivative derivative_with_saved(const Primitive& backward, size_t arguments,
                                 std::vector<size_t> gradient_of) {
  Derivative derivative{&backward, {{Source::Gradient}}, std::move(gradient_of)};
  for (size_t i = 0; i < arguments; ++i) derivative.arguments.push_back({Source::Argument, i});
  for (const size_t i : {0, 1}) derivative.arguments.push_back({Source::Result, i});
  return derivative;
}

at::Tensor new_rows(const at::Tensor& model, const c10::SymInt& width) {
  c10::SymDimVector sizes(model.sym_sizes());
  sizes.back() = width;
  if (model.dim() < 4 || model.sym_stride(1) >= model.sym_stride(2))
    return model.new_empty_symint(sizes);
  return model.new_empty_strided_symint(sizes,
                                        {sizes[2] * sizes[1] * width, width, sizes[1] * width, 1});
}

at::Tensor new_dsinks(const Terms& t) {
  if (!t.sinks.defined()) return {};
  const c10::SymInt heads = t.q.sym_size(1);
  const c10::SymInt queries = t.q.sym_size(2);
  return t.q.new_empty_strided_symint({t.q.sym_size(0), queries, heads},
                                      {heads * queries, 1, queries}, at::kFloat);
}

void add_logits(const Terms& t, Operands& operands) {
  operands.inputs.push_back(as_vector(t.sinks));
  operands.scalars.push_back(as_scalar(t.softcap));
}

Operands operands_of(const Terms& t, const Tensors& outputs) {
  TORCH_CHECK(t.dropout == 0 || t.seed.defined(), "attention: dropout needs a seed");
  const at::Tensor mask = t.mask.defined()
                              ? t.mask.expand({t.q.size(0), t.q.size(1), t.q.size(2), t.k.size(2)})
                              : t.mask;
  Operands operands{.inputs = {as_is(t.q), as_is(t.k), as_is(t.v), as_is(mask), as_vector(t.seed),
                               as_vector(t.q_offsets), as_vector(t.k_offsets)},
                    .outputs = {},
                    .scalars = {as_scalar(t.softmax_scale()), as_scalar(t.left), as_scalar(t.right),
                                as_scalar(int64_t{t.is_bottom_right}), as_scalar(t.dropout),
                                as_scalar(int64_t{t.is_deterministic}),
                                as_scalar(std::min(t.longest, t.q.size(2))),
                                as_scalar(std::min(t.longest, t.k.size(2)))}};
  if (t.dout.defined()) {
    // The gradient of a sum or a mean repeats, which the fastest kernels cannot read.
    const bool repeats = std::ranges::count(t.dout.strides(), 0) > 0;
    operands.inputs.append(
        {as_is(repeats ? t.dout.contiguous() : t.dout), as_is(t.out), as_vector(t.lse)});
  }
  for (const at::Tensor& output : outputs) operands.outputs.push_back(as_is(output));
  if (t.changes_logits()) {
    add_logits(t, operands);
  } else if (t.dout.defined()) {
    operands.outputs.pop_back();
  }
  return operands;
}

bool finish_without_pairs(const Terms& t, Tensors& outputs) {
  if (t.q.numel() > 0 && t.k.numel() > 0) return false;
  for (at::Tensor& output : outputs) {
    if (output.defined()) output.zero_();
  }
  if (t.dout.defined()) return true;
  t.sinks.defined() ? outputs[1].copy_(t.sinks.unsqueeze(1)) : outputs[1].fill_(-INFINITY);
  return true;
}

Work work_of(const Terms& t) {
  const bool is_backward = t.dout.defined();
  const auto width = static_cast<double>(t.q.size(3));
  const auto value_width = static_cast<double>(t.v.size(3));
  const auto planes = static_cast<double>(t.q.size(0) * t.q.size(1));
  const double pairs = seen_pairs(t);
  const attention::Sequence s = t.sequence();
  const int64_t keys_read =
      t.q_offsets.defined() ? s.keys : std::max(0, s.key_end(s.queries - 1) - s.first_key(0));
  const double rows = planes * static_cast<double>(t.q.size(2)) +
                      static_cast<double>(t.k.size(0) * t.k.size(1) * keys_read);
  const double mask_bytes =
      t.mask.defined() ? std::min(static_cast<double>(t.mask.nbytes()),
                                  planes * pairs * static_cast<double>(t.mask.element_size()))
                       : 0;
  return {(is_backward ? 2 : 1) * rows * (width + value_width) *
                  static_cast<double>(t.q.element_size()) +
              mask_bytes,
          2 * planes * pairs * (is_backward ? 3 * width + 2 * value_width : width + value_width),
          t.q.scalar_type()};
}

bool is_on_gpu(const at::Tensor& tensor) {
  return tensor.is_cuda() || (tensor.is_privateuseone() && device::backing_type() != c10::kCPU);
}

}  // namespace flbench::spec::of_attention

// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/attention/reference.h"

#include <ATen/TensorOperators.h>

#include "ops_spec/attention/composition.h"

namespace flbench::spec::of_attention {
namespace {

/// Calls `body(part)` for parts that hold every pair of a query and a key that it sees.
template <class Body>
void each_part(const Terms& whole, Body body) {
  if (whole.q.numel() == 0 || whole.k.numel() == 0) return;
  const int64_t most = int64_t{1} << (whole.q.is_cpu() ? 19 : 24);
  const int64_t group = whole.q.size(1) / whole.k.size(1);
  for (const Terms& t : whole.sequences()) {
    const attention::Sequence s = t.sequence();
    if (s.queries == 0 || s.keys == 0) continue;
    const int64_t rows = std::clamp<int64_t>(most / group / s.keys, 1, s.queries);
    const int64_t planes = std::max<int64_t>(1, most / group / s.keys / rows);
    const int64_t heads = std::min(planes, t.k.size(1));
    const int64_t batches = planes / heads;
    const auto range = [](int64_t first, int64_t count, int64_t end) {
      return Range{first, std::min(count, end - first)};
    };
    for (int64_t row = 0; row < s.queries; row += rows) {
      const Range queries = range(row, rows, s.queries);
      const int first = s.first_key(static_cast<int>(row));
      const Range keys{first, s.key_end(static_cast<int>(row + queries.count - 1)) - first};
      for (int64_t batch = 0; batch < t.q.size(0) && keys.count > 0; batch += batches) {
        for (int64_t head = 0; head < t.k.size(1); head += heads)
          body(t.part(range(batch, batches, t.q.size(0)), range(head, heads, t.k.size(1)), queries,
                      keys));
      }
    }
  }
}

constexpr auto QUERIES = attention::Side::Queries;
constexpr auto KEYS = attention::Side::Keys;

/// A part's rows, of a tensor that has the whole's.
at::Tensor share_of(const at::Tensor& all, const Terms& part, attention::Side side) {
  const at::Tensor& own = side == KEYS ? part.k : part.q;
  return all.narrow(0, part.origin.batch, own.size(0))
      .narrow(1, part.origin.head / (part.q.size(1) / own.size(1)), own.size(1))
      .narrow(2, side == KEYS ? part.origin.k_row : part.origin.q_row, own.size(2));
}

/// A result and its tolerance, as they are put together from parts.
class Total {
 public:
  Total(const at::Tensor& model, c10::IntArrayRef sizes)
      : value_(model.new_zeros(sizes, at::kDouble)), squares_(value_.clone()) {}

  /// `squares` is the square of the part's tolerance.
  void add(const Terms& part, attention::Side side, const at::Tensor& value,
           const at::Tensor& squares, int64_t column = 0) {
    share_of(value_, part, side).narrow(3, column, value.size(3)).add_(value);
    share_of(squares_, part, side).narrow(3, column, value.size(3)).add_(squares);
  }

  /// `shared` is a relative error that all the terms of a sum may have in common.
  Reference finish(double shared) const {
    return {value_, squares_.sqrt() + value_.abs() * shared};
  }

 private:
  at::Tensor value_, squares_;
};

at::Tensor lengths(const at::Tensor& rows) {
  return rows.square().sum(-1, true).sqrt();
}

/// A part's forward pass, with what a kernel may lose in it.
struct Exact : Composition {
  Exact(const Terms& part, int64_t terms)
      : Composition(part, at::kDouble), kept(weights()), out(kept.matmul(v)) {
    const at::ScalarType dtype = part.q.scalar_type();
    const at::Tensor largest_score =
        std::abs(scale) * lengths(q) * lengths(k).nan_to_num(0, 0).amax(-2, true);
    // A bias rounds the scores to its own last place. One that swamps them in fp64 too, as the
    // type's minimum does, leaves equal weights, and nothing to round.
    const at::Tensor size = lse.unsqueeze(-1).abs().nan_to_num(0, 0);
    exponent_error = summing_error(q.size(3)) * (largest_score + 1) +
                     4 * F32_EPSILON * size.masked_fill(size * 0x1p-55 > largest_score, 0) +
                     summing_error(terms);
    // For 16-bit operands, a kernel may take tanh from an exponential, which is exact to the last
    // place of 1 and not of the result.
    if (dtype != at::kFloat)
      exponent_error +=
          4 * F32_EPSILON * std::min<double>(part.softcap, attention::MAX_FAST_SOFTCAP);
    relative = 2 * (exponent_error + epsilon(dtype));
    if (dtype == at::kHalf) underflow = (softmax > 0).to(at::kDouble) * 0x1p-23;
    weight_squares = squared(relative * kept);
    out_squares = weight_squares.matmul(v.square()) + (exponent_error * out).square();
  }

  /// Of the error in values that are rounded for the tensor cores. It works in place.
  at::Tensor squared(const at::Tensor& error) const {
    // A weight below f32's normal range may be flushed, and a slope is some hundred times that.
    return (underflow.defined() ? error.add_(underflow) : error.add_(0x1p-116)).square_();
  }

  at::Tensor kept, out;
  at::Tensor exponent_error, relative;  ///< For each query.
  at::Tensor underflow;                 ///< f16 has few digits for small weights.
  at::Tensor weight_squares, out_squares;
};

/// PyTorch's kernel then has a rough exponential, and rounds its gradients after every block.
bool is_narrow_on_cpu(const Terms& t) {
  return t.q.is_cpu() && t.q.element_size() == 2;
}

/// As it is for a query that sees nothing.
at::Tensor blind_lse(const Terms& t) {
  const at::Tensor lse = t.q.new_full(t.q.sizes().slice(0, 3), -INFINITY, at::kDouble);
  return t.sinks.defined() ? lse.copy_(t.sinks.unsqueeze(1)) : lse;
}

}  // namespace

Tensors exact_results(const Terms& t) {
  const at::Tensor out =
      t.q.new_zeros({t.q.size(0), t.q.size(1), t.q.size(2), t.v.size(3)}, at::kDouble);
  const at::Tensor lse = blind_lse(t);
  each_part(t, [&](const Terms& part) {
    const Composition exact(part, at::kDouble);
    share_of(out, part, QUERIES).copy_(exact.result());
    share_of(lse, part, QUERIES).copy_(exact.lse);
  });
  return {out, lse};
}

std::vector<Reference> forward_reference(const Terms& t) {
  Total out(t.q, {t.q.size(0), t.q.size(1), t.q.size(2), t.v.size(3)});
  Reference lse{blind_lse(t), (blind_lse(t).abs_().nan_to_num_(0, 0) * 2 * F32_EPSILON)};
  each_part(t, [&](const Terms& part) {
    const Exact exact(part, part.k.size(2));
    out.add(part, QUERIES, exact.out, exact.out_squares);
    share_of(lse.value, part, QUERIES).copy_(exact.lse);
    share_of(lse.slack, part, QUERIES).copy_(exact.exponent_error.squeeze(-1));
  });
  if (is_narrow_on_cpu(t)) lse.stock_tolerance = blind_lse(t).fill_(0x1p-12);
  return {out.finish(epsilon(t.q.scalar_type()) / 2), lse};
}

std::vector<Reference> backward_reference(const Terms& t, bool wants_mask) {
  Total dq(t.q, t.q.sizes());
  Total dk(t.q, t.k.sizes());
  Total dv(t.q, t.v.sizes());
  Total dmask(t.q, {wants_mask ? t.q.size(0) : 0, t.q.size(1), t.q.size(2), t.k.size(2)});
  Total dsinks(t.q, {t.sinks.defined() ? t.q.size(0) : 0, t.q.size(1), t.q.size(2), 1});
  const double unit = epsilon(t.q.scalar_type());
  const int64_t queries_to_a_key = t.q.size(2) * t.q.size(1) / std::max<int64_t>(1, t.k.size(1));
  each_part(t, [&](const Terms& part) {
    const Exact exact(part, std::max(part.k.size(2), queries_to_a_key));
    const at::Tensor dout = part.dout.to(at::kDouble);
    const at::Tensor slopes = exact.slopes(dout);
    // Kernels take the sum of dout * out from the rounded out. Its error is common to a query's
    // keys.
    const at::Tensor row_error =
        (dout.square() *
         (exact.out_squares + 4 * storing_error(exact.out, t.q.scalar_type()).square()))
            .sum(-1, true)
            .sqrt() +
        summing_error(t.v.size(3)) * attention::Dropout(t.dropout).gain * lengths(dout) *
            lengths(exact.v).amax(-2, true);
    const at::Tensor error =
        (1.5 * exact.relative * slopes.abs()).addcmul_(exact.softmax, row_error);
    // A kernel may form a slope from the weight as it was rounded, and so scale up its underflow.
    if (exact.underflow.defined())
      error.addcmul_(exact.underflow, (slopes / exact.softmax).abs_().nan_to_num_(0, 0));
    // An error in a score is one in the softcap's derivative too.
    const at::Tensor squares =
        exact.squared(part.softcap > 0 ? exact.before_cap(error).addcmul_(
                                             slopes.abs(), exact.exponent_error, 2 / part.softcap)
                                       : error.clone());
    const at::Tensor dscores = exact.before_cap(slopes);
    const double scale_squared = exact.scale * exact.scale;
    dq.add(part, QUERIES, dscores.matmul(exact.k) * exact.scale,
           (squares.matmul(exact.k.square()) +
            (row_error * exact.before_cap(exact.softmax).matmul(exact.k)).square()) *
               scale_squared);
    dk.add(part, KEYS, exact.by_key_head(dscores.mT().matmul(exact.q)) * exact.scale,
           exact.by_key_head(squares.mT().matmul(exact.q.square())) * scale_squared);
    dv.add(part, KEYS, exact.by_key_head(exact.kept.mT().matmul(dout)),
           exact.by_key_head(exact.weight_squares.mT().matmul(dout.square())));
    if (wants_mask) dmask.add(part, QUERIES, slopes, exact.squared(error), part.origin.k_row);
    if (!t.sinks.defined()) return;
    const at::Tensor share = exact.sink_slopes(dout);
    dsinks.add(part, QUERIES, share,
               (2 * exact.exponent_error * share.abs() + exact.sink_weights * row_error + 0x1p-116)
                   .square());
  });
  std::vector<Reference> all = {dq.finish(unit / 2), dk.finish(unit / 2), dv.finish(unit / 2)};
  for (size_t i = 0; i < all.size() && is_narrow_on_cpu(t); ++i) {
    constexpr double IN_BLOCK = 256;
    const auto terms = static_cast<double>(i == 0 ? t.k.size(2) : queries_to_a_key);
    all[i].stock_tolerance = all[i].slack * std::sqrt(terms / IN_BLOCK);
  }
  // cuDNN scales the slopes before it rounds them, so in f16 more of them underflow.
  if (!t.q.is_cpu() && t.q.scalar_type() == at::kHalf && t.q.numel() > 0 && t.k.numel() > 0) {
    const auto lost = [](const at::Tensor& rows, int64_t terms, const Reference& gradient) {
      return (rows.abs().max().to(at::kDouble) * 0x1p-24 * std::sqrt(terms))
          .expand_as(gradient.value);
    };
    all[0].stock_tolerance = lost(t.k, t.k.size(2), all[0]);
    all[1].stock_tolerance = lost(t.q, queries_to_a_key, all[1]);
  }
  all.push_back(wants_mask ? dmask.finish(0) : Reference{});
  const Reference shares = dsinks.finish(0);
  all.push_back(t.sinks.defined()
                    ? Reference{shares.value.squeeze(-1).mT(), shares.slack.squeeze(-1).mT()}
                    : Reference{});
  return all;
}

}  // namespace flbench::spec::of_attention

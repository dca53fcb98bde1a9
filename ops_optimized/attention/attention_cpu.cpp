// SPDX-License-Identifier: Apache-2.0
// Attention on a CPU, in fp32. The bound is the rate of multiply-adds. The baseline writes every
// score to memory, and loads two values for each product. Here a tile of queries meets one block of
// keys at a time, in the first cache, with a running softmax and its sums in registers. Blocks that
// a causal mask or a window hides are skipped.
#include <cfloat>

#include "ops_optimized/attention/cpu/blocks.h"

namespace flbench::attention {
namespace {

constexpr Slots TILES{Side::Queries, LANES};

float lane_of(const Floats& values, int lane) {
  return reinterpret_cast<const float*>(&values)[lane];
}

double products(const Attention& p) {
  return static_cast<double>(p.batches) * p.q.heads * p.q.rows * p.most_keys * p.q.width;
}

/// A task is a tile of queries.
class Forward {
 public:
  explicit Forward(const Attention& p) : p_(p) {}

  [[gnu::flatten]] void operator()(int64_t task) {
    const int count = TILES.count(p_);
    const auto plane = static_cast<int>(task / count);
    // Under a causal mask, the longest come first.
    const Tile tile =
        TILES.tile(p_, plane / p_.q.heads, count - 1 - static_cast<int>(task % count));
    if (tile.first >= tile.sequence.queries) return;
    Block block(p_, tile.sequence, plane % p_.q.heads, tile.first);
    block.read_across(p_.q, q_);
    sums_.clear();
    Floats peak = -FLT_MAX;  // finite, so that hidden scores give 0 and not NaN
    Floats total = 0;
    while (block.advance()) {
      block.make_scores(block.read_keys(p_.k, spare_), q_, scores_);
      const Floats before = peak;
      for (int j = 0; j < block.keys; ++j) peak = Math::max(peak, scores_[j]);
      Floats own_total = 0;
      for (int j = 0; j < block.keys; ++j) {
        scores_[j] = Math::exp(scores_[j] - peak);
        own_total = own_total + scores_[j];
      }
      for (int j = 0; p_.seed != nullptr && j < block.keys; ++j)
        scores_[j] = scores_[j] * block.dropout(j);
      const Floats factor = Math::exp(before - peak);
      total = Math::fma(total, factor, own_total);
      for (int c = 0; c < p_.v.width; ++c) sums_[c] = sums_[c] * factor;
      multiply(block.read_keys(p_.v, spare_).transposed(), {&scores_[0]}, p_.v.width, block.keys,
               {&sums_[0]}, true);
    }
    for (int lane = 0; lane < block.queries; ++lane) {
      const float own = lane_of(total, lane);
      write_row(p_.out.data, p_.dtype, block.offset_in(p_.out, lane), p_.v.width,
                sums_.data() + lane, LANES, own == 0 ? 0 : 1 / own);
      p_.lse[p_.place(block.s, block.head, block.query + lane)] =
          lane_of(peak, lane) + std::log(own);
    }
  }

 private:
  const Attention& p_;
  Buffer q_{int64_t{p_.q.width} * LANES}, sums_{int64_t{p_.v.width} * LANES};
  Buffer scores_{int64_t{BLOCK_KEYS} * LANES};
  Buffer spare_{int64_t{BLOCK_KEYS} * std::max(p_.k.width, p_.v.width)};
};

/// q or dout, and the gradient that it gives the keys or the values.
struct Operand {
  explicit Operand(const Rows& rows) : rows(rows) {}

  void read(const Block& block) {
    block.read_across(rows, across);
    for (int lane = 0; lane < block.queries; ++lane)
      read_row(rows, block.p.dtype, block.offset_in(rows, lane),
               along.data() + int64_t{lane} * pitch * LANES);
  }

  /// `factors` has a Floats for each of the block's keys.
  void add_to_keys(const Block& block, Buffer& factors) {
    for (int part = 0; part < pitch; ++part) {
      multiply({factors.data(), LANES, 1}, {&along[part], pitch}, block.keys, block.queries,
               {&gradient[int64_t{block.key} * pitch + part], pitch}, true);
    }
  }

  void write_keys(const Attention& p, const Sequence& s, int key_head, const Rows& target,
                  float factor) {
    for (int key = 0; key < s.keys; ++key) {
      write_row(target.data, p.dtype, target.offset(s.batch, key_head, s.k_row + key), target.width,
                gradient.data() + int64_t{key} * pitch * LANES, 1, factor);
    }
  }

  const Rows& rows;
  const int pitch = tiles_in(rows.width, LANES);  ///< Floats in a row.
  Buffer across{int64_t{rows.width} * LANES}, along{int64_t{LANES} * pitch * LANES};
  Buffer gradient{0};
};

/// A task is one key head of one sequence, so no two threads add to the same sum.
class Backward {
 public:
  explicit Backward(const Attention& p) : p_(p) {}

  void operator()(int64_t task) {
    const Sequence s = p_.sequence(static_cast<int>(task / p_.k.heads));
    const auto key_head = static_cast<int>(task % p_.k.heads);
    for (Operand* operand : {&q_, &dout_})
      operand->gradient = Buffer(int64_t{s.keys} * operand->pitch * LANES);
    for (int head = key_head * p_.group; head < (key_head + 1) * p_.group; ++head) {
      for (int query = 0; query < s.queries; query += LANES) add_tile({p_, s, head, query});
    }
    q_.write_keys(p_, s, key_head, p_.dk, p_.scale);
    dout_.write_keys(p_, s, key_head, p_.dv, 1);
  }

 private:
  /// A weight is exp(score - peak) * factor. It is 0 for a query that is absent or sees nothing.
  struct Normalizer {
    Floats peak, factor;
  };

  Normalizer normalizer_of(const Block& block) {
    const float* saved = p_.lse + p_.place(block.s, block.head, block.query);
    if (std::any_of(saved, saved + block.queries, is_coarse)) return recomputed(block);
    const Floats lse = cpu::load_some(saved, block.queries, 1, INFINITY);
    return {Math::where_negative(lse + FLT_MAX, INFINITY, lse), 1};
  }

  /// By the forward's online softmax.
  Normalizer recomputed(Block block) {
    Floats peak = -FLT_MAX;
    Floats total = 0;
    while (block.advance()) {
      block.make_scores(block.read_keys(p_.k, spare_), q_.across, weights_);
      const Floats before = peak;
      for (int j = 0; j < block.keys; ++j) peak = Math::max(peak, weights_[j]);
      Floats own_total = 0;
      for (int j = 0; j < block.keys; ++j) own_total = own_total + Math::exp(weights_[j] - peak);
      total = Math::fma(total, Math::exp(before - peak), own_total);
    }
    return {peak, Math::zero_where_greater(FLT_MIN, total, Math::reciprocal(total))};
  }

  [[gnu::flatten]] void add_tile(Block block) {
    q_.read(block);
    dout_.read(block);
    block.read_across(p_.out, out_);
    Floats delta = 0;
    for (int c = 0; c < p_.v.width; ++c) delta = Math::fma(out_[c], dout_.across[c], delta);
    const Normalizer normalizer = normalizer_of(block);
    dq_.clear();
    while (block.advance()) {
      multiply(block.read_keys(p_.v, spare_), {&dout_.across[0]}, block.keys, p_.v.width,
               {&slopes_[0]}, false);
      const Scalars k = block.read_keys(p_.k, spare_);
      block.make_scores(k, q_.across, weights_);
      for (int j = 0; j < block.keys; ++j) {
        const Floats weight = Math::exp(weights_[j] - normalizer.peak) * normalizer.factor;
        weights_[j] = p_.seed != nullptr ? weight * block.dropout(j) : weight;
        slopes_[j] = weights_[j] * slopes_[j] - weight * delta;
      }
      for (int lane = 0; p_.dmask.data != nullptr && lane < block.queries; ++lane) {
        write_row(p_.dmask.data, p_.mask_dtype, block.offset_in(p_.dmask, lane) + block.key,
                  block.keys, slopes_.data() + lane, LANES, 1);
      }
      multiply(k.transposed(), {&slopes_[0]}, p_.q.width, block.keys, {&dq_[0]}, true);
      q_.add_to_keys(block, slopes_);
      dout_.add_to_keys(block, weights_);
    }
    for (int lane = 0; lane < block.queries; ++lane)
      write_row(p_.dq.data, p_.dtype, block.offset_in(p_.dq, lane), p_.q.width, dq_.data() + lane,
                LANES, p_.scale);
  }

  const Attention& p_;
  Operand q_{p_.q}, dout_{p_.dout};
  Buffer out_{int64_t{p_.v.width} * LANES}, dq_{int64_t{p_.q.width} * LANES};
  Buffer weights_{int64_t{BLOCK_KEYS} * LANES}, slopes_{int64_t{BLOCK_KEYS} * LANES};
  Buffer spare_{int64_t{BLOCK_KEYS} * std::max(p_.k.width, p_.v.width)};
};

KernelResult forward(const KernelCall& call) {
  const Attention p(call);
  share_tasks(int64_t{p.batches} * p.q.heads * TILES.count(p), products(p),
              [&] { return Forward(p); });
  return ran("flash_" FLBENCH_ISA);
}

KernelResult backward(const KernelCall& call) {
  const Attention p(call);
  share_tasks(int64_t{p.sequences} * p.k.heads, products(p), [&] { return Backward(p); });
  return ran("flash_" FLBENCH_ISA);
}

FLBENCH_CPU_KERNEL("scaled_dot_product_attention", forward);
FLBENCH_CPU_KERNEL("scaled_dot_product_attention_backward", backward);
FLBENCH_CPU_KERNEL("varlen_attention", forward);
FLBENCH_CPU_KERNEL("varlen_attention_backward", backward);

}  // namespace
}  // namespace flbench::attention

// SPDX-License-Identifier: Apache-2.0
// FlashAttention on a CPU, in fp32. The bound is FMA throughput. The baseline writes every score to
// memory, and loads two values for each FMA. Here a tile of queries meets one block of keys at a
// time in L1, with an online softmax and register-blocked GEMMs. The backward recomputes the
// probabilities from lse. Blocks that a causal mask or a sliding window hides are skipped.
#include <cfloat>

#include "ops_optimized/attention/cpu/blocks.h"

namespace flbench::attention {
namespace {

constexpr TileSlots TILES{Side::Queries, LANES};

float lane_of(const Floats& values, int lane) {
  return reinterpret_cast<const float*>(&values)[lane];
}

double fmas(const Attention& p) {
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
    block.read_transposed(p_.q, q_);
    acc_.clear();
    auto [row_max, row_sum] = max_and_sum_of(block.sink());
    while (block.advance()) {
      block.make_scores(block.read_keys(p_.k, scratch_), q_, scores_);
      const Floats old_max = row_max;
      for (int j = 0; j < block.keys; ++j) row_max = Math::max(row_max, scores_[j]);
      Floats block_sum = 0;
      for (int j = 0; j < block.keys; ++j) {
        scores_[j] = Math::exp(scores_[j] - row_max);
        block_sum = block_sum + scores_[j];
      }
      for (int j = 0; p_.seed != nullptr && j < block.keys; ++j)
        scores_[j] = scores_[j] * block.dropout(j);
      const Floats factor = Math::exp(old_max - row_max);
      row_sum = Math::fma(row_sum, factor, block_sum);
      for (int c = 0; c < p_.v.width; ++c) acc_[c] = acc_[c] * factor;
      gemm(block.read_keys(p_.v, scratch_).transposed(), {&scores_[0]}, p_.v.width, block.keys,
           {&acc_[0]}, true);
    }
    for (int lane = 0; lane < block.queries; ++lane) {
      const float own = lane_of(row_sum, lane);
      write_row(p_.out.data, p_.dtype, block.offset_in(p_.out, lane), p_.v.width,
                acc_.data() + lane, LANES, own == 0 ? 0 : 1 / own);
      p_.lse[p_.place(block.s, block.head, block.query + lane)] =
          lane_of(row_max, lane) + std::log(own);
    }
  }

 private:
  const Attention& p_;
  Buffer q_{int64_t{p_.q.width} * LANES}, acc_{int64_t{p_.v.width} * LANES};
  Buffer scores_{int64_t{BLOCK_KEYS} * LANES};
  Buffer scratch_{int64_t{BLOCK_KEYS} * std::max(p_.k.width, p_.v.width)};
};

/// q or dout, and the gradient that it gives the keys or the values.
struct Operand {
  explicit Operand(const Rows& rows) : rows(rows) {}

  void read(const Block& block) {
    block.read_transposed(rows, transposed);
    for (int lane = 0; lane < block.queries; ++lane)
      read_row(rows, block.p.dtype, block.offset_in(rows, lane),
               row_major.data() + int64_t{lane} * pitch * LANES);
  }

  /// `coefficients` is P or dS, with a Floats for each of the block's keys.
  void add_to_keys(const Block& block, Buffer& coefficients) {
    for (int part = 0; part < pitch; ++part) {
      gemm({coefficients.data(), LANES, 1}, {&row_major[part], pitch}, block.keys, block.queries,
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
  Buffer transposed{int64_t{rows.width} * LANES}, row_major{int64_t{LANES} * pitch * LANES};
  Buffer gradient{0};
};

/// A task is one KV head of one sequence, so no two threads add to the same accumulator.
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
  /// A probability is exp(score - row_max) * factor. It is 0 for an absent or fully masked query.
  struct Normalizer {
    Floats row_max, factor;
  };

  Normalizer normalizer_of(const Block& block) {
    const float* saved = p_.lse + p_.place(block.s, block.head, block.query);
    if (std::any_of(saved, saved + block.queries, is_coarse)) return recomputed(block);
    const Floats lse = cpu::load_some(saved, block.queries, 1, INFINITY);
    return {Math::where_negative(lse + FLT_MAX, INFINITY, lse), 1};
  }

  /// Repeats the forward's online softmax.
  Normalizer recomputed(Block block) {
    auto [row_max, row_sum] = max_and_sum_of(block.sink());
    while (block.advance()) {
      block.make_scores(block.read_keys(p_.k, scratch_), q_.transposed, probs_);
      const Floats old_max = row_max;
      for (int j = 0; j < block.keys; ++j) row_max = Math::max(row_max, probs_[j]);
      Floats block_sum = 0;
      for (int j = 0; j < block.keys; ++j) block_sum = block_sum + Math::exp(probs_[j] - row_max);
      row_sum = Math::fma(row_sum, Math::exp(old_max - row_max), block_sum);
    }
    return {row_max, Math::zero_where_greater(FLT_MIN, row_sum, Math::reciprocal(row_sum))};
  }

  [[gnu::flatten]] void add_tile(Block block) {
    q_.read(block);
    dout_.read(block);
    block.read_transposed(p_.out, out_);
    Floats delta = 0;
    for (int c = 0; c < p_.v.width; ++c) delta = Math::fma(out_[c], dout_.transposed[c], delta);
    const Normalizer normalizer = normalizer_of(block);
    if (p_.dsinks != nullptr) {
      const Floats shares =
          Math::exp(Floats(block.sink()) - normalizer.row_max) * normalizer.factor * delta;
      for (int lane = 0; lane < block.queries; ++lane)
        p_.dsinks[p_.place(block.s, block.head, block.query + lane)] = -lane_of(shares, lane);
    }
    dq_.clear();
    while (block.advance()) {
      gemm(block.read_keys(p_.v, scratch_), {&dout_.transposed[0]}, block.keys, p_.v.width,
           {&dscores_[0]}, false);
      const Scalars k = block.read_keys(p_.k, scratch_);
      block.make_scores(k, q_.transposed, probs_, &cap_slopes_);
      for (int j = 0; j < block.keys; ++j) {
        const Floats prob = Math::exp(probs_[j] - normalizer.row_max) * normalizer.factor;
        probs_[j] = p_.seed != nullptr ? prob * block.dropout(j) : prob;
        dscores_[j] = probs_[j] * dscores_[j] - prob * delta;
      }
      for (int lane = 0; p_.dmask.data != nullptr && lane < block.queries; ++lane) {
        write_row(p_.dmask.data, p_.mask_dtype, block.offset_in(p_.dmask, lane) + block.key,
                  block.keys, dscores_.data() + lane, LANES, 1);
      }
      for (int j = 0; p_.logits.softcap > 0 && j < block.keys; ++j)
        dscores_[j] = dscores_[j] * cap_slopes_[j];
      gemm(k.transposed(), {&dscores_[0]}, p_.q.width, block.keys, {&dq_[0]}, true);
      q_.add_to_keys(block, dscores_);
      dout_.add_to_keys(block, probs_);
    }
    for (int lane = 0; lane < block.queries; ++lane)
      write_row(p_.dq.data, p_.dtype, block.offset_in(p_.dq, lane), p_.q.width, dq_.data() + lane,
                LANES, p_.scale);
  }

  const Attention& p_;
  Operand q_{p_.q}, dout_{p_.dout};
  Buffer out_{int64_t{p_.v.width} * LANES}, dq_{int64_t{p_.q.width} * LANES};
  Buffer probs_{int64_t{BLOCK_KEYS} * LANES}, dscores_{int64_t{BLOCK_KEYS} * LANES};
  Buffer cap_slopes_{int64_t{BLOCK_KEYS} * LANES};
  Buffer scratch_{int64_t{BLOCK_KEYS} * std::max(p_.k.width, p_.v.width)};
};

KernelResult forward(const KernelCall& call) {
  const Attention p(call);
  parallel_tasks(int64_t{p.batches} * p.q.heads * TILES.count(p), fmas(p),
                 [&] { return Forward(p); });
  return ran("flash_" FLBENCH_ISA);
}

KernelResult backward(const KernelCall& call) {
  const Attention p(call);
  parallel_tasks(int64_t{p.sequences} * p.k.heads, fmas(p), [&] { return Backward(p); });
  return ran("flash_" FLBENCH_ISA);
}

FLBENCH_CPU_KERNEL("scaled_dot_product_attention", forward);
FLBENCH_CPU_KERNEL("scaled_dot_product_attention_backward", backward);
FLBENCH_CPU_KERNEL("varlen_attention", forward);
FLBENCH_CPU_KERNEL("varlen_attention_backward", backward);
FLBENCH_CPU_KERNEL("scaled_dot_product_attention:extended", forward);
FLBENCH_CPU_KERNEL("scaled_dot_product_attention_backward:extended", backward);
FLBENCH_CPU_KERNEL("varlen_attention:extended", forward);
FLBENCH_CPU_KERNEL("varlen_attention_backward:extended", backward);

}  // namespace
}  // namespace flbench::attention

// SPDX-License-Identifier: Apache-2.0
// A tile of queries against a block of keys. Each query has a lane, so a key's scores are one
// Floats, and the softmax needs no sum across lanes.
#pragma once

#include <cfloat>

#include "ops_optimized/attention/cpu/rows.h"
#include "ops_optimized/attention/tile_slots.h"

namespace flbench::attention {
inline namespace CPU_CAPABILITY {

constexpr int BLOCK_KEYS = 64;

/// Where an online softmax starts: with its sink alone, which is -inf if there is none. The maximum
/// is finite, so that masked scores give 0 and not NaN.
inline std::pair<Floats, Floats> max_and_sum_of(float sink) {
  const float row_max = std::max(-FLT_MAX, sink);
  return {row_max, std::exp(sink - row_max)};
}

struct Block {
  Block(const Attention& p, const Sequence& s, int head, int query)
      : p(p),
        s(s),
        head(head),
        query(query),
        queries(std::min(LANES, s.queries - query)),
        key(s.first_key(query)) {}

  /// Moves on to the next keys that the tile sees, if there are any.
  bool advance() {
    key += keys;
    keys = std::min(BLOCK_KEYS, s.key_end(query + queries - 1) - key);
    return keys > 0;
  }

  int64_t offset_in(const Rows& rows, int lane) const {
    return rows.offset(s.batch, head, s.q_row + query + lane);
  }

  /// Reads the tile's rows as a Floats for each channel. Spare lanes hold zeros.
  void read_transposed(const Rows& rows, Buffer& target) const {
    if (queries < LANES) target.clear();
    for (int lane = 0; lane < queries; ++lane)
      read_row(rows, p.dtype, offset_in(rows, lane), target.data() + lane, LANES);
  }

  /// The block's rows of k or v: in place if they are dense fp32, and otherwise copied to
  /// `scratch`.
  Scalars read_keys(const Rows& rows, Buffer& scratch) const {
    const int64_t first = rows.offset(s.batch, head / p.group, s.k_row + key);
    if (p.dtype == DType::F32 && rows.channel_stride == 1 && rows.row_stride == rows.width)
      return {static_cast<const float*>(rows.data) + first, rows.width, 1};
    for (int64_t j = 0; j < keys; ++j)
      read_row(rows, p.dtype, first + j * rows.row_stride, scratch.data() + j * rows.width);
    return {scratch.data(), rows.width, 1};
  }

  float sink() const { return p.logits.sink<c10::Half, c10::BFloat16>(head); }

  /// Computes the scaled and capped scores, adds the mask, and sets those of unseen keys to -inf.
  /// With a softcap, `cap_slopes` gets its derivative.
  void make_scores(Scalars k, Buffer& q, Buffer& scores, Buffer* cap_slopes = nullptr) const {
    gemm(k, {&q[0]}, keys, p.q.width, {&scores[0]}, false);
    for (int j = 0; j < keys; ++j) scores[j] = scores[j] * p.scale;
    for (int i = 0; p.logits.softcap > 0 && i < keys * LANES; i += cpu::Vec::size()) {
      const cpu::Vec squashed = (cpu::Vec::loadu(scores.data() + i) / p.logits.softcap).tanh();
      (squashed * p.logits.softcap).store(scores.data() + i);
      if (cap_slopes != nullptr) (cpu::Vec(1) - squashed * squashed).store(cap_slopes->data() + i);
    }
    for (int lane = 0; p.mask.data != nullptr && lane < queries; ++lane) {
      for (int j = 0; j < keys; ++j)
        scores.data()[j * LANES + lane] +=
            p.bias<c10::Half, c10::BFloat16>(s.batch, head, query + lane, key + j);
    }
    if (s.sees_all(query, LANES, key, keys)) return;
    for (int j = 0; j < keys; ++j) {
      float* lanes = scores.data() + int64_t{j} * LANES;
      std::fill(lanes, lanes + clamped(s.first_query(key + j) - query, 0, LANES), -INFINITY);
      std::fill(lanes + clamped(s.query_end(key + j) - query, 0, LANES), lanes + LANES, -INFINITY);
    }
  }

  Floats dropout(int j) const {
    float factors[LANES];
    for (int lane = 0; lane < LANES; ++lane)
      factors[lane] = p.dropout.factor(*p.seed, p.plane(s, head), s.q_row + query + lane, key + j);
    return cpu::load(factors);
  }

  const Attention& p;
  const Sequence s;
  const int head, query, queries;
  int key, keys = 0;
};

}  // namespace CPU_CAPABILITY
}  // namespace flbench::attention

// SPDX-License-Identifier: Apache-2.0
// The chunkwise-parallel form that every optimized kernel of linear attention shares. Within a
// chunk the work is small GEMMs, and only the chunk state S passes from one chunk to the next.
//
// One form serves every rule, by giving each of a step's vectors a role. Two roles read the state,
// and two write it:
//
//              query      probe      solved writer   direct writer
//   Delta      scale q    -k         beta k
//   LowRank    scale q    a, early   b               k
//   Bonus      q, early              k
//
// An early reader comes before its own step's decay. The direct writer writes the values V. The
// solved one writes U (`v_new`, as in flash-linear-attention), which depends on what the probes
// read, and so on the chunk's earlier rows of U. P(x, y) is the causal intra-chunk matrix of a
// reader's dot products with a writer, decay included. The inverse below is the UT transform of the
// WY representation:
//
//   U = (I - P(probe, solved))^-1 (probe S + P(probe, direct) V), or + V with no direct writer
//   out = query S + P(query, solved) U + P(query, direct) V
//   S = decay S + solved' U + direct' V
//
// Decays are only ever multiplied, never divided, so nothing overflows however strong they are.
#pragma once

#include "ops_optimized/common/polynomial.h"
#include "ops_spec/linear_attention/kernel_operands.h"

namespace flbench::linear_attention {

constexpr int CHUNK = 16;

enum Role { QUERIES, PROBES, SOLVED, DIRECT, ROLES };

/// Names an intra-chunk matrix P by its reader and its writer.
enum Pairing { PROBES_SOLVED, QUERIES_SOLVED, PROBES_DIRECT, QUERIES_DIRECT, PAIRINGS };

template <Rule WHICH>
struct Roles {
  static constexpr Rule RULE = WHICH;
  static constexpr bool HAS_PROBE = RULE != Rule::Bonus;
  static constexpr bool HAS_DIRECT = RULE == Rule::LowRank;
  static constexpr bool QUERIES_EARLY = RULE == Rule::Bonus;
  static constexpr bool PROBES_EARLY = RULE == Rule::LowRank;
};

/// Calls `body(Roles<rule>{})`.
template <class Body>
auto dispatch_rule(Rule rule, Body body) {
  if (rule == Rule::Delta) return body(Roles<Rule::Delta>{});
  return rule == Rule::LowRank ? body(Roles<Rule::LowRank>{}) : body(Roles<Rule::Bonus>{});
}

#ifdef __CUDACC__
#define FLBENCH_UNROLLED _Pragma("unroll")
#else
#define FLBENCH_UNROLLED
#endif

/// The backward of one chunk in one channel, or in a vector of them. No sum in it cancels, so the
/// gradient of a strong decay is right in proportion to its own small size.
template <class Rules, class V>
struct ChannelGradients {
  /// `gradients` start as the inter-chunk terms: each reader's through the chunk's first state, and
  /// each writer's through the gradient of its last. `state_dot` is the dot product of those two.
  /// `pairs(pairing, i, j)` is the gradient of an element of P.
  template <class Pairs>
  FLBENCH_INLINE void compute(const V& state_dot, Pairs pairs) {
    V through = state_dot;
    FLBENCH_UNROLLED
    for (int t = 0; t < CHUNK; ++t) through = through * decays[t];
    FLBENCH_UNROLLED
    for (int t = 0; t < CHUNK; ++t) dlog_decay[t] = through;
    to_last_state<SOLVED>();
    if constexpr (Rules::HAS_DIRECT) to_last_state<DIRECT>();
    of_reader<QUERIES, Rules::QUERIES_EARLY>(pairs);
    if constexpr (Rules::HAS_PROBE) of_reader<PROBES, Rules::PROBES_EARLY>(pairs);
  }

  V vectors[ROLES][CHUNK], gradients[ROLES][CHUNK];
  V decays[CHUNK], dlog_decay[CHUNK];

 private:
  template <Role WRITER>
  FLBENCH_INLINE void to_last_state() {
    V decay(1);
    FLBENCH_UNROLLED
    for (int j = CHUNK - 1; j >= 0; --j) {
      gradients[WRITER][j] = gradients[WRITER][j] * decay;
      decay = decay * decays[j];
    }
    V earlier(0);
    FLBENCH_UNROLLED
    for (int t = 1; t < CHUNK; ++t) {
      earlier = earlier + vectors[WRITER][t - 1] * gradients[WRITER][t - 1];
      dlog_decay[t] = dlog_decay[t] + earlier;
    }
  }

  template <Role READER, bool IS_EARLY, class Pairs>
  FLBENCH_INLINE void of_reader(Pairs pairs) {
    V decay(1);
    FLBENCH_UNROLLED
    for (int i = 0; i < CHUNK; ++i) {
      const V after = decay * decays[i];
      gradients[READER][i] = gradients[READER][i] * (IS_EARLY ? decay : after);
      decay = after;
    }
    V later(0);
    FLBENCH_UNROLLED
    for (int i = CHUNK - 1; i >= IS_EARLY; --i) {
      later = later + vectors[READER][i] * gradients[READER][i];
      dlog_decay[i - IS_EARLY] = dlog_decay[i - IS_EARLY] + later;
    }
    intra_chunk<READER, SOLVED, IS_EARLY>(pairs);
    if constexpr (Rules::HAS_DIRECT) intra_chunk<READER, DIRECT, IS_EARLY>(pairs);
  }

  template <Role READER, Role WRITER, bool IS_EARLY, class Pairs>
  FLBENCH_INLINE void intra_chunk(Pairs pairs) {
    constexpr auto PAIRING = Pairing((READER == QUERIES ? 1 : 0) + (WRITER == DIRECT ? 2 : 0));
    constexpr bool SEES_OWN = READER == QUERIES && !IS_EARLY;
    V since[CHUNK];
    FLBENCH_UNROLLED
    for (int i = 0; i < CHUNK; ++i) {
      const V reader = vectors[READER][i];
      V sum(0);
      since[i] = V(1);
      FLBENCH_UNROLLED
      for (int j = 0; j < CHUNK; ++j) {
        if (j >= i + SEES_OWN) continue;
        const V before = since[j];
        if (j < i) since[j] = before * decays[i];
        const V weight = V(pairs(PAIRING, i, j)) * (IS_EARLY ? before : since[j]);
        sum = sum + weight * vectors[WRITER][j];
        gradients[WRITER][j] = gradients[WRITER][j] + weight * reader;
        if (j + IS_EARLY < i) dlog_decay[j + 1] = dlog_decay[j + 1] + reader * sum;
      }
      gradients[READER][i] = gradients[READER][i] + sum;
    }
  }
};

}  // namespace flbench::linear_attention

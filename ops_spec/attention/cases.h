// SPDX-License-Identifier: Apache-2.0
// The cases that dense and packed attention share.
#pragma once

#include "ops_spec/common/operator.h"

namespace flbench::spec::of_attention {

/// `head`, `value_head`, `group`, `window`, `values`, `softcap` and `sinks`.
std::vector<Option> head_options();
/// Those, and `causal`, `dropout_pct` and `deterministic`.
std::vector<Option> attention_options();

/// What head_options() say of so many query heads. Throws std::invalid_argument if they do not fit.
struct Heads {
  Heads(const Problem& problem, int64_t heads);

  /// None, or in one trial about twice the default.
  c10::IValue scale(const InputMaker& make) const {
    return make.scalar_or_none(2.1 / std::sqrt(static_cast<double>(width)));
  }

  c10::IValue softcap() const {
    return cap > 0 ? c10::IValue(static_cast<double>(cap)) : c10::IValue();
  }
  /// None, or logits that take a fair share of a softmax over so many keys.
  c10::IValue sinks(InputMaker& make, int64_t keys) const;

  int64_t of_queries, of_keys;
  int64_t width, value_width;
  int64_t window;  ///< The most keys that a causal query sees, or 0 for all.
  /// At 1, a long row is nearly a plain mean, in which no single key matters.
  double score_deviation;
  int64_t cap;
  bool has_sinks;
};

/// A problem whose shape is read as [batch..., heads, queries, keys]. A single size is both
/// lengths.
struct Case {
  Case(const Problem& problem, InputMaker& make);

  int64_t batches = 1;
  Heads heads;
  int64_t queries, keys;
  bool is_causal;
  std::string align;
  std::vector<int64_t> window_size;
  double dropout;
  c10::IValue seed;
  bool is_deterministic;
};

/// The dtype and the options of a call's heads. Nothing if a case cannot have them. The heads of
/// the keys are their dimension `head_dim`.
std::optional<Params> heads_case(const RecordedCall& call, const TensorShape* q,
                                 const TensorShape* k, const TensorShape* v, int64_t head_dim);
/// The same with attention_options(), for tensors of this rank. `align` is that argument's default.
std::optional<Params> attention_case(const RecordedCall& call, int64_t rank,
                                     const std::string& align);

/// Lengths on both sides of each tile's, and each feature.
std::vector<Params> attention_edge_cases();
/// Each class of head, and more tiles than a card holds at once.
std::vector<Params> gpu_attention_edge_cases();

}  // namespace flbench::spec::of_attention

// SPDX-License-Identifier: Apache-2.0
// The cases that dense and packed attention share.
#pragma once

#include "ops_spec/common/operator.h"

namespace flbench::spec::of_attention {

/// `head`, `value_head`, `group` and `window`.
std::vector<Option> head_options();
/// Those, and `causal`, `dropout_pct` and `deterministic`.
std::vector<Option> attention_options();

/// What head_options() say of so many query heads. Throws std::invalid_argument if they do not fit.
struct Heads {
  Heads(const Problem& problem, int64_t heads);

  int64_t of_queries, of_keys;
  int64_t width, value_width;
  int64_t window;  ///< The most keys that a causal query sees, or 0 for all.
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

/// Lengths on both sides of each tile's, and each feature.
std::vector<Params> attention_edge_cases();
/// Each class of head, and more tiles than a card holds at once.
std::vector<Params> gpu_attention_edge_cases();

}  // namespace flbench::spec::of_attention

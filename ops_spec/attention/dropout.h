// SPDX-License-Identifier: Apache-2.0
// Which weights dropout keeps. That is a hash of the seed and the weight's position, so every
// kernel on every device agrees, in whatever order it visits them, and the backward stores no mask.
#pragma once

#include "flbench/kernel.h"

namespace flbench::attention {

/// `Word` is uint32_t, or any type whose arithmetic is modulo 2^32. The multipliers were found by
/// the Hash Function Prospector, and are in the public domain.
template <class Word>
FLBENCH_HOST_DEVICE Word mixed(Word x) {
  x = (x ^ (x >> 16U)) * 0x21f0aaadU;
  x = (x ^ (x >> 15U)) * 0x735a2d97U;
  return x ^ (x >> 15U);
}

/// A weight's draw is the product of these two odd numbers, modulo 2^32, and its high bits decide.
/// That is multiply-shift hashing, which costs a kernel one instruction for each weight. `row` is
/// the query's in its tensor.
template <class Word>
FLBENCH_HOST_DEVICE Word query_hash(const Word& seed_low, const Word& plane, const Word& row) {
  return mixed(mixed(mixed(seed_low ^ 0x9e3779b9U) + plane) ^ row) | 1U;
}

template <class Word>
FLBENCH_HOST_DEVICE Word key_hash(const Word& seed_high, const Word& key) {
  return mixed(mixed(seed_high ^ 0x7f4a7c15U) + key) | 1U;
}

struct Dropout {
  explicit Dropout(double chance)
      : least_kept(static_cast<uint32_t>(chance < 1 ? chance * 0x1p32 : 0)),
        gain(chance < 1 ? static_cast<float>(1 / (1 - chance)) : 0) {}

  /// What a weight is multiplied by: `gain` or 0.
  FLBENCH_HOST_DEVICE float factor(int64_t seed, int plane, int row, int key) const {
    const auto bits = static_cast<uint64_t>(seed);
    const uint32_t draw = query_hash<uint32_t>(static_cast<uint32_t>(bits), plane, row) *
                          key_hash<uint32_t>(static_cast<uint32_t>(bits >> 32U), key);
    return draw >= least_kept ? gain : 0;
  }

  uint32_t least_kept;
  float gain;
};

}  // namespace flbench::attention

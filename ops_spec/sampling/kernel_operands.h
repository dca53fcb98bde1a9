// SPDX-License-Identifier: Apache-2.0
// Sampling, as its kernels see it.
//
//   inputs    logits [rows, vocabulary], contiguous along a row; then seeds, temperatures, top_ks,
//             top_ps and min_ps. Each of those is [rows] with a stride of 0 or 1, or is absent. The
//             seeds and top_ks are int64, and the others f32
//   scalars   seed, temperature, top_k, top_p and min_p, for where the tensor is absent
//   output    int64 [rows]
//
// A token's weight is exp((logit - the largest) / temperature). Top-k keeps the k largest. Of
// those, top-p keeps the fewest largest whose weights reach p of their sum. Min-p then drops the
// weights under it. Tokens that tie with the last one kept may be kept too. The result is drawn
// from the rest in proportion to the weights, independently for each row.
//
// A temperature of 0 or less takes a largest logit. A top_k of 0 or less keeps all. A row that has
// a NaN, +inf or nothing but -inf has no distribution, and gets -1.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstring>

#include "flbench/kernel.h"

namespace flbench::sampling {

constexpr int64_t NO_TOKEN = -1;
/// Up to here a float holds a token's index, or a count of them.
constexpr int64_t MAX_VOCABULARY = 1 << 24;

/// The order of the tensors after the logits, and of the scalars.
enum Setting { SEED, TEMPERATURE, TOP_K, TOP_P, MIN_P, SETTINGS };

/// A counter-based generator, made of SplitMix64's finalizer.
class Random {
 public:
  FLBENCH_HOST_DEVICE Random(int64_t seed, int64_t stream)
      : key_(mixed(mixed(static_cast<uint64_t>(seed)) + static_cast<uint64_t>(stream))) {}

  /// Between 0 and 1, and finest near 0.
  FLBENCH_HOST_DEVICE double uniform(uint64_t counter) const {
    return (static_cast<double>(bits(counter) >> 12U) + 0.5) * 0x1p-52;
  }

  /// Of the exponential distribution. Among weights, the largest weight / exponential() is a draw.
  FLBENCH_HOST_DEVICE float exponential(uint64_t counter) const {
    return -log1pf(-(static_cast<float>(bits(counter) >> 24U) + 0.5F) * 0x1.fffffcp-41F);
  }

 private:
  FLBENCH_HOST_DEVICE uint64_t bits(uint64_t counter) const { return mixed(key_ ^ mixed(counter)); }

  FLBENCH_HOST_DEVICE static uint64_t mixed(uint64_t x) {
    x += 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30U) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27U) * 0x94d049bb133111ebU;
    return x ^ x >> 31U;
  }

  uint64_t key_;
};

/// Floats as integers in the same order, without their last `DROPPED` bits.
template <unsigned DROPPED = 0>
struct Ordered {
  FLBENCH_HOST_DEVICE static int32_t of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof(bits));
    const auto size = static_cast<int32_t>((bits & 0x7fffffffU) >> DROPPED);
    return bits >> 31U == 0 ? size : -size;
  }

  FLBENCH_HOST_DEVICE static float value(int32_t key) {
    const uint32_t bits =
        static_cast<uint32_t>(key < 0 ? -key : key) << DROPPED | (key < 0 ? 0x80000000U : 0);
    float value;
    memcpy(&value, &bits, sizeof(bits));
    return value;
  }

  /// Rounded up.
  FLBENCH_HOST_DEVICE static int32_t middle(int32_t low, int32_t high) {
    return static_cast<int32_t>(low + (int64_t{high} - low + 1) / 2);
  }
};

/// One row's settings.
struct Rule {
  FLBENCH_HOST_DEVICE bool is_greedy() const { return !(temperature > 0); }

  /// A weight is 2 to the power of this, times the logit less the largest.
  FLBENCH_HOST_DEVICE float log2_scale() const {
    return fminf(fmaxf(1.4426950408889634F / temperature, 1e-30F), 1e30F);
  }

  /// The least logit that min-p keeps.
  FLBENCH_HOST_DEVICE float least_logit(float largest) const {
    return min_p > 0 ? fmaxf(largest + fminf(log2f(min_p), 0) / log2_scale(), -FLT_MAX) : -FLT_MAX;
  }

  Random random;
  float temperature;
  int top_k;  ///< From 1 to the vocabulary.
  float top_p, min_p;
};

template <class T>
struct Sampling {
  explicit Sampling(const KernelCall& call)
      : logits(call.inputs[0].as<T>()),
        rows(call.inputs[0].sizes[0]),
        row_stride(call.inputs[0].strides[0]),
        vocabulary(static_cast<int>(call.inputs[0].sizes[1])),
        tokens(call.outputs[0].as<int64_t>()) {
    for (int i = 0; i < SETTINGS; ++i)
      settings[i] = {call.inputs[1 + i].data, call.inputs[1 + i].strides[0], call.scalars[i]};
  }

  FLBENCH_HOST_DEVICE const T* row(int64_t index) const { return logits + index * row_stride; }

  /// A row that has a seed of its own draws the same wherever it lies in the batch.
  FLBENCH_HOST_DEVICE Rule rule(int64_t row) const {
    const bool has_own_seed = settings[SEED].data != nullptr && settings[SEED].stride != 0;
    const int64_t top_k = settings[TOP_K].integer(row);
    return {{settings[SEED].integer(row), has_own_seed ? 0 : row},
            settings[TEMPERATURE].real(row),
            top_k > 0 && top_k < vocabulary ? static_cast<int>(top_k) : vocabulary,
            settings[TOP_P].real(row),
            settings[MIN_P].real(row)};
  }

  struct Values {
    FLBENCH_HOST_DEVICE int64_t integer(int64_t row) const {
      return data == nullptr ? scalar.integer : static_cast<const int64_t*>(data)[row * stride];
    }
    FLBENCH_HOST_DEVICE float real(int64_t row) const {
      return data == nullptr ? static_cast<float>(scalar.real)
                             : static_cast<const float*>(data)[row * stride];
    }

    const void* data;
    int64_t stride;
    Scalar scalar;
  };

  const T* logits;
  int64_t rows, row_stride;
  int vocabulary;
  int64_t* tokens;
  Values settings[SETTINGS];
};

}  // namespace flbench::sampling

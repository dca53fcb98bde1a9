// SPDX-License-Identifier: Apache-2.0
// Chooses a GEMM's plan: it lists the plans that suit the call, and predicts the time of each. The
// constants are a least-squares fit to times on an H200, from a cold cache; see docs/gemm.md.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "ops_optimized/common/gpu/tile/stream_k.h"
#include "ops_optimized/matmul/gpu/plan.h"

namespace flbench::matmul {

/// All that the choice depends on.
struct Gemm {
  int m, n;
  int steps;    ///< K, in k-tiles of 128 bytes.
  int batches;  ///< Or groups.
  int element_bytes;
  bool is_a_k_major, is_b_k_major;
  /// Whether the operand's rows in memory start within cache lines, so that a box's rows each read
  /// two.
  bool is_a_skewed, is_b_skewed;
  bool is_gated, is_grouped;
  bool is_fused;  ///< Whether the epilogue does more than add a bias.
  /// Whether the transposing epilogue takes the output and the addend.
  bool may_transpose;
};

struct Card {
  /// How many clusters of each size it holds, with an SM for each block.
  int clusters[MAX_SPLITS + 1];
  double memory_bytes_per_us;
};

/// Whether the kernels can run the GEMM by this plan.
inline bool suits(const Gemm& gemm, const Plan& plan) {
  const bool is_fp8 = gemm.element_bytes == 1;
  if (plan.is_swapped && (gemm.element_bytes != 2 || gemm.is_grouped || !gemm.may_transpose))
    return false;
  if (plan.schedule == Schedule::SplitK) {
    // In a gated tile, up's sums reach their owner by st.async, which needs a cluster.
    return (!gemm.is_fused || (gemm.is_a_k_major && gemm.is_b_k_major)) &&
           (!gemm.is_gated || (plan.width <= MAX_WIDTH / 2 && plan.splits > 1 && gemm.steps > 1));
  }
  if (plan.width < MIN_PERSISTENT_WIDTH || (plan.is_swapped && gemm.is_fused)) return false;
  if (plan.schedule == Schedule::StreamK &&
      (gemm.is_grouped || gemm.steps > gpu::tile::StreamK::MAX_STEPS))
    return false;
  const int step = is_fp8 ? FP8_WIDTH_STEP : !gemm.is_gated ? 16 : gemm.is_b_k_major ? 32 : 128;
  return plan.width % step == 0;
}

/// A plan's time, in microseconds.
class Prediction {
 public:
  Prediction(const Gemm& gemm, const Card& card, const Plan& plan)
      : gemm_(gemm), card_(card), plan_(plan) {
    const int columns = gemm.is_gated ? 2 * gemm.n : gemm.n;
    rows_ = plan.is_swapped ? columns : gemm.m;
    columns_ = plan.is_swapped ? gemm.m : columns;
    const double down = 1.0 * rows_ / (plan.rows * (plan.multicast == Multicast::Right ? 2 : 1));
    const double across =
        1.0 * columns_ / (plan.width * (plan.multicast == Multicast::Left ? 2 : 1));
    // On average, a group's last tile is half empty.
    const double tiles = std::ceil(across) * (gemm.is_grouped ? std::ceil(down + gemm.batches / 2.0)
                                                              : std::ceil(down) * gemm.batches);
    const int blocks = plan.multicast == Multicast::None ? plan.splits : 2;
    waves_ = tiles / card.clusters[blocks];
    busy_ = is_stream_k()
                ? 1
                : std::min(waves_, 1.0) * card.clusters[blocks] * blocks / card.clusters[1];
  }

  double us() const {
    const double main_loop = std::ceil(1.0 * gemm_.steps / plan_.splits) * step_us();
    // Split-K starts each wave afresh. A persistent kernel stores during its next main loop.
    const double later_wave = is_split_k() ? main_loop + 2.2 + 0.84 * store_units()
                                           : smooth_max(main_loop + 1.5, 2.3 * store_units());
    const double waves = effective_waves();
    const double compute = main_loop * std::min(waves, 1.0) + later_wave * std::max(waves - 1, 0.0);
    const double launch = is_split_k() ? 6.0 : plan_.multicast == Multicast::None ? 6.5 : 7.0;
    const double last_store = 0.84 * store_units() / std::min(plan_.splits, 2);
    return launch + smooth_max(compute, memory_us()) + reduction_us() + last_store;
  }

 private:
  bool is_split_k() const { return plan_.schedule == Schedule::SplitK; }
  bool is_stream_k() const { return plan_.schedule == Schedule::StreamK; }

  /// Two limits that are close slow each other.
  static double smooth_max(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

  /// SMs that idle in the last wave leave their power to the others, which wins a little back.
  double effective_waves() const {
    const double whole = std::ceil(waves_);
    return is_stream_k() ? waves_ : whole - 0.15 * (whole - std::max(waves_, 1.0));
  }

  bool has_partial_boxes() const { return plan_.width % 64 != 0 && columns_ > plan_.width; }

  /// One k-tile is bound by the tensor cores, by its loads, or by the loop's own instructions.
  double step_us() const {
    const double mma = plan_.rows * plan_.width / 51800.0 * (is_stream_k() ? 1.06 : 1);
    // L2 serves neighbours that read the same lines at once. Cutting K takes that sharing away.
    const double crowding = plan_.splits > 1 ? 3.45
                            : is_stream_k()  ? 2.75
                            : is_split_k()   ? 1.88
                                             : 2.2;
    const double load = lines_from_cache() * 0.000334 * (1 + busy_ * crowding);
    return std::pow(std::pow(mma, 8) + std::pow(load, 8) + std::pow(0.123, 8), 0.125);
  }

  double lines_from_cache() const {
    const bool is_swapped = plan_.is_swapped;
    const auto weight = [&](bool is_skewed, Multicast side) {
      return (is_skewed ? 1.35 : 1) * (plan_.multicast != side ? 1 : is_stream_k() ? 0.76 : 0.93);
    };
    const bool is_right_k_major = is_swapped ? gemm_.is_a_k_major : gemm_.is_b_k_major;
    const bool is_right_skewed = (is_swapped ? gemm_.is_a_skewed : gemm_.is_b_skewed) ||
                                 (!is_right_k_major && has_partial_boxes());
    const int right =
        is_right_k_major ? std::min(plan_.width, columns_) : (plan_.width + 63) / 64 * 64;
    return std::min(plan_.rows, rows_) *
               weight(is_swapped ? gemm_.is_b_skewed : gemm_.is_a_skewed, Multicast::Left) +
           right * weight(is_right_skewed, Multicast::Right);
  }

  /// In stores of the largest tile. A transposed one writes 32 bytes of a row at a time.
  double store_units() const {
    return (plan_.is_swapped      ? 2.5
            : has_partial_boxes() ? 1.33
                                  : 1) *
           plan_.rows * plan_.width / (MAX_ROWS * MAX_WIDTH);
  }

  double memory_us() const {
    const double copies = gemm_.is_grouped ? 1 : gemm_.batches;
    const double weight_lines = 1.0 * gemm_.batches * (plan_.is_swapped ? rows_ : columns_);
    // One wave's results are written after its loads have ended.
    const double results = waves_ > 1 ? 2 * copies * gemm_.m * gemm_.n : 0;
    return ((copies * gemm_.m + weight_lines) * gemm_.steps * 128 + results) /
           card_.memory_bytes_per_us;
  }

  double reduction_us() const {
    if (is_stream_k())
      return 1.3 + (3.8 + 3 * std::max(1 / waves_ - 1, 0.0)) * plan_.width / MAX_WIDTH;
    if (plan_.splits == 1) return 0;
    const double owners = std::ceil(plan_.rows / 16.0 / plan_.splits);
    // A later cluster starts only when all of an earlier one's blocks have ended.
    const double idle = 3.5 * (std::ceil(waves_) - 1);
    return 0.42 + 0.00245 * owners * (plan_.splits - 1) * plan_.width + idle;
  }

  const Gemm& gemm_;
  const Card& card_;
  Plan plan_;
  int rows_, columns_;  ///< Of the output, as the tiles lie.
  double waves_;
  double busy_;  ///< The share of the SMs that have work.
};

/// Calls `body(plan)` for the plans that are worth considering.
template <class Body>
void each_plan(const Gemm& gemm, const Card& card, Body body) {
  // With more of the weight in flight, the memory gets slower.
  constexpr int SPLIT_K_STAGES = 9;
  const auto offer = [&](const Plan& plan) {
    const int blocks = plan.multicast == Multicast::None ? plan.splits : 2;
    if (card.clusters[blocks] > 0 && suits(gemm, plan)) body(plan);
  };
  for (int width = MAX_WIDTH; width > 0; width -= 16) {
    for (const bool is_swapped : {false, true}) {
      for (const Multicast multicast : {Multicast::None, Multicast::Right, Multicast::Left}) {
        offer({Schedule::Persistent, MAX_ROWS, width, is_swapped, multicast});
        offer({Schedule::StreamK, MAX_ROWS, width, is_swapped, multicast});
      }
    }
    for (int splits = 1; splits <= std::min(MAX_SPLITS, gemm.steps); ++splits) {
      for (const int rows : {MAX_ROWS, MAX_ROWS / 2})
        offer({Schedule::SplitK, rows, width, true, Multicast::None, splits, SPLIT_K_STAGES});
    }
  }
}

inline Plan cheapest_plan(const Gemm& gemm, const Card& card) {
  Plan best;
  double least = INFINITY;
  each_plan(gemm, card, [&](const Plan& plan) {
    if (const double us = Prediction(gemm, card, plan).us(); us < least) {
      least = us;
      best = plan;
    }
  });
  return best;
}

}  // namespace flbench::matmul

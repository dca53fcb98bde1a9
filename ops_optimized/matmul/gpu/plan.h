// SPDX-License-Identifier: Apache-2.0
// How the wgmma kernels cut a GEMM into tiles.
#pragma once

namespace flbench::matmul {

/// Of a tile. Widths go in steps of 16, and of FP8_WIDTH_STEP for fp8.
constexpr int MAX_ROWS = 128;
constexpr int MAX_WIDTH = 256;
constexpr int FP8_WIDTH_STEP = 64;
/// The least width in the persistent kernel, which is shorter without the narrower main loops.
constexpr int MIN_PERSISTENT_WIDTH = 64;
constexpr int MAX_STAGES = 16;
constexpr int MAX_SPLITS = 8;

enum class Schedule {
  Persistent,  ///< Blocks stay resident, and take whole tiles.
  StreamK,     ///< The same, with the last waves cut along K.
  SplitK,      ///< A cluster takes one tile, and its blocks divide K. The operands are swapped.
};

/// The operand that a pair of persistent blocks shares, and so reads from L2 only once.
enum class Multicast { None, Left, Right };

struct Plan {
  Schedule schedule = Schedule::Persistent;
  int rows = MAX_ROWS;  ///< Split-K may have 64.
  int width = MAX_WIDTH;
  /// Whether the tile's rows are the output's columns. The width, which is the finer of the two
  /// sizes, then fits the number of tokens.
  bool is_swapped = false;
  Multicast multicast = Multicast::None;
  int splits = 1;
  int stages = MAX_STAGES;  ///< At most.
};

}  // namespace flbench::matmul

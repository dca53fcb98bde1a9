// SPDX-License-Identifier: Apache-2.0
// A mask tensor as the Hopper kernels take it: in blocks of 64 queries by 64 keys, each classed as
// hidden, whole or partial by a pass that runs first. A tile of hidden blocks is skipped, and a
// tile of whole ones reads no mask. The host never sees the classes.
//
// Rows and columns are those of a kernel's scores. In the backward, the rows are the keys.
#pragma once

#include "ops_optimized/attention/gpu/wgmma/operands.cuh"

namespace flbench::attention {

constexpr int MASK_BLOCK = 64;

struct MaskBlocks {
  enum Kind { NONE, BOOL, BIAS };
  /// The bits of a class. The last two are of a bias: that it has a value which is not near the
  /// type's minimum, and that it has one far above that for every query.
  enum { HAS_VISIBLE = 1, NEEDS_MASK = 2, HAS_ORDINARY = 4, COVERS_QUERIES = 8 };

  /// A dimension that broadcasts has one entry, or one block.
  struct Coord {
    int batch, head, row, column;
  };

  /// Of the block that has a score. Rows and columns past the end get the last.
  __device__ Coord block_of(const Coord& score) const {
    return {min(score.batch, counts.batch - 1), min(score.head, counts.head - 1),
            min(unsigned_block(score.row), counts.row - 1),
            min(unsigned_block(score.column), counts.column - 1)};
  }

  __device__ static int unsigned_block(unsigned position) { return position / MASK_BLOCK; }

  __device__ int index_of(const Coord& block) const {
    return ((block.batch * counts.head + block.head) * counts.row + block.row) * counts.column +
           block.column;
  }

  /// Which bit of a thread's word is that of value i of its accumulator.
  __device__ static constexpr int bit_of(int i) {
    return i / 4 % 4 * 8 + half_of(i) * 4 + i / 16 % 2 * 2 + i % 2;
  }

  CUtensorMap bias;  ///< Of the tensor, or of an aligned copy.
  Kind kind = NONE;
  Coord counts = {};
  /// Null if there is no mask, and for a bias that no two heads share. All its blocks are partial.
  uint8_t* classes = nullptr;
  /// Of a bool mask. A block has a word for each thread of a warpgroup.
  uint32_t* bits = nullptr;
};

/// Launches the pass, if the mask needs it. `rows` is the side that the scores' rows are of.
KernelResult prepare_mask(const KernelCall& call, const Attention& p, Side rows,
                          MaskBlocks& blocks);

/// The steps of one work tile's main loop that the mask leaves, and those that must read it. Any
/// beyond the map do both.
class StepMap {
 public:
  /// The producer warp calls it, for `steps` of `COLUMNS` from `first`, each
  /// `stride` after the last. Returns how many are left.
  template <int COLUMNS>
  __device__ int fill(const MaskBlocks& mask, MaskBlocks::Coord first, int rows, int steps,
                      int stride = COLUMNS) {
    if (mask.classes == nullptr) return steps;
    int count = max(0, steps - STEPS);
#pragma unroll 1
    for (int word = 0; word * LANES < min(steps, STEPS); ++word) {
      const int step = word * LANES + lane();
      int both = 0;
#pragma unroll
      for (int i = 0; i < 3 * COLUMNS / MASK_BLOCK; ++i) {
        const int row = first.row + min(i % 3 * MASK_BLOCK, rows - 1);
        const int column = first.column + min(step, steps - 1) * stride + i / 3 * MASK_BLOCK;
        both |= mask.classes[mask.index_of(mask.block_of({first.batch, first.head, row, column}))];
      }
      const uint32_t visited =
          __ballot_sync(~0U, step < steps && (both & MaskBlocks::HAS_VISIBLE) != 0);
      const uint32_t masked = __ballot_sync(~0U, (both & MaskBlocks::NEEDS_MASK) != 0);
      if (lane() == 0) words_[word] = {visited, masked};
      count += __popc(visited);
    }
    __syncwarp();
    return count;
  }

  /// In place of fill(): the first step alone, with no mask.
  __device__ void keep_first() {
    if (lane() == 0) words_[0] = {1, 0};
    __syncwarp();
  }

  /// The first step that is left from this one on. There must be one.
  __device__ int next(const MaskBlocks& mask, int step) const {
    for (; mask.classes != nullptr && step < STEPS; step = (step | (LANES - 1)) + 1) {
      if (const uint32_t ahead = words_[step / LANES].visited >> step % LANES)
        return step + __ffs(ahead) - 1;
    }
    return step;
  }

  __device__ bool reads_mask(const MaskBlocks& mask, int step) const {
    if (mask.classes == nullptr || step >= STEPS) return mask.kind != MaskBlocks::NONE;
    return (words_[step / LANES].masked >> step % LANES & 1) != 0;
  }

 private:
  static constexpr int STEPS = 1024;

  struct Word {
    uint32_t visited, masked;
  } words_[STEPS / LANES];
};

/// A warpgroup's part of the mask, fetched a step before its use: bits into registers, and a bias
/// into shared memory by TMA.
template <class T, int COLUMNS, bool IS_TRANSPOSED>
class MaskReader {
 public:
  static constexpr int BLOCKS = COLUMNS / MASK_BLOCK;

  /// `full` counts one arrival. `barrier` is a named barrier of the warpgroup's own.
  __device__ MaskReader(const MaskBlocks& mask, char* storage, Mbarrier& full, int barrier)
      : mask_(mask), storage_(storage), full_(full), barrier_(barrier) {}

  /// The warpgroup must have applied what it fetched last.
  __device__ void fetch(MaskBlocks::Coord first, bool is_needed) {
    is_needed_ = is_needed;
    if (!is_needed) return;
    const auto block = [&](int i) {
      return mask_.block_of({first.batch, first.head, first.row, first.column + i * MASK_BLOCK});
    };
    if (mask_.kind == MaskBlocks::BOOL) {
#pragma unroll
      for (int i = 0; i < BLOCKS; ++i)
        bits_[i] =
            mask_.bits[int64_t{mask_.index_of(block(i))} * WARPGROUP + threadIdx.x % WARPGROUP];
      return;
    }
    if (warp_uniform(threadIdx.x % WARPGROUP >= LANES))
      return named_barrier_arrive(barrier_, WARPGROUP);
    named_barrier_sync(barrier_, WARPGROUP);
    if (!elect_one()) return;
    full_.arrive_expect_tx(BLOCKS * BOX64_BYTES);
#pragma unroll
    for (int i = 0; i < BLOCKS; ++i) {
      const MaskBlocks::Coord at = block(i);
      tma_load(storage_ + i * BOX64_BYTES, mask_.bias, Span::batch(at.batch),
               {(IS_TRANSPOSED ? at.row : at.column) * MASK_BLOCK,
                (IS_TRANSPOSED ? at.column : at.row) * MASK_BLOCK, at.head},
               full_);
    }
  }

  /// For a bool mask, or none.
  __device__ void hide(float (&scores)[COLUMNS / 2]) const {
    if (!is_needed_) return;
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; ++i)
      scores[i] = (bits_[i / 32] & 1U << MaskBlocks::bit_of(i)) != 0 ? scores[i] : -INFINITY;
  }

  /// Makes each score * `unit` + its bias.
  __device__ void add_bias(float (&scores)[COLUMNS / 2], float unit) {
    if (!is_needed_) {
#pragma unroll
      for (float& score : scores) score *= unit;
      return;
    }
    full_.wait(parity_);
    parity_ ^= 1;
#pragma unroll
    for (int column = 0; column < COLUMNS; column += 16) {
      uint32_t pairs[4];
      SharedTile<T, !IS_TRANSPOSED>{storage_ + column / MASK_BLOCK * BOX64_BYTES}.load_fragment(
          threadIdx.x % WARPGROUP / LANES * WARP_ROWS, column % MASK_BLOCK, pairs);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        scores[column / 2 + i] = fmaf(scores[column / 2 + i], unit, value_of<T>(pairs, i));
    }
  }

 private:
  const MaskBlocks& mask_;
  char* const storage_;
  Mbarrier& full_;
  const int barrier_;
  bool is_needed_ = false;
  int parity_ = 0;
  uint32_t bits_[BLOCKS];
};

}  // namespace flbench::attention

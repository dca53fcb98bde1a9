// SPDX-License-Identifier: Apache-2.0
// Few queries against many keys, dense or paged, and how that work is cut up. The queries of one
// GQA group are packed as the rows of a tile. A sequence's keys are cut into splits, each for one
// block.
#pragma once

#include "ops_optimized/attention/gpu/softmax.cuh"
#include "ops_optimized/common/gpu/hopper/support.cuh"
#include "ops_optimized/common/gpu/mma.cuh"
#include "ops_optimized/common/gpu/tile/raster.h"

namespace flbench::attention::split_kv {

using namespace gpu::tile;

using gpu::hopper::LANES;

constexpr int MIN_WARPS = 4, MAX_WARPS = 8;
constexpr int MAX_CLUSTER = 8;
/// Splits begin at multiples of this many keys, which are also the rows of a TMA box.
constexpr int GRAIN = 16;

/// A warp loads a slice of keys at a time, and takes a slice at a time. A narrow head has longer
/// ones, since an SM has few warps and each step costs them hundreds of instructions.
__host__ __device__ constexpr int slice_for(int head_dim) {
  return head_dim == 64 ? 2 * GRAIN : GRAIN;
}

struct Problem {
  explicit Problem(const Attention& p)
      : q(p.q),
        k(p.k),
        v(p.v),
        out(p.out),
        mask(p.mask),
        mask_dtype(p.mask_dtype),
        lse(p.lse),
        logits(p.logits),
        batches(p.batches),
        group(p.group),
        scale(p.scale),
        left(p.left),
        right(p.right),
        is_bottom_right(p.is_bottom_right),
        most_keys(p.k.rows) {}

  explicit Problem(const Paged& p)
      : q(p.q),
        k(p.k),
        v(p.v),
        out(p.out),
        logits(p.logits),
        table(p.table),
        lengths(p.lengths),
        batches(p.batches),
        group(p.group),
        scale(p.scale),
        left(p.left),
        most_keys(p.most_keys()),
        pages(p.pages),
        most_pages(p.most_pages) {}

  __host__ __device__ bool is_paged() const { return table != nullptr; }
  /// Of one key head. A row is a query and a head of the group, with the head changing faster.
  __host__ __device__ int rows() const { return q.rows * group; }

  __host__ __device__ Sequence sequence(int batch, int length) const {
    const int keys = clamped(length, 0, most_keys);
    const int shift = is_bottom_right ? keys - q.rows : 0;
    return {batch, 0, 0, q.rows, keys, shift - left, shift + right};
  }

  /// The keys that any of a sequence's queries sees.
  __host__ __device__ int seen_keys(int length) const {
    const Sequence s = sequence(0, length);
    return s.key_end(q.rows - 1) - s.first_key(0);
  }

  Rows q, k, v, out, mask;
  DType mask_dtype = DType::Other;
  float* lse = nullptr;
  Logits logits;
  const int32_t *table = nullptr, *lengths = nullptr;
  int batches;
  Divisor group, key_heads = k.heads, page_size = k.rows;
  float scale;
  int left, right = 0;
  bool is_bottom_right = true;
  int most_keys, pages = 0, most_pages = 0;
};

/// A sequence's splits, among those of the whole batch.
struct SplitRange {
  int first, count;
};

struct Plan {
  /// The unnormalized output of a split's row, followed by its RowTotal.
  __device__ float* partial(const Problem& p, int split, int key_head, int row) const {
    return partials + ((int64_t{split} * p.k.heads + key_head) * p.rows() + row) * pitch(p);
  }
  __host__ __device__ static int pitch(const Problem& p) { return p.v.width + 4; }

  int warps;
  int row_warps;  ///< The warps that divide a tile's rows. The others divide its keys.
  Divisor row_tiles;
  Divisor splits;  ///< For a sequence of mean length.
  /// Null if every sequence has that many. Otherwise the kernel shares them out by length, and
  /// writes here what each has.
  SplitRange* ranges;
  float* partials;
  /// The splits of a tile are then one cluster, which merges them in shared memory.
  bool is_clustered;
};

}  // namespace flbench::attention::split_kv

// SPDX-License-Identifier: Apache-2.0
// An MMA operand in shared memory, and the two ways to fill it: TMA and cp.async.
#pragma once

#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_optimized/common/gpu/hopper/wgmma.cuh"
#include "ops_optimized/common/gpu/mma.cuh"
#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/common/gpu/tile/accumulator.cuh"

namespace flbench::gpu::tile {

/// The depth of a k-tile, in elements.
template <class T>
constexpr int TILE_K = hopper::SWIZZLE_BYTES / sizeof(T);

/// One k-tile of some *lines*, which are rows of a or columns of b. It has the 128-byte swizzle of
/// tma.cuh. A K-major tile has a swizzled row for each line. An MN-major one is 16-bit, and is made
/// of boxes of 64 lines with a swizzled row for each k.
template <class T, bool K_MAJOR>
struct SharedTile {
  static_assert(K_MAJOR || sizeof(T) == 2);

  /// The part from `line` on: a multiple of 8, or of 64 if the tile is MN-major.
  __device__ SharedTile from(int line) const { return {data + line * hopper::SWIZZLE_BYTES}; }

  /// The 16 bytes that start at this element.
  __device__ char* vector(int line, int k) const {
    return K_MAJOR ? data + hopper::swizzled(line, k / PACK_SIZE<T>)
                   : from(line / 64 * 64).data + hopper::swizzled(k, line % 64 / 8);
  }

  /// For wgmma's `step`, of 32 bytes of K.
  __device__ uint64_t descriptor(int step) const {
    return hopper::smem_descriptor<K_MAJOR>(data, step);
  }

  /// For mma.sync: 16 lines by 16 of K, as the upper and the lower 8 lines, and both again for the
  /// second half of K.
  __device__ void load_fragment(int line, int k, uint32_t (&words)[4]) const {
    mma::ldmatrix<!K_MAJOR>(matrix_row(line + lane() / 8 % 2 * 8, k + lane() / 16 * 8), words);
  }

  /// The reverse, by stmatrix, which needs Hopper.
  __device__ void store_fragment(int line, int k, const uint32_t (&words)[4]) const {
    hopper::stmatrix_at<!K_MAJOR>(matrix_row(line + lane() / 8 % 2 * 8, k + lane() / 16 * 8),
                                  words);
  }

  /// load_fragment() in the order of a B operand: both halves of K for the upper lines, then for
  /// the lower.
  __device__ void load_b_fragment(int line, int k, uint32_t (&words)[4]) const {
    mma::ldmatrix<!K_MAJOR>(matrix_row(line + lane() / 16 * 8, k + lane() / 8 % 2 * 8), words);
  }

  /// The lane's row of the 8 by 8 matrix that starts at this element.
  __device__ char* matrix_row(int line, int k) const {
    return K_MAJOR ? vector(line + lane() % 8, k) : vector(line, k + lane() % 8);
  }

  char* data;
};

/// How TMA fills a tile.
struct Boxes {
  /// An MN-major box has 64 lines. A K-major tile has one box for each of the `blocks`.
  int count, lines;
  bool is_k_major;
  /// With 2, a pair of blocks shares the tile. They take turns to load a box and multicast it.
  int blocks = 1;

  __host__ __device__ int bytes() const { return count * lines * hopper::SWIZZLE_BYTES; }
};

/// Where a tile starts in its tensor.
struct Origin {
  int plane, line, k;
};

/// TMA fills the rows of a box that lie outside its tensor with zeros, which takes several times as
/// long as loading them. So a K-major tensor has a second map, for the one box that its end cuts.
struct TensorMaps {
  CUtensorMap whole, edge;
};

/// Fills a tile with one k-tile after another, by TMA. Lines past `end` are left as they are.
template <class T>
class TmaLoader {
 public:
  /// K-major boxes start at multiples of their size, unless `end` is beyond all of them. `rank` is
  /// the block's in its pair.
  __device__ TmaLoader(const TensorMaps& maps, const Boxes& boxes, Origin from, int end,
                       int rank = 0)
      : blocks_(boxes.blocks), is_k_major_(boxes.is_k_major) {
    const int inside = max(0, min(end - from.line, boxes.count * boxes.lines));
    const int first = (rank & (blocks_ - 1)) * boxes.lines;
    map_ = is_k_major_ && inside < first + boxes.lines ? &maps.edge : &maps.whole;
    first_ = first * hopper::SWIZZLE_BYTES;
    bytes_ = (is_k_major_ ? inside : (inside + 63) & -64) * hopper::SWIZZLE_BYTES;
    at_ = {is_k_major_ ? from.k : from.line + first, is_k_major_ ? from.line + first : from.k,
           from.plane};
  }

  /// What arrives in this block, from it and from the other of a pair.
  __device__ int bytes() const { return bytes_; }

  /// One thread calls it. A block has one box of a K-major tile, and any number of an MN-major one.
  __device__ void load(char* tile, hopper::Mbarrier& full) const {
    if (first_ >= bytes_) return;
    hopper::tma_load(tile + first_, *map_, at_, full, blocks_);
    if (is_k_major_) return;
    const int step = blocks_ * hopper::BOX64_BYTES;
    hopper::BoxCoord at = at_;
#pragma unroll 1
    for (int offset = first_ + step; offset < bytes_; offset += step) {
      at.column += blocks_ * 64;
      hopper::tma_load(tile + offset, *map_, at, full, blocks_);
    }
  }

  __device__ void advance() {
    at_.column += is_k_major_ ? TILE_K<T> : 0;
    at_.row += is_k_major_ ? 0 : TILE_K<T>;
  }

 private:
  const CUtensorMap* map_;
  int blocks_;
  bool is_k_major_;
  int first_;  ///< The offset of this block's first box in the tile.
  int bytes_;
  hopper::BoxCoord at_;
};

/// Fills LINES lines of a 16-bit tile by cp.async, with one vector for each of THREADS threads. It
/// takes any strides and alignment, and what lies past the last line or past K is zero.
template <class T, bool K_MAJOR>
class AsyncLoader {
 public:
  static constexpr int LINES = 32;
  static constexpr int THREADS = LINES * TILE_K<T> / PACK_SIZE<T>;

  struct Strides {
    int64_t line, k;
  };

  __device__ AsyncLoader(const T* first_line, Strides strides, int lines)
      : source_(first_line + line() * strides.line + k() * strides.k), lines_(lines - line()) {
    // A k-tile moves the source by a multiple of 16 bytes, so this holds for all of them.
    if (along(strides) == 1 && misalignment(source_) == 0 && lines_ >= (K_MAJOR ? 1 : VECTOR))
      lines_ = IS_VECTORIZED;
  }

  /// Loads the next k-tile to the lines from `first`. `k_left` counts from that k-tile's start.
  __device__ void load(SharedTile<T, K_MAJOR> tile, int first, Strides strides, int k_left) {
    auto* target = reinterpret_cast<uint4*>(tile.vector(first + line(), k()));
    if (lines_ == IS_VECTORIZED && k_left >= TILE_K<T>) {
      async_copy::start(target, source_);
    } else {
      k_left -= k();
      gather(target, source_, along(strides),
             min(k_left, lines_) <= 0 ? 0
             : K_MAJOR                ? k_left
                                      : lines_);
    }
    source_ += TILE_K<T> * strides.k;
  }

 private:
  static constexpr int VECTOR = PACK_SIZE<T>;
  static constexpr int IS_VECTORIZED = INT32_MAX;
  static constexpr int VECTORS_IN_ROW = (K_MAJOR ? TILE_K<T> : LINES) / VECTOR;

  __device__ static int outer() { return threadIdx.x / VECTORS_IN_ROW; }
  __device__ static int inner() { return threadIdx.x % VECTORS_IN_ROW * VECTOR; }
  __device__ static int line() { return K_MAJOR ? outer() : inner(); }
  __device__ static int k() { return K_MAJOR ? inner() : outer(); }
  __device__ static int64_t along(Strides strides) { return K_MAJOR ? strides.k : strides.line; }

  __device__ static __noinline__ void gather(uint4* target, const T* source, int64_t stride,
                                             int count) {
    Pack<T, VECTOR>::gather([&](int e) {
      return e < count ? __ldg(source + e * stride) : T(0.0F);
    }).store_shared(target);
  }

  const T* source_;
  int lines_;  ///< From this thread's first to the tensor's end.
};

}  // namespace flbench::gpu::tile

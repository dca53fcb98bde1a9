// SPDX-License-Identifier: Apache-2.0
// The split-KV kernel's loads of K and V. A whole slice goes by TMA if the card has it, and if no
// page ends within a box. Any other slice is gathered row by row with cp.async, so that nothing
// beyond a sequence's own keys is read.
#pragma once

#include "ops_optimized/attention/gpu/decode/problem.cuh"
#include "ops_optimized/common/gpu/tile/tma_tile.cuh"
#include "ops_spec/attention/index_checks.cuh"

namespace flbench::attention::split_kv {
namespace {

/// Out of line, to keep printf's code and registers out of the main loop.
[[maybe_unused]] __device__ __noinline__ void stop_at_page(int page, int pages) {
  refuse_page(page, pages);
}

/// A slice of K and V in shared memory, each as boxes of 64 channels.
template <int HEAD_DIM>
struct SharedSlice {
  using Boxes = char[HEAD_DIM / 64][slice_for(HEAD_DIM) * gpu::hopper::SWIZZLE_BYTES];

  Boxes k, v;
};

struct TensorMaps {
  CUtensorMap k, v;  ///< For boxes of GRAIN keys.
  bool are_used;
};

/// Each warp loads a slice of keys for one stage after another. Each lane looks up the page of
/// one of those keys, a stage ahead.
template <class T, int HEAD_DIM>
class Loader {
 public:
  /// Slices start at `origin`. Only the keys from `begin` to `end` are read.
  __device__ Loader(const Problem& p, const TensorMaps& maps, int batch, int key_head, int origin,
                    int begin, int end)
      : p_(p),
        maps_(maps),
        key_head_(key_head),
        begin_(begin),
        end_(end),
        key_(origin + threadIdx.x / LANES * SLICE),
        page_(batch),
        row_(key_ + lane() % SLICE),
        entry_(p.table + int64_t{batch} * p.most_pages) {
    if (p.is_paged()) look_up();
  }

  /// In a slice that has any key, the other rows are filled with zeros. With TMA, the warp arrives
  /// on `full` for every slice.
  __device__ void load(SharedSlice<HEAD_DIM>& shared, gpu::hopper::Mbarrier& full) {
    const Slice slice{key_, page_, row_};
    const bool is_boxed = uses_tma() && key_ >= begin_ && key_ + SLICE <= end_;
    if (p_.is_paged() && static_cast<unsigned>(page_) >= p_.pages &&
        is_inside(key_ + lane() % SLICE))
      stop_at_page(page_, p_.pages);
    // First, or the next page's number would queue behind the copies.
    advance();
    if (uses_tma()) load_boxes(slice, is_boxed, shared, full);
    if (!is_boxed && slice.key < end_) gather_rows(slice, shared);
    gpu::async_copy::commit();
  }

  __device__ bool uses_tma() const { return FLBENCH_GPU_WGMMA && maps_.are_used; }

 private:
  static constexpr int SLICE = slice_for(HEAD_DIM);
  /// A warp's copy covers so many rows, with so many lanes on each.
  static constexpr int ALONG = HEAD_DIM / 8, DOWN = LANES / ALONG;
  using Boxes = typename SharedSlice<HEAD_DIM>::Boxes;

  /// Its first key, and where this lane's key lies.
  struct Slice {
    int key, page, row;
  };

  __device__ static int channel() { return lane() % ALONG * 8; }
  __device__ bool is_inside(int key) const { return key >= begin_ && key < end_; }

  /// Of this lane's part of the copy that begins at a row of the slice.
  __device__ static uint4* target(Boxes& boxes, int row) {
    const SharedTile<T, true> slice = SharedTile<T, true>{boxes[channel() / 64]}.from(row / 8 * 8);
    return reinterpret_cast<uint4*>(slice.vector(row % 8 + lane() / ALONG, channel() % 64));
  }

  __device__ void load_boxes([[maybe_unused]] Slice slice, [[maybe_unused]] bool is_boxed,
                             [[maybe_unused]] SharedSlice<HEAD_DIM>& shared,
                             [[maybe_unused]] gpu::hopper::Mbarrier& full) const {
#if FLBENCH_GPU_WGMMA
    using namespace gpu::hopper;
    int pages[SLICE / GRAIN], rows[SLICE / GRAIN];
#pragma unroll
    for (int i = 0; i < SLICE / GRAIN; ++i) {
      pages[i] = __shfl_sync(~0U, slice.page, i * GRAIN);
      rows[i] = __shfl_sync(~0U, slice.row, i * GRAIN);
    }
    if (!elect_one()) return;
    full.arrive_expect_tx(is_boxed ? sizeof(shared) : 0);
    if (!is_boxed) return;
    const auto load = [&](Boxes& boxes, const CUtensorMap& map) {
#pragma unroll
      for (int i = 0; i < SLICE / GRAIN; ++i) {
#pragma unroll
        for (int box = 0; box < HEAD_DIM / 64; ++box) {
          tma_load(boxes[box] + i * GRAIN * SWIZZLE_BYTES, map, Span::batch(pages[i]),
                   {64 * box, rows[i], key_head_}, full);
        }
      }
    };
    load(shared.k, maps_.k);
    load(shared.v, maps_.v);
#endif
  }

  __device__ void gather_rows(Slice slice, SharedSlice<HEAD_DIM>& shared) const {
    const bool is_read = is_inside(slice.key + lane() % SLICE);
    const uint32_t rows_read = __ballot_sync(~0U, is_read) >> lane() / ALONG;
    const auto gather = [&](Boxes& boxes, const Rows& cache) {
      const auto own = reinterpret_cast<uintptr_t>(
          cache.at<T>(is_read ? slice.page : 0, key_head_, is_read ? slice.row : 0));
#pragma unroll 8
      for (int row = 0; row < SLICE; row += DOWN) {
        const auto* source =
            reinterpret_cast<const T*>(__shfl_sync(~0U, own, row + lane() / ALONG));
        gpu::async_copy::start_if((rows_read >> row & 1) != 0 && channel() < cache.width,
                                  target(boxes, row), source + min(channel(), cache.width - 8));
      }
    };
    gather(shared.k, p_.k);
    gather(shared.v, p_.v);
  }

  __device__ void advance() {
    key_ += blockDim.x / LANES * SLICE;
    row_ += blockDim.x / LANES * SLICE;
    if (p_.is_paged()) look_up();
  }

  /// Moves on by the pages that the row has passed.
  __device__ void look_up() {
    const int pages = row_ / p_.page_size;
    row_ -= pages * p_.page_size;
    entry_ += pages;
    if (is_inside(key_ + lane() % SLICE)) page_ = __ldg(entry_);
  }

  const Problem& p_;
  const TensorMaps& maps_;
  const int key_head_;
  const int begin_, end_;
  int key_;
  int page_, row_;  ///< A dense sequence is one page.
  const int32_t* entry_;
};

}  // namespace
}  // namespace flbench::attention::split_kv

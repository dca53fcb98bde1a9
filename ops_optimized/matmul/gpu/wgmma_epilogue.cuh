// SPDX-License-Identifier: Apache-2.0
// How a consumer warp of the wgmma kernels turns its accumulator into stored results.
#pragma once

#include "ops_optimized/common/gpu/tile/deferred_store.cuh"
#include "ops_optimized/matmul/gpu/epilogue.cuh"
#include "ops_optimized/matmul/gpu/plan.h"

namespace flbench::matmul {

/// Whether all that comes before the activation is a bias, or nothing.
inline bool has_bias_at_most(const Product& p) {
  return p.alpha == 1 && (p.addend == nullptr || has_bias(p));
}

inline bool is_unfused(const Product& p) {
  return has_bias_at_most(p) && p.activation == Activation::None;
}

/// The GEMM of b' and a'.
inline Product transposed(Product p) {
  std::swap(p.a, p.b);
  std::swap(p.m, p.n);
  std::swap(p.addend_strides[1], p.addend_strides[2]);
  return p;
}

/// If `SWAPPED`, `p` is the transposed GEMM, and its results are stored transposed.
///
/// `FUSES` compiles in unaligned stores and everything beyond a bias, which is most of a kernel's
/// code. The usual kernel leaves it out, since a launch prefetches only the start of a long kernel,
/// and each jump into the rest then waits for memory. A kernel without it may have one
/// `ACTIVATION`.
template <class In, class Out, bool SWAPPED, bool FUSES, Activation ACTIVATION = Activation::None>
class WgmmaEpilogue {
 public:
  using Fragments = Epilogue<Out, MAX_WIDTH>;
  using Store = tile::DeferredStore<Out, MAX_WIDTH, SWAPPED>;

  __device__ WgmmaEpilogue(const Product& p, tile::StoreBuffer& buffer, bool stores_vectors)
      : p_(p), store_(buffer, SWAPPED ? p.m : p.n, !FUSES || stores_vectors) {}

  /// 16-bit results are left in it, for the caller to flush.
  __device__ Store& store() { return store_; }

  __device__ Activation activation() const {
    return FUSES && sizeof(In) > 1 ? p_.activation : ACTIVATION;
  }
  __device__ bool is_gated() const { return activation() == Activation::Swiglu; }

  /// Call it before a tile's main loop.
  __device__ __forceinline__ void start(const Fragments& fragments) {
    if (holds_bias()) {
      bias_ = fragments.load_bias();
    } else {
      fragments.prefetch_addend();
    }
  }

  /// `at` is the warp's first result. In a gated GEMM, up's sums are the accumulator's second half.
  __device__ __forceinline__ void finish(tile::Accumulator<MAX_WIDTH>& acc,
                                         const Fragments& fragments, const Tile& at) {
    if constexpr (FUSES) sizeof(In) == 1 ? fragments.scale(acc) : fragments.multiply_by_alpha(acc);
    if (holds_bias()) {
      fragments.add_bias(acc, bias_);
    } else if (p_.addend != nullptr) {
      if constexpr (SWAPPED) fragments.add_row_addend(acc);
      if constexpr (!SWAPPED && FUSES) fragments.add_addend(acc);
    }
    if (activation() != Activation::None) {
      save(acc, fragments, at);
      fragments.activate(acc, activation());
    }
    if constexpr (sizeof(Out) == 2) {
      store_.hold(acc);
      aim(fragments, at, p_.out);
    } else {
      fragments.store(acc, p_.out);
    }
  }

 private:
  __device__ bool holds_bias() const {
    return !SWAPPED && sizeof(In) == 2 && (FUSES ? has_bias(p_) : p_.addend != nullptr);
  }

  __device__ __forceinline__ void save(const tile::Accumulator<MAX_WIDTH>& acc,
                                       const Fragments& fragments, const Tile& at) {
    if constexpr (sizeof(Out) == 4) {
      fragments.store_saved(acc);
    } else if (p_.saved[0] != nullptr) {
      store_.hold(acc);
#pragma unroll 1
      for (int i = 0; i < (is_gated() ? 2 : 1); ++i) {
        aim(fragments, at, p_.saved[i], i * MAX_WIDTH / 2);
        store_.flush();
      }
    }
  }

  __device__ void aim(const Fragments& fragments, const Tile& at, void* output, int first = 0) {
    const int64_t offset = SWAPPED ? at.column * p_.m + at.row : at.row * p_.n + at.column;
    store_.aim(p_.row_of<Out>(output, at.batch, 0) + offset, fragments.rows(), fragments.columns(),
               first);
  }

  const Product& p_;
  Store store_;
  typename Fragments::Bias bias_{};
};

}  // namespace flbench::matmul

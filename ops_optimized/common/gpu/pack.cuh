// SPDX-License-Identifier: Apache-2.0
// Vectorized accesses. A pack is the elements that one load or store instruction moves.
#pragma once

#include <type_traits>

#include "ops_optimized/common/gpu/cache_hint.cuh"

namespace flbench::gpu {

constexpr int PACK_BYTES = 16;

/// The elements of `T` in the widest access.
template <class T>
constexpr int PACK_SIZE = PACK_BYTES / sizeof(T);

/// How many elements `data` lies past a 16-byte boundary.
template <class T>
__host__ __device__ int misalignment(const T* data) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(data) % PACK_BYTES / sizeof(T));
}

/// `N` elements, kept as raw words. An array of 16-bit values would take a register for each. It is
/// a single element, or fills 8 or 16 bytes.
template <class T, int N>
class Pack {
 public:
  static_assert(N == 1 || N == PACK_SIZE<T> || 2 * N == PACK_SIZE<T>);

  template <class Hint = NoHint>
  __device__ static Pack load(const T* source, Hint hint = {}) {
    Pack pack;
    if constexpr (N == 1) {
      pack.words_[0] = __ldg(reinterpret_cast<const Bits*>(source));
    } else if constexpr (WORDS == 2) {
      pack = cast<Pack>(__ldg(reinterpret_cast<const uint2*>(source)));
    } else {
      const uint4 words = hint.load(reinterpret_cast<const uint4*>(source));
      memcpy(pack.words_, &words, sizeof(words));
    }
    return pack;
  }

  template <class Words>
  __device__ static Pack load_shared(const Words* source) {
    const Words words = *source;
    return cast<Pack>(words);
  }

  __device__ void store_shared(uint4* target) const { *target = cast<uint4>(*this); }

  /// Element e is `element(e)`, a `T`.
  template <class Element>
  __device__ static Pack gather(Element element) {
    Pack pack{};
#pragma unroll
    for (int e = 0; e < N; ++e) {
      pack.words_[e / PER_WORD] |= uint32_t{cast<Bits>(element(e))} << (e % PER_WORD * 16);
    }
    return pack;
  }

  /// Rounds to nearest. 16-bit types convert two at a time, since conversions issue slowly.
  __device__ static Pack round(const float (&values)[N]) {
    if constexpr (N == 1 || PER_WORD == 1) {
      return gather([&](int e) { return T(values[e]); });
    } else {
      Pack pack;
#pragma unroll
      for (int w = 0; w < WORDS; ++w) {
        const float2 pair = {values[2 * w], values[2 * w + 1]};
        pack.words_[w] = std::is_same_v<T, __half> ? cast<uint32_t>(__float22half2_rn(pair))
                                                   : cast<uint32_t>(__float22bfloat162_rn(pair));
      }
      return pack;
    }
  }

  __device__ void assign_to(T* target) const {
    if constexpr (N == 1) {
      *target = element(0);
    } else if constexpr (WORDS == 2) {
      *reinterpret_cast<uint2*>(target) = {words_[0], words_[1]};
    } else {
      *reinterpret_cast<uint4*>(target) = {words_[0], words_[1], words_[2], words_[3]};
    }
  }

  /// The same, for a kernel that also has an element-wise path. The compiler can merge a plain
  /// assignment with that, and so split it up.
  __device__ void store(T* target) const {
#if FLBENCH_GPU_PTX
    if constexpr (WORDS == 2) {
      __stwb(reinterpret_cast<uint2*>(target), {words_[0], words_[1]});
    } else if constexpr (N > 1) {
      __stwb(reinterpret_cast<uint4*>(target), {words_[0], words_[1], words_[2], words_[3]});
    } else
#endif
    {
      assign_to(target);
    }
  }

  __device__ T element(int e) const {
    return cast<T>(static_cast<Bits>(words_[e / PER_WORD] >> (e % PER_WORD * 16)));
  }

  __device__ float operator[](int e) const {
    if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      return __uint_as_float(e % 2 == 0 ? words_[e / 2] << 16 : words_[e / 2] & 0xffff0000U);
    } else {
      return float(element(e));
    }
  }

  /// The largest element that is not NaN. 16-bit types compare two at a time.
  __device__ float max() const {
#if __CUDA_ARCH__ >= 800
    if constexpr (N > 1 && PER_WORD == 2) {
      using Two = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
      Two most = cast<Two>(words_[0]);
#pragma unroll
      for (int w = 1; w < WORDS; ++w) most = __hmax2(most, cast<Two>(words_[w]));
      return float(__hmax(most.x, most.y));
    } else
#endif
    {
      float most = (*this)[0];
#pragma unroll
      for (int e = 1; e < N; ++e) most = fmaxf(most, (*this)[e]);
      return most;
    }
  }

  __device__ bool has_nan() const {
    constexpr uint32_t INFINITE = std::is_same_v<T, __half> ? 0x7c007c00
                                  : PER_WORD == 2           ? 0x7f807f80
                                                            : 0x7f800000;
    constexpr uint32_t SIGNS = PER_WORD == 2 ? 0x80008000 : 0x80000000;
    // Only a size above the infinite one carries into the sign's place.
    uint32_t carries = 0;
#pragma unroll
    for (const uint32_t word : words_) carries |= (word & ~SIGNS) + (~SIGNS - INFINITE);
    return (carries & SIGNS) != 0;
  }

  /// Hides from the compiler where the words came from. Without this, a pack that is read twice is
  /// kept as floats in between, in twice the registers.
  __device__ void forget_origin() {
#if FLBENCH_GPU_PTX
#pragma unroll
    for (uint32_t& word : words_) asm volatile("" : "+r"(word));
#endif
  }

 private:
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
  static constexpr int PER_WORD = sizeof(uint32_t) / sizeof(T);
  static constexpr int WORDS = (N + PER_WORD - 1) / PER_WORD;

  template <class To, class From>
  __device__ static To cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(to));
    return to;
  }

  uint32_t words_[WORDS];
};

}  // namespace flbench::gpu

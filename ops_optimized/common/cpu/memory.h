// SPDX-License-Identifier: Apache-2.0
// Moves Floats to and from f32, f16 and bf16 memory. Which lane an element takes depends on its
// type, and store() undoes what load() did.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>

#include "ops_optimized/common/cpu/floats.h"

namespace flbench::cpu {
inline namespace CPU_CAPABILITY {

constexpr int64_t CACHE_LINE = 64;
/// Less work than this is done sooner than another thread is woken for it.
constexpr int64_t ELEMENTS_WORTH_A_THREAD = 8192;
/// Hardware prefetchers stop at each 4 KiB page; this reaches into the next.
constexpr int64_t PREFETCH_BYTES = 2048;

constexpr int64_t rows_worth_a_thread(int64_t width) {
  return std::max<int64_t>(1, ELEMENTS_WORTH_A_THREAD / width);
}

template <class Body>
KernelResult dispatch_float(const KernelCall& call, Body body) {
  return flbench::dispatch_float<c10::Half, c10::BFloat16>(call, body);
}

template <class Body>
KernelResult dispatch_float(DType dtype, Body body) {
  return flbench::dispatch_float<c10::Half, c10::BFloat16>(dtype, body);
}

#if defined(CPU_CAPABILITY_AVX512) || defined(CPU_CAPABILITY_AVX2)
// A bf16 is the upper half of an fp32. Even elements go to one register and odd ones to the next,
// which takes a shift and a mask, and none of the shuffles that keeping their order would.
using Words [[gnu::vector_size(sizeof(Vec))]] = uint32_t;
using Lanes [[gnu::vector_size(sizeof(Vec))]] = float;

FLBENCH_INLINE Floats load(const c10::BFloat16* source) {
  Floats values;
#pragma GCC unroll 4
  for (int r = 0; r < Floats::REGISTERS; r += 2) {
    Words pairs;
    std::memcpy(&pairs, source + r * Vec::size(), sizeof(pairs));
    values.parts[r] = std::bit_cast<Lanes>(pairs << 16U);
    values.parts[r + 1] = std::bit_cast<Lanes>(pairs & 0xffff0000U);
  }
  return values;
}

/// Rounds to nearest, ties to even, in the upper half. A NaN stays one.
FLBENCH_INLINE Words round_to_bf16(Lanes value) {
  const auto bits = std::bit_cast<Words>(value);
  // NOLINTNEXTLINE(misc-redundant-expression)
  return (bits + 0x7fffU + (bits >> 16U & 1U)) | std::bit_cast<Words>(value != value);
}

template <class T>
FLBENCH_INLINE at::vec::Vectorized<T> narrow(const Vec& first, const Vec& second) {
  if constexpr (std::is_same_v<T, c10::BFloat16>) {
    return std::bit_cast<at::vec::Vectorized<T>>(round_to_bf16(first) >> 16U |
                                                 (round_to_bf16(second) & 0xffff0000U));
  } else {
    return at::vec::convert_from_float<T>(first, second);
  }
}
#else
template <class T>
FLBENCH_INLINE at::vec::Vectorized<T> narrow(const Vec& first, const Vec& second) {
  return at::vec::convert_from_float<T>(first, second);
}
#endif

template <class T>
FLBENCH_INLINE Floats load(const T* source) {
  Floats values;
#pragma GCC unroll 4
  for (int r = 0; r < Floats::REGISTERS; ++r) {
    if constexpr (std::is_same_v<T, float>) {
      values.parts[r] = Vec::loadu(source + r * Vec::size());
    } else {
      at::vec::load_to_float(source + r * Vec::size(), values.parts[r]);
    }
  }
  return values;
}

/// `count` elements that lie `stride` apart; the other lanes hold `padding`.
template <class T>
Floats load_some(const T* source, int64_t count, int64_t stride, float padding) {
  T gathered[Floats::SIZE];
  std::fill_n(gathered, Floats::SIZE, T(padding));
  if (stride == 1) {
    std::memcpy(gathered, source, count * sizeof(T));
  } else {
    for (int64_t i = 0; i < count; ++i) gathered[i] = source[i * stride];
  }
  return cpu::load(gathered);
}

#if defined(CPU_CAPABILITY_AVX512) || defined(CPU_CAPABILITY_AVX2)
template <class T>
constexpr bool SPLITS_EVEN_FROM_ODD = std::is_same_v<T, c10::BFloat16>;
#else
template <class T>
constexpr bool SPLITS_EVEN_FROM_ODD = false;
#endif

/// Moves elements that were loaded as `From` to the lanes that they would have as `To`.
template <class From, class To>
FLBENCH_INLINE Floats relaned(Floats values) {
  if constexpr (SPLITS_EVEN_FROM_ODD<From> != SPLITS_EVEN_FROM_ODD<To>) {
#pragma GCC unroll 4
    for (int r = 0; r < Floats::REGISTERS; r += 2) {
      Vec& first = values.parts[r];
      Vec& second = values.parts[r + 1];
      std::tie(first, second) = SPLITS_EVEN_FROM_ODD<To> ? at::vec::deinterleave2(first, second)
                                                         : at::vec::interleave2(first, second);
    }
  }
  return values;
}

/// In each lane, the index of the element that load() puts there.
template <class T>
FLBENCH_INLINE Floats lane_numbers() {
  T numbers[Floats::SIZE];
  for (int i = 0; i < Floats::SIZE; ++i) numbers[i] = T(static_cast<float>(i));
  return cpu::load(numbers);
}

/// Asks for the lines that a later load(source) will read. `source` need not be valid.
template <class T>
FLBENCH_INLINE void prefetch(const T* source) {
  for (size_t byte = 0; byte < Floats::SIZE * sizeof(T); byte += CACHE_LINE) {
    __builtin_prefetch(reinterpret_cast<const char*>(source) + byte);
  }
}

/// Whether a call's operands fill the last-level cache, so that its output cannot stay there.
/// Non-temporal stores then save reading each output line in before it is overwritten.
inline bool overflows_cache(const KernelCall& call, size_t bytes) {
  // A virtual machine reports the cache of the whole socket, of which it has a core's share each.
  constexpr int64_t MOST_PER_CORE = int64_t{4} << 20;
  const DeviceInfo& device = *call.device;
  return static_cast<int64_t>(bytes) >=
         std::min(device.cache_bytes, device.processors * MOST_PER_CORE);
}

/// `bypass_cache` needs a target aligned to a register, and finish_bypassing() afterwards.
template <class T>
FLBENCH_INLINE void store_register(const at::vec::Vectorized<T>& bits, T* target,
                                   [[maybe_unused]] bool bypass_cache) {
#if defined(CPU_CAPABILITY_AVX512)
  if (bypass_cache) {
    return _mm512_stream_si512(reinterpret_cast<__m512i*>(target), std::bit_cast<__m512i>(bits));
  }
#elif defined(CPU_CAPABILITY_AVX2)
  if (bypass_cache) {
    return _mm256_stream_si256(reinterpret_cast<__m256i*>(target), std::bit_cast<__m256i>(bits));
  }
#endif
  bits.store(target);
}

template <class T>
FLBENCH_INLINE void store(const Floats& values, T* target, bool bypass_cache = false) {
  constexpr int STEP = std::is_same_v<T, float> ? 1 : 2;
#pragma GCC unroll 4
  for (int r = 0; r < Floats::REGISTERS; r += STEP) {
    if constexpr (std::is_same_v<T, float>) {
      store_register(values.parts[r], target + r * Vec::size(), bypass_cache);
    } else {
      store_register(narrow<T>(values.parts[r], values.parts[r + 1]), target + r * Vec::size(),
                     bypass_cache);
    }
  }
}

template <class T>
void store_some(const Floats& values, T* target, int64_t count) {
  T all[Floats::SIZE];
  store(values, all);
  std::copy_n(all, count, target);
}

template <class T>
FLBENCH_INLINE Floats Math<T>::rounded(const Floats& x) {
  T stored[Floats::SIZE];
  store(x, stored);
  return cpu::load(stored);
}

inline bool is_line_aligned(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % CACHE_LINE == 0;
}

/// Makes this thread's non-temporal stores visible to other threads.
inline void finish_bypassing() {
#if defined(CPU_CAPABILITY_AVX512) || defined(CPU_CAPABILITY_AVX2)
  _mm_sfence();
#endif
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::cpu

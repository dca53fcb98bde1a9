// SPDX-License-Identifier: Apache-2.0
// A warpgroup's matrix product on the tensor cores, of boxes that TMA has loaded.
//
// The result is 64 rows by N columns of fp32, N / 2 to a thread. A warp has 16 of the rows, and a
// lane's sums[4 c + 2 h + e] is at row lane / 4 + 8 h and column 8 c + 2 (lane % 4) + e.
#pragma once

#include <type_traits>

#include "ops_optimized/common/gpu/hopper/tma.cuh"

namespace flbench::gpu::hopper {

/// One instruction takes 32 bytes of K, so a line takes four.
constexpr int STEPS_IN_LINE = 4;
/// 64 lines.
constexpr int SQUARE_BYTES = 64 * LINE_BYTES;

/// Describes a step of an operand to wgmma. If `ALONG_K`, the operand has a line for each of its
/// rows. Otherwise its elements have two bytes, and it is boxes of 64 rows with a line for each k.
template <bool ALONG_K, int BOX_BYTES = SQUARE_BYTES>
__device__ uint64_t operand(const void* boxes, int step) {
  constexpr uint64_t SWIZZLE_128 = uint64_t{1} << 62;
  constexpr uint64_t OUTER_STRIDE = uint64_t{BOX_ALIGNMENT / 16} << 32;
  constexpr uint32_t INNER_STRIDE = (ALONG_K ? 1 : BOX_BYTES / 16) << 16;
  // The step comes last, so that each one costs a single addition.
  const uint32_t first = INNER_STRIDE | (shared_address(boxes) / 16 & 0x3fff);
  return SWIZZLE_128 | OUTER_STRIDE | (first + step * (ALONG_K ? 2 : LINE_BYTES));
}

/// An operand with no swizzle: blocks of 8 by 8 two-byte elements, each 128 bytes on end. The
/// strides from a block to the next are in bytes, and so is `offset`.
template <int K_STRIDE, int ROW_STRIDE>
__device__ uint64_t plain_operand(const void* blocks, int offset = 0) {
  const uint32_t first = K_STRIDE / 16 << 16 | (shared_address(blocks) / 16 & 0x3fff);
  return uint64_t{ROW_STRIDE / 16} << 32 | (first + offset / 16);
}

/// Before a batch of products.
__device__ inline void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Ends the batch, and returns once all but the newest `PENDING` batches are done.
template <int PENDING>
__device__ void end_products() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING)
               : "memory");
}

/// Ends the batch and returns at once.
__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Keeps the compiler from moving work on these registers past this point, either way.
template <int COUNT>
__device__ void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}
template <int COUNT>
__device__ void pin(uint32_t (&pairs)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(pairs[i])::"memory");
}

/// Returns once all but the newest `PENDING` batches are done, and keeps any use of `sums` from
/// moving above that.
template <int PENDING = 0, int COUNT>
__device__ void collect(float (&sums)[COUNT]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
  pin(sums);
}

// An asm statement needs each register spelt out.
#define FLBENCH_SUMS_4 "%0, %1, %2, %3"
#define FLBENCH_SUMS_8 FLBENCH_SUMS_4 ", %4, %5, %6, %7"
#define FLBENCH_SUMS_16 FLBENCH_SUMS_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FLBENCH_SUMS_32                      \
  FLBENCH_SUMS_16                            \
  ", %16, %17, %18, %19, %20, %21, %22, %23" \
  ", %24, %25, %26, %27, %28, %29, %30, %31"
#define FLBENCH_SUMS_64                      \
  FLBENCH_SUMS_32                            \
  ", %32, %33, %34, %35, %36, %37, %38, %39" \
  ", %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55" \
  ", %56, %57, %58, %59, %60, %61, %62, %63"
#define FLBENCH_SUMS_96                      \
  FLBENCH_SUMS_64                            \
  ", %64, %65, %66, %67, %68, %69, %70, %71" \
  ", %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87" \
  ", %88, %89, %90, %91, %92, %93, %94, %95"
#define FLBENCH_SUMS_128                             \
  FLBENCH_SUMS_96                                    \
  ", %96, %97, %98, %99, %100, %101, %102, %103"     \
  ", %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119" \
  ", %120, %121, %122, %123, %124, %125, %126, %127"
#define FLBENCH_BIND_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define FLBENCH_BIND_8(i) FLBENCH_BIND_4(i), FLBENCH_BIND_4(i + 4)
#define FLBENCH_BIND_16(i) FLBENCH_BIND_8(i), FLBENCH_BIND_8(i + 8)
#define FLBENCH_BIND_32(i) FLBENCH_BIND_16(i), FLBENCH_BIND_16(i + 16)
#define FLBENCH_BIND_64(i) FLBENCH_BIND_32(i), FLBENCH_BIND_32(i + 32)
#define FLBENCH_BIND_96(i) FLBENCH_BIND_64(i), FLBENCH_BIND_32(i + 64)
#define FLBENCH_BIND_128(i) FLBENCH_BIND_64(i), FLBENCH_BIND_64(i + 64)
#define FLBENCH_WGMMA(count, kind, operands, flag, rest)                               \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " flag                            \
               ", 0; wgmma.mma_async.sync.aligned.m64n" kind " {" FLBENCH_SUMS_##count \
               "}, " operands ", adds, 1, 1" rest "; }"                                \
               : FLBENCH_BIND_##count(0)                                               \
               : "l"(a), "l"(b), "r"(int{adds}), "n"(int{!A_ALONG_K}), "n"(int{!B_ALONG_K}))
#define FLBENCH_WGMMA_OF(count, n, operands, flag, majors)                    \
  if constexpr (COUNT == count && std::is_same_v<T, __half>) {                \
    FLBENCH_WGMMA(count, n "k16.f32.f16.f16", operands, flag, ", " majors);   \
  } else if constexpr (COUNT == count && std::is_same_v<T, __nv_bfloat16>) {  \
    FLBENCH_WGMMA(count, n "k16.f32.bf16.bf16", operands, flag, ", " majors); \
  } else if constexpr (COUNT == count) {                                      \
    FLBENCH_WGMMA(count, n "k32.f32.e4m3.e4m3", operands, flag, "");          \
  }

/// Starts sums = a b', or sums += a b' if `adds`. A `T` of one byte is e4m3.
template <class T, bool A_ALONG_K, bool B_ALONG_K, int COUNT>
__device__ void multiply(float (&sums)[COUNT], uint64_t a, uint64_t b, bool adds) {
  static_assert(COUNT >= 4 && COUNT <= 128 && (COUNT & (COUNT - 1)) == 0);
  static_assert(sizeof(T) == 2 || (A_ALONG_K && B_ALONG_K));
  FLBENCH_WGMMA_OF(4, "8", "%4, %5", "%6", "%7, %8")
  FLBENCH_WGMMA_OF(8, "16", "%8, %9", "%10", "%11, %12")
  FLBENCH_WGMMA_OF(16, "32", "%16, %17", "%18", "%19, %20")
  FLBENCH_WGMMA_OF(32, "64", "%32, %33", "%34", "%35, %36")
  FLBENCH_WGMMA_OF(64, "128", "%64, %65", "%66", "%67, %68")
  FLBENCH_WGMMA_OF(128, "256", "%128, %129", "%130", "%131, %132")
}

#define FLBENCH_WGMMA_HELD(count, kind, operands, flag, major)                                   \
  asm volatile(                                                                                  \
      "{ .reg .pred adds; setp.ne.b32 adds, " flag ", 0; wgmma.mma_async.sync.aligned.m64n" kind \
      " {" FLBENCH_SUMS_##count "}, " operands ", adds, 1, 1, " major "; }"                      \
      : FLBENCH_BIND_##count(0)                                                                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{adds}), "n"(int{!B_ALONG_K}))
#define FLBENCH_WGMMA_HELD_OF(count, n, operands, flag, major)               \
  if constexpr (COUNT == count && std::is_same_v<T, __half>) {               \
    FLBENCH_WGMMA_HELD(count, n "k16.f32.f16.f16", operands, flag, major);   \
  } else if constexpr (COUNT == count) {                                     \
    FLBENCH_WGMMA_HELD(count, n "k16.f32.bf16.bf16", operands, flag, major); \
  }

/// The same with `a` in four registers: pairs of 16-bit values, in the order of 16 columns of sums.
/// They must not change until the batch is done.
template <class T, bool B_ALONG_K, int COUNT>
__device__ void multiply_held(float (&sums)[COUNT], const uint32_t* a, uint64_t b, bool adds) {
  static_assert((COUNT == 8 || COUNT % 32 == 0) && COUNT <= 128 && sizeof(T) == 2);
  FLBENCH_WGMMA_HELD_OF(8, "16", "{%8, %9, %10, %11}, %12", "%13", "%14")
  FLBENCH_WGMMA_HELD_OF(32, "64", "{%32, %33, %34, %35}, %36", "%37", "%38")
  FLBENCH_WGMMA_HELD_OF(64, "128", "{%64, %65, %66, %67}, %68", "%69", "%70")
  FLBENCH_WGMMA_HELD_OF(96, "192", "{%96, %97, %98, %99}, %100", "%101", "%102")
  FLBENCH_WGMMA_HELD_OF(128, "256", "{%128, %129, %130, %131}, %132", "%133", "%134")
}

/// Starts the products of a whole line of K.
template <class T, bool A_ALONG_K, bool B_ALONG_K, int COUNT>
__device__ void multiply_line(float (&sums)[COUNT], const void* a, const void* b, bool adds) {
  begin_products();
#pragma unroll
  for (int step = 0; step < STEPS_IN_LINE; ++step) {
    multiply<T, A_ALONG_K, B_ALONG_K>(sums, operand<A_ALONG_K>(a, step),
                                      operand<B_ALONG_K>(b, step), adds || step > 0);
  }
}

}  // namespace flbench::gpu::hopper

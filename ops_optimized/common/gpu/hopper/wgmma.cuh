// SPDX-License-Identifier: Apache-2.0
// wgmma: a warpgroup's asynchronous MMA on the tensor cores, of tiles that TMA has loaded.
//
// The accumulator is 64 rows by N columns of fp32, N / 2 to a thread. tile/accumulator.cuh has its
// layout.
#pragma once

#include <type_traits>

#include "ops_optimized/common/gpu/hopper/tma.cuh"

namespace flbench::gpu::hopper {

/// One instruction takes 32 bytes of K, so a k-tile of 128 bytes takes four steps.
constexpr int K_STEPS = 4;
/// The size of a box of 64 rows, which is one warpgroup's A operand for a k-tile.
constexpr int BOX64_BYTES = 64 * SWIZZLE_BYTES;

/// The matrix descriptor of an operand's k-step. A K-major operand has a box row for each m or n.
/// An MN-major one must be 16-bit, and is boxes that are 64 wide in m or n, with a row for each k.
template <bool K_MAJOR, int BOX_BYTES = BOX64_BYTES>
__device__ uint64_t smem_descriptor(const void* boxes, int step) {
  constexpr uint64_t SWIZZLE_128 = uint64_t{1} << 62;
  constexpr uint64_t OUTER_STRIDE = uint64_t{BOX_ALIGNMENT / 16} << 32;
  constexpr uint32_t INNER_STRIDE = (K_MAJOR ? 1 : BOX_BYTES / 16) << 16;
  // The step comes last, so that each one costs a single addition.
  const uint32_t first = INNER_STRIDE | (shared_address(boxes) / 16 & 0x3fff);
  return SWIZZLE_128 | OUTER_STRIDE | (first + step * (K_MAJOR ? 2 : SWIZZLE_BYTES));
}

/// The descriptor of an operand with no swizzle, made of core matrices: 8 by 8 16-bit elements in
/// 128 contiguous bytes. The strides between them, and `offset`, are in bytes.
template <int K_STRIDE, int ROW_STRIDE>
__device__ uint64_t unswizzled_descriptor(const void* core_matrices, int offset = 0) {
  const uint32_t first = K_STRIDE / 16 << 16 | (shared_address(core_matrices) / 16 & 0x3fff);
  return uint64_t{ROW_STRIDE / 16} << 32 | (first + offset / 16);
}

/// Orders earlier register accesses before the wgmmas that follow.
__device__ inline void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Commits a group of wgmmas, and waits for all but the newest `PENDING` groups.
template <int PENDING>
__device__ void wgmma_commit_and_wait() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING)
               : "memory");
}

/// Commits a group of wgmmas, and returns at once.
__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Keeps the compiler from moving work on these registers past this point, either way.
template <int COUNT>
__device__ void fence_operand(float (&acc)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(acc[i])::"memory");
}
template <int COUNT>
__device__ void fence_operand(uint32_t (&pairs)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(pairs[i])::"memory");
}

/// Waits for all but the newest `PENDING` groups.
template <int PENDING>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/// The same, and keeps any use of `acc` below the wait.
template <int PENDING = 0, int COUNT>
__device__ void wgmma_wait(float (&acc)[COUNT]) {
  wgmma_wait<PENDING>();
  fence_operand(acc);
}

// An asm statement needs each register spelt out.
#define FLBENCH_ACC_4 "%0, %1, %2, %3"
#define FLBENCH_ACC_8 FLBENCH_ACC_4 ", %4, %5, %6, %7"
#define FLBENCH_ACC_16 FLBENCH_ACC_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FLBENCH_ACC_24 FLBENCH_ACC_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define FLBENCH_ACC_32 FLBENCH_ACC_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define FLBENCH_ACC_40 FLBENCH_ACC_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define FLBENCH_ACC_48 FLBENCH_ACC_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define FLBENCH_ACC_56 FLBENCH_ACC_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define FLBENCH_ACC_64 FLBENCH_ACC_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define FLBENCH_ACC_72 FLBENCH_ACC_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define FLBENCH_ACC_80 FLBENCH_ACC_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define FLBENCH_ACC_88 FLBENCH_ACC_80 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define FLBENCH_ACC_96 FLBENCH_ACC_88 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define FLBENCH_ACC_104 FLBENCH_ACC_96 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define FLBENCH_ACC_112 FLBENCH_ACC_104 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define FLBENCH_ACC_120 FLBENCH_ACC_112 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define FLBENCH_ACC_128 FLBENCH_ACC_120 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define FLBENCH_BIND_AT(i) "+f"(acc[i]), "+f"(acc[i + 1]), "+f"(acc[i + 2]), "+f"(acc[i + 3])
#define FLBENCH_BIND_4 FLBENCH_BIND_AT(0)
#define FLBENCH_BIND_8 FLBENCH_BIND_4, FLBENCH_BIND_AT(4)
#define FLBENCH_BIND_16 FLBENCH_BIND_8, FLBENCH_BIND_AT(8), FLBENCH_BIND_AT(12)
#define FLBENCH_BIND_24 FLBENCH_BIND_16, FLBENCH_BIND_AT(16), FLBENCH_BIND_AT(20)
#define FLBENCH_BIND_32 FLBENCH_BIND_24, FLBENCH_BIND_AT(24), FLBENCH_BIND_AT(28)
#define FLBENCH_BIND_40 FLBENCH_BIND_32, FLBENCH_BIND_AT(32), FLBENCH_BIND_AT(36)
#define FLBENCH_BIND_48 FLBENCH_BIND_40, FLBENCH_BIND_AT(40), FLBENCH_BIND_AT(44)
#define FLBENCH_BIND_56 FLBENCH_BIND_48, FLBENCH_BIND_AT(48), FLBENCH_BIND_AT(52)
#define FLBENCH_BIND_64 FLBENCH_BIND_56, FLBENCH_BIND_AT(56), FLBENCH_BIND_AT(60)
#define FLBENCH_BIND_72 FLBENCH_BIND_64, FLBENCH_BIND_AT(64), FLBENCH_BIND_AT(68)
#define FLBENCH_BIND_80 FLBENCH_BIND_72, FLBENCH_BIND_AT(72), FLBENCH_BIND_AT(76)
#define FLBENCH_BIND_88 FLBENCH_BIND_80, FLBENCH_BIND_AT(80), FLBENCH_BIND_AT(84)
#define FLBENCH_BIND_96 FLBENCH_BIND_88, FLBENCH_BIND_AT(88), FLBENCH_BIND_AT(92)
#define FLBENCH_BIND_104 FLBENCH_BIND_96, FLBENCH_BIND_AT(96), FLBENCH_BIND_AT(100)
#define FLBENCH_BIND_112 FLBENCH_BIND_104, FLBENCH_BIND_AT(104), FLBENCH_BIND_AT(108)
#define FLBENCH_BIND_120 FLBENCH_BIND_112, FLBENCH_BIND_AT(112), FLBENCH_BIND_AT(116)
#define FLBENCH_BIND_128 FLBENCH_BIND_120, FLBENCH_BIND_AT(120), FLBENCH_BIND_AT(124)
#define FLBENCH_WGMMA_SS(count, kind, operands, flag, rest)                           \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " flag                           \
               ", 0; wgmma.mma_async.sync.aligned.m64n" kind " {" FLBENCH_ACC_##count \
               "}, " operands ", adds, 1, 1" rest "; }"                               \
               : FLBENCH_BIND_##count                                                 \
               : "l"(a), "l"(b), "r"(int{accumulate}), "n"(int{!A_K_MAJOR}), "n"(int{!B_K_MAJOR}))
#define FLBENCH_WGMMA_SS_OF(count, n, operands, flag, majors)                    \
  if constexpr (COUNT == count && std::is_same_v<T, __half>) {                   \
    FLBENCH_WGMMA_SS(count, n "k16.f32.f16.f16", operands, flag, ", " majors);   \
  } else if constexpr (COUNT == count && std::is_same_v<T, __nv_bfloat16>) {     \
    FLBENCH_WGMMA_SS(count, n "k16.f32.bf16.bf16", operands, flag, ", " majors); \
  } else if constexpr (COUNT == count && std::is_same_v<T, float>) {             \
    FLBENCH_WGMMA_SS(count, n "k8.f32.tf32.tf32", operands, flag, "");           \
  } else if constexpr (COUNT == count) {                                         \
    FLBENCH_WGMMA_SS(count, n "k32.f32.e4m3.e4m3", operands, flag, "");          \
  }

/// Issues acc = a b', or acc += a b', with both operands in shared memory. A one-byte `T` is e4m3,
/// and float is TF32.
template <class T, bool A_K_MAJOR, bool B_K_MAJOR, int COUNT>
__device__ void wgmma_ss(float (&acc)[COUNT], uint64_t a, uint64_t b, bool accumulate) {
  static_assert(COUNT == 4 || (COUNT % 8 == 0 && COUNT <= 128));
  static_assert(sizeof(T) == 2 || (A_K_MAJOR && B_K_MAJOR));
  FLBENCH_WGMMA_SS_OF(4, "8", "%4, %5", "%6", "%7, %8")
  FLBENCH_WGMMA_SS_OF(8, "16", "%8, %9", "%10", "%11, %12")
  FLBENCH_WGMMA_SS_OF(16, "32", "%16, %17", "%18", "%19, %20")
  FLBENCH_WGMMA_SS_OF(24, "48", "%24, %25", "%26", "%27, %28")
  FLBENCH_WGMMA_SS_OF(32, "64", "%32, %33", "%34", "%35, %36")
  FLBENCH_WGMMA_SS_OF(40, "80", "%40, %41", "%42", "%43, %44")
  FLBENCH_WGMMA_SS_OF(48, "96", "%48, %49", "%50", "%51, %52")
  FLBENCH_WGMMA_SS_OF(56, "112", "%56, %57", "%58", "%59, %60")
  FLBENCH_WGMMA_SS_OF(64, "128", "%64, %65", "%66", "%67, %68")
  FLBENCH_WGMMA_SS_OF(72, "144", "%72, %73", "%74", "%75, %76")
  FLBENCH_WGMMA_SS_OF(80, "160", "%80, %81", "%82", "%83, %84")
  FLBENCH_WGMMA_SS_OF(88, "176", "%88, %89", "%90", "%91, %92")
  FLBENCH_WGMMA_SS_OF(96, "192", "%96, %97", "%98", "%99, %100")
  FLBENCH_WGMMA_SS_OF(104, "208", "%104, %105", "%106", "%107, %108")
  FLBENCH_WGMMA_SS_OF(112, "224", "%112, %113", "%114", "%115, %116")
  FLBENCH_WGMMA_SS_OF(120, "240", "%120, %121", "%122", "%123, %124")
  FLBENCH_WGMMA_SS_OF(128, "256", "%128, %129", "%130", "%131, %132")
}

#define FLBENCH_WGMMA_RS(count, kind, operands, flag, rest)                                \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " flag                                \
               ", 0; wgmma.mma_async.sync.aligned.m64n" kind " {" FLBENCH_ACC_##count      \
               "}, " operands ", adds, 1, 1" rest "; }"                                    \
               : FLBENCH_BIND_##count                                                      \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}), \
                 "n"(int{!B_K_MAJOR}))
#define FLBENCH_WGMMA_RS_OF(count, n, operands, flag, major)                    \
  if constexpr (COUNT == count && std::is_same_v<T, __half>) {                  \
    FLBENCH_WGMMA_RS(count, n "k16.f32.f16.f16", operands, flag, ", " major);   \
  } else if constexpr (COUNT == count && sizeof(T) == 2) {                      \
    FLBENCH_WGMMA_RS(count, n "k16.f32.bf16.bf16", operands, flag, ", " major); \
  } else if constexpr (COUNT == count) {                                        \
    FLBENCH_WGMMA_RS(count, n "k32.f32.e4m3.e4m3", operands, flag, "");         \
  }

/// The same with A in four registers, as 16-bit pairs in the layout of 16 accumulator columns. They
/// must not change until the group has completed.
template <class T, bool B_K_MAJOR, int COUNT>
__device__ void wgmma_rs(float (&acc)[COUNT], const uint32_t* a, uint64_t b, bool accumulate) {
  static_assert((sizeof(T) == 2 || (sizeof(T) == 1 && B_K_MAJOR)) && COUNT <= 128);
  static_assert(COUNT == 8 || COUNT == 16 || COUNT == 40 || COUNT == 48 || COUNT % 32 == 0);
  FLBENCH_WGMMA_RS_OF(8, "16", "{%8, %9, %10, %11}, %12", "%13", "%14")
  FLBENCH_WGMMA_RS_OF(16, "32", "{%16, %17, %18, %19}, %20", "%21", "%22")
  FLBENCH_WGMMA_RS_OF(32, "64", "{%32, %33, %34, %35}, %36", "%37", "%38")
  FLBENCH_WGMMA_RS_OF(40, "80", "{%40, %41, %42, %43}, %44", "%45", "%46")
  FLBENCH_WGMMA_RS_OF(48, "96", "{%48, %49, %50, %51}, %52", "%53", "%54")
  FLBENCH_WGMMA_RS_OF(64, "128", "{%64, %65, %66, %67}, %68", "%69", "%70")
  FLBENCH_WGMMA_RS_OF(96, "192", "{%96, %97, %98, %99}, %100", "%101", "%102")
  FLBENCH_WGMMA_RS_OF(128, "256", "{%128, %129, %130, %131}, %132", "%133", "%134")
}

/// Fences, and issues the wgmmas of one k-tile.
template <class T, bool A_K_MAJOR, bool B_K_MAJOR, int COUNT>
__device__ void wgmma_k_tile(float (&acc)[COUNT], const void* a, const void* b, bool accumulate) {
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < K_STEPS; ++step) {
    wgmma_ss<T, A_K_MAJOR, B_K_MAJOR>(acc, smem_descriptor<A_K_MAJOR>(a, step),
                                      smem_descriptor<B_K_MAJOR>(b, step), accumulate || step > 0);
  }
}

}  // namespace flbench::gpu::hopper

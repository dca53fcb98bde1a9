// SPDX-License-Identifier: Apache-2.0
// The variant `rounded` of linear attention: the chunked kernels on a model of the tensor cores. It
// rounds where TensorCoreMma does, and so shows their accuracy with no GPU.
#include "ops_optimized/common/gpu/tile/fragment/precise_mma.cuh"
#include "ops_optimized/common/gpu/tile/fragment/simt_mma.cuh"
#include "ops_optimized/linear_attention/gpu/chunked.cuh"
#include "ops_optimized/linear_attention/gpu/multistage_scan.cuh"
#include "ops_spec/linear_attention/packing_check.cuh"

#if FLBENCH_GPU_LANES == 32
namespace flbench::linear_attention {
namespace {

/// It has 13 bits fewer than fp32.
struct Tf32 {
  static float cut(float value) {
    return __uint_as_float(std::bit_cast<uint32_t>(value) & ~0x1fff);
  }

  static float rounded(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return std::isnan(value) ? value : cut(__uint_as_float(bits + 0xfff + (bits >> 13 & 1)));
  }

  static void mma(Acc& acc, Acc a, Acc b) {
    for (Acc* side : {&a, &b}) std::ranges::transform(side->values, side->values, cut);
    SimtMma::mma_precise(acc, a, b);
  }
};

template <class T, DType TYPE>
struct RoundingMma : PreciseMma<Tf32, TYPE> {
  using Element = T;
  struct alignas(4) Pair {
    T x, y;
  };
  using Operand = Fragment<RoundingMma>;
  static constexpr bool ROUNDS = true;
  static constexpr DType DTYPE = TYPE;

  static Pair pair(float x, float y) { return {T(x), T(y)}; }
  static float2 floats(Pair pair) { return {float(pair.x), float(pair.y)}; }
  static void sync() { SimtMma::sync(); }

  static Pair transposed(Pair own) {
    const float2 two = SimtMma::transposed(floats(own));
    return pair(two.x, two.y);
  }

  static void load_if(bool holds, const T* source, Pair& first, Pair& second) {
    if (!holds) return;
    first = {source[0], source[1]};
    second = {source[2], source[3]};
  }

  static void store_if(bool holds, T* target, Pair first, Pair second) {
    if (holds) std::ranges::copy(std::array{first.x, first.y, second.x, second.y}, target);
  }

  template <bool STEP_MAJOR, bool TRANSPOSES, bool IS_B>
  static Operand read(const T* fragment) {
    float wide[AREA];
    std::transform(fragment, fragment + AREA, wide, [](T element) { return float(element); });
    return Operand::of(SimtMma::read<STEP_MAJOR, TRANSPOSES, IS_B>(wide).widened());
  }

  static void mma(Acc& acc, const Operand& a, const Operand& b) {
    SimtMma::mma_precise(acc, a.widened(), b.widened());
  }
};

template <class T, DType DTYPE>
KernelResult run_as(const KernelCall& call, const Recurrence& p) {
  return closed(call, p, Chunked<MultistageScan<RoundingMma<T, DTYPE>>>(call, p, "rounded").run());
}

KernelResult rounded(const KernelCall& call) {
  const Recurrence p(call);
  if (p.dtype == DType::F32 || p.value_width % 4 != 0)
    return declined("it takes 16-bit values in fours");
  return p.dtype == DType::F16 ? run_as<__half, DType::F16>(call, p)
                               : run_as<__nv_bfloat16, DType::BF16>(call, p);
}

#define FLBENCH_ADD(op, kernel) FLBENCH_KERNEL(op, FLBENCH_GPU_PLATFORM, "rounded", kernel)
FLBENCH_EACH_CHUNKED(FLBENCH_ADD_PASS, first_pass, "", FLBENCH_ADD, rounded)
FLBENCH_EACH_CHUNKED(FLBENCH_ADD_PASS, second_pass, "_backward", FLBENCH_ADD, rounded)

}  // namespace
}  // namespace flbench::linear_attention
#endif

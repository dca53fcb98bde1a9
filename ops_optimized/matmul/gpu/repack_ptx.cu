// SPDX-License-Identifier: Apache-2.0
// Repacks the operands that TMA cannot read into aligned workspace. For a large GEMM the copy costs
// a small part of what the faster kernel saves.
#include <stdexcept>

#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/matmul/gpu/kernels.cuh"
#include "ops_optimized/matmul/gpu/tma_operands.cuh"

namespace flbench::matmul {
namespace {

constexpr int REPACKING_THREADS = 256;

/// A thread writes 16 bytes of a row, with zeros past `width`. `from` has a line for each row of
/// the copy.
template <class Word>
__global__ void __launch_bounds__(REPACKING_THREADS)
    copy_lines(Factor from, uint4* to, int64_t count, int lines, int width, int packs) {
  constexpr int N = gpu::PACK_SIZE<Word>;
  const int64_t index = int64_t{blockIdx.x} * REPACKING_THREADS + threadIdx.x;
  if (index >= count) return;
  const int64_t row = index / packs;
  const int first = (index - row * packs) * N;
  const Word* source = from.at<Word>(row / lines, row % lines, first);
  uint32_t words[4] = {};
#pragma unroll
  for (int e = 0; e < N; ++e) {
    const uint32_t bits = first + e < width ? __ldg(source + e * from.k_stride) : 0;
    words[e / (N / 4)] |= bits << e % (N / 4) * 8 * sizeof(Word);
  }
  to[index] = {words[0], words[1], words[2], words[3]};
}

/// Returns an operand that TMA can read. A copy keeps its major order, unless `needs_k_major`.
Factor repacked(const KernelCall& call, const Factor& operand, int bytes, int64_t batches,
                int64_t lines, int64_t k, bool needs_k_major) {
  const std::optional<OperandLayout> layout = layout_of(operand, bytes, batches, lines, k);
  if (layout && (layout->is_k_major || !needs_k_major)) return operand;
  const bool is_k_major = needs_k_major || bytes == 1 || operand.k_stride <= operand.line_stride;
  Factor from = operand;
  if (!is_k_major) {
    std::swap(from.line_stride, from.k_stride);
    std::swap(lines, k);
  }
  const int64_t packs = gpu::ceil_div(k * bytes, hopper::SWIZZLE_BYTES) * 8;
  const int64_t pitch = packs * 16 / bytes;
  const int64_t count = (operand.batch_stride == 0 ? 1 : batches) * lines * packs;
  auto* to = static_cast<uint4*>(call.workspace(count * sizeof(uint4)));
  const KernelResult result = gpu::launch(
      call, "", bytes == 1 ? copy_lines<uint8_t> : copy_lines<uint16_t>,
      gpu::ceil_div(count, REPACKING_THREADS), REPACKING_THREADS, from, to, count, lines, k, packs);
  if (result.code != KernelResult::Ran) throw std::runtime_error(result.text);
  return {to, operand.batch_stride == 0 ? 0 : lines * pitch, is_k_major ? pitch : 1,
          is_k_major ? 1 : pitch};
}

}  // namespace

std::optional<Product> with_aligned_operands(const KernelCall& call, Product p) {
  const DType dtype = call.inputs[0].dtype;
  if (dtype == DType::F32 || p.k == 0 || !hopper::is_usable(call) || Layouts::of(call, p))
    return std::nullopt;
  const int bytes = dtype == DType::F8E4M3 ? 1 : 2;
  p.a = repacked(call, p.a, bytes, p.batches, p.m, p.k, p.ends != nullptr || p.m <= SKINNY_M);
  p.b = repacked(call, p.b, bytes, p.groups, p.n, p.k, p.is_gated());
  if (p.is_gated()) p.up = repacked(call, p.up, bytes, p.groups, p.n, p.k, true);
  return p;
}

}  // namespace flbench::matmul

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

/// A copy that transposes gives neighbouring threads this many lines, so that its reads coalesce.
constexpr int TRANSPOSED_LINES = 16;

/// A thread writes 16 bytes of a row, with zeros past `width`. `from` has a line for each row of
/// the copy. Neighbouring threads take `together` rows, and then the next 16 bytes.
template <class Word>
__global__ void __launch_bounds__(REPACKING_THREADS)
    copy_lines(Factor from, uint4* to, int64_t rows, int lines, int width, int packs,
               int together) {
  constexpr int N = gpu::PACK_SIZE<Word>;
  const int64_t index =
      int64_t{blockIdx.x} * (REPACKING_THREADS / together) + threadIdx.x / together;
  const int64_t group = index / packs;
  const int64_t row = group * together + threadIdx.x % together;
  if (row >= rows) return;
  const int pack = index - group * packs;
  const int first = pack * N;
  const Word* source = from.at<Word>(row / lines, row % lines, first);
  uint32_t words[4] = {};
#pragma unroll
  for (int e = 0; e < N; ++e) {
    const uint32_t bits = first + e < width ? __ldg(source + e * from.k_stride) : 0;
    words[e / (N / 4)] |= bits << e % (N / 4) * 8 * sizeof(Word);
  }
  to[row * packs + pack] = {words[0], words[1], words[2], words[3]};
}

/// Returns an operand that TMA can read. A copy keeps its major order, unless `needs_k_major`.
Factor repacked(const KernelCall& call, const Factor& operand, int bytes, int64_t batches,
                int64_t lines, int64_t k, bool needs_k_major) {
  const std::optional<OperandLayout> layout = layout_of(operand, bytes, batches, lines, k);
  if (layout && (layout->is_k_major || !needs_k_major)) return operand;
  const bool is_k_major = needs_k_major || bytes != 2 || operand.k_stride <= operand.line_stride;
  Factor from = operand;
  if (!is_k_major) {
    std::swap(from.line_stride, from.k_stride);
    std::swap(lines, k);
  }
  const int64_t packs = gpu::ceil_div(k * bytes, hopper::SWIZZLE_BYTES) * 8;
  const int64_t pitch = packs * 16 / bytes;
  const int64_t rows = (operand.batch_stride == 0 ? 1 : batches) * lines;
  const int together = from.line_stride < from.k_stride ? TRANSPOSED_LINES : 1;
  auto* to = static_cast<uint4*>(call.workspace(rows * packs * sizeof(uint4)));
  const auto kernel = bytes == 1   ? copy_lines<uint8_t>
                      : bytes == 2 ? copy_lines<uint16_t>
                                   : copy_lines<uint32_t>;
  const int64_t blocks =
      gpu::ceil_div(gpu::ceil_div(rows, together) * packs, REPACKING_THREADS / together);
  const KernelResult result = gpu::launch(call, "", kernel, blocks, REPACKING_THREADS, from, to,
                                          rows, lines, k, packs, together);
  if (result.code != KernelResult::Ran) throw std::runtime_error(result.text);
  return {to, operand.batch_stride == 0 ? 0 : lines * pitch, is_k_major ? pitch : 1,
          is_k_major ? 1 : pitch};
}

}  // namespace

std::optional<Product> with_aligned_operands(const KernelCall& call, Product p) {
  const int bytes = wgmma_element_bytes(call, p);
  if (bytes == 0 || p.k == 0 || Layouts::of(call, p)) return std::nullopt;
  p.a = repacked(call, p.a, bytes, p.batches, p.m, p.k, p.ends != nullptr);
  p.b = repacked(call, p.b, bytes, p.groups, p.n, p.k, p.is_gated());
  if (p.is_gated()) p.up = repacked(call, p.up, bytes, p.groups, p.n, p.k, true);
  return p;
}

}  // namespace flbench::matmul

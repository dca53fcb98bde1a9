// SPDX-License-Identifier: Apache-2.0
// The pass over a mask tensor. It classes each block, packs a bool mask into bits, and copies a
// bias that TMA cannot read in place. It is bound by memory, and reads what broadcasts only once.
#include "ops_optimized/attention/gpu/wgmma/mask_blocks.cuh"

namespace flbench::attention {
namespace {

/// The mask with no repeats, except that queries or keys that broadcast fill one block.
struct Source {
  explicit Source(const Attention& p) : mask(p.mask), batches(p.batches) {
    if (mask.batch_stride == 0) batches = 1;
    if (mask.head_stride == 0) mask.heads = 1;
    if (mask.row_stride == 0) mask.rows = std::min(mask.rows, MASK_BLOCK);
    if (mask.channel_stride == 0) mask.width = std::min(mask.width, MASK_BLOCK);
  }

  Rows mask;
  int batches;
};

/// HAS_ORDINARY and COVERS_QUERIES, from each lane's key of 32 queries. The values are taken as
/// bf16.
__device__ int bf16_classes(const uint16_t (&values)[LANES]) {
  __shared__ uint32_t covered[WARPGROUP / LANES];
  bool has_ordinary = false;
  uint32_t queries = 0;
#pragma unroll
  for (int i = 0; i < LANES; ++i) {
    const float value = __uint_as_float(values[i] << 16U);
    has_ordinary |= !(value < -1e38F);
    queries |= value > -1e30F ? 1U << i : 0;
  }
  for (int distance = 1; distance < LANES; distance *= 2)
    queries |= __shfl_xor_sync(~0U, queries, distance);
  if (lane() == 0) covered[threadIdx.x / LANES] = queries;
  const int ordinary = __syncthreads_or(has_ordinary) ? MaskBlocks::HAS_ORDINARY : 0;
  const bool covers = ((covered[0] | covered[1]) & (covered[2] | covered[3])) == ~0U;
  return ordinary | (covers ? MaskBlocks::COVERS_QUERIES : 0);
}

/// Hides the blocks that hold only bf16's minimum, as transformers' additive masks do. That is
/// exact if each of their queries sees an ordinary key elsewhere. A warp takes one block of
/// queries.
__global__ void hide_minimum_kernel(uint8_t* classes, int query_blocks, int key_blocks,
                                    bool is_transposed) {
  gpu::grid_dependency_wait();
  gpu::launch_dependents();
  const int own = blockIdx.x % query_blocks;
  uint8_t* first =
      classes + (blockIdx.x - own) * key_blocks + (is_transposed ? own : own * key_blocks);
  const int stride = is_transposed ? query_blocks : 1;
  int all = 0;
  for (int i = lane(); i < key_blocks; i += LANES) all |= first[i * stride];
  if (!__any_sync(~0U, (all & MaskBlocks::COVERS_QUERIES) != 0)) return;
  for (int i = lane(); i < key_blocks; i += LANES) {
    if ((first[i * stride] & MaskBlocks::HAS_ORDINARY) == 0)
      first[i * stride] = MaskBlocks::NEEDS_MASK;
  }
}

/// A thread block takes one block of the mask. Each warp has a square of 32, and a lane one key of
/// it. A bias is `hidden` where it is -inf.
template <class Element>
__global__ void __launch_bounds__(WARPGROUP)
    mask_kernel(const Rows mask, const MaskBlocks::Coord counts, bool is_transposed,
                uint16_t hidden, uint8_t* classes, uint32_t* bits, const Rows copy) {
  constexpr bool IS_BOOL = sizeof(Element) == 1;
  gpu::launch_dependents();
  const int key_blocks = is_transposed ? counts.row : counts.column;
  const int query_blocks = is_transposed ? counts.column : counts.row;
  const int key_block = blockIdx.x % key_blocks;
  const int query_block = blockIdx.x / key_blocks % query_blocks;
  const int plane = blockIdx.x / key_blocks / query_blocks;
  const int batch = plane / counts.head, head = plane % counts.head;
  const int warp = threadIdx.x / LANES;
  const int query = query_block * MASK_BLOCK + warp / 2 * LANES;
  const int key = key_block * MASK_BLOCK + warp % 2 * LANES + lane();

  // What lies past an end repeats the last row or column, which leaves the class as it is.
  const Element* source = mask.at<Element>(batch, head, min(query, mask.rows - 1)) +
                          min(key, mask.width - 1) * mask.channel_stride;
  Element values[LANES];
#pragma unroll
  for (int i = 0; i < LANES; ++i) {
    values[i] = __ldg(source);
    if (query + i + 1 < mask.rows) source += mask.row_stride;
  }

  bool has_visible = false, needs_mask = false;
  int more = 0;
  const int index = is_transposed ? (plane * key_blocks + key_block) * query_blocks + query_block
                                  : static_cast<int>(blockIdx.x);
  if constexpr (IS_BOOL) {
    __shared__ uint32_t squares[MASK_BLOCK][2];
    uint32_t word = 0;
    if (is_transposed) {
#pragma unroll
      for (int i = 0; i < LANES; ++i) word |= values[i] != 0 ? 1U << i : 0;
      squares[warp % 2 * LANES + lane()][warp / 2] = word;
    } else {
#pragma unroll
      for (int i = 0; i < LANES; ++i) {
        const uint32_t row = __ballot_sync(~0U, values[i] != 0);
        if (lane() == i) word = row;
      }
      squares[warp / 2 * LANES + lane()][warp % 2] = word;
    }
    has_visible = word != 0;
    needs_mask = word != ~0U;
    __syncthreads();
    uint32_t own = 0;
#pragma unroll
    for (const int i : {0, 2, 16, 18}) {
      const uint32_t row = squares[warp * WARP_ROWS + Accumulator<MASK_BLOCK>::row(i)][i / 16];
      own |= (row >> lane() % 4 * 2 & 0x03030303U) << MaskBlocks::bit_of(i);
    }
    bits[int64_t{index} * WARPGROUP + threadIdx.x] = own;
  } else {
#pragma unroll
    for (int i = 0; i < LANES; ++i) {
      has_visible |= values[i] != hidden;
      needs_mask |= (values[i] & 0x7fff) != 0;
    }
    if (classes != nullptr) more = bf16_classes(values);
    if (copy.data != nullptr) {
      Element* target = copy.at<Element>(batch, head, query) + key;
#pragma unroll
      for (int i = 0; i < LANES; ++i, target += copy.row_stride) *target = values[i];
    }
  }
  if (classes == nullptr) return;
  const int both = (__syncthreads_or(has_visible) ? MaskBlocks::HAS_VISIBLE : 0) |
                   (__syncthreads_or(needs_mask) ? MaskBlocks::NEEDS_MASK : 0);
  if (threadIdx.x == 0) classes[index] = both | more;
}

/// Contiguous, and padded to whole blocks.
Rows new_copy(const KernelCall& call, const Source& source) {
  Rows copy = source.mask;
  copy.rows = tiles_in(copy.rows, MASK_BLOCK) * MASK_BLOCK;
  copy.width = tiles_in(copy.width, MASK_BLOCK) * MASK_BLOCK;
  copy.channel_stride = 1;
  copy.row_stride = copy.width;
  copy.head_stride = copy.rows * copy.row_stride;
  copy.batch_stride = copy.heads * copy.head_stride;
  copy.data = call.workspace(sizeof(uint16_t) * source.batches * copy.batch_stride);
  return copy;
}

}  // namespace

KernelResult prepare_mask(const KernelCall& call, const Attention& p, Side rows,
                          MaskBlocks& blocks) {
  if (p.mask.data == nullptr) return ran("no mask");
  const Source source(p);
  const int query_blocks = tiles_in(source.mask.rows, MASK_BLOCK);
  const int key_blocks = tiles_in(source.mask.width, MASK_BLOCK);
  const int64_t count = int64_t{source.batches} * source.mask.heads * query_blocks * key_blocks;
  if (count >= 1 << 30) return declined("the mask has 2^30 blocks or more");
  const bool is_transposed = rows == Side::Keys;
  blocks.counts = {source.batches, source.mask.heads, is_transposed ? key_blocks : query_blocks,
                   is_transposed ? query_blocks : key_blocks};
  const auto launch = [&](auto kernel, const Rows& copy) {
    return gpu::launch(call, "mask", kernel, count, WARPGROUP, source.mask, blocks.counts,
                       is_transposed, p.dtype == DType::F16 ? 0xfc00 : 0xff80, blocks.classes,
                       blocks.bits, copy);
  };
  if (p.mask_dtype == DType::Bool) {
    blocks.kind = MaskBlocks::BOOL;
    blocks.bits =
        static_cast<uint32_t*>(call.workspace((sizeof(uint32_t) * WARPGROUP + 1) * count));
    blocks.classes = reinterpret_cast<uint8_t*>(blocks.bits + WARPGROUP * count);
    return launch(mask_kernel<uint8_t>, Rows());
  }
  blocks.kind = MaskBlocks::BIAS;
  const bool is_in_place = suits_tma(source.mask, source.batches);
  const Rows bias = is_in_place ? source.mask : new_copy(call, source);
  blocks.bias = batched_tensor_map(layout_of(bias), source.batches, bias.batch_stride, MASK_BLOCK);
  if (source.mask.heads == 1) blocks.classes = static_cast<uint8_t*>(call.workspace(count));
  if (is_in_place && blocks.classes == nullptr) return ran("in place");
  const KernelResult result = launch(mask_kernel<uint16_t>, is_in_place ? Rows() : bias);
  // A band could hide the ordinary key. f16's minimum is within a score's reach.
  if (result.code != KernelResult::Ran || blocks.classes == nullptr || p.dtype != DType::BF16 ||
      p.left != UNLIMITED || p.right != UNLIMITED)
    return result;
  return gpu::launch_shaped(call, "mask", hide_minimum_kernel, count / key_blocks,
                            {LANES, 0, 1, true}, blocks.classes, query_blocks, key_blocks,
                            is_transposed);
}

}  // namespace flbench::attention

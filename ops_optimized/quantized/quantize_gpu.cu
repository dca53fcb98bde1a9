// SPDX-License-Identifier: Apache-2.0
// Block quantization on a GPU. The bound is memory bandwidth. Against the baseline, each element is
// read once, by vector loads that are all in flight together, and stays in a register until its
// block's scale is known. A thread has runs of 8 elements, so 16 lanes share a block's row.
#include <algorithm>

#include "ops_optimized/activation/swiglu_math.h"
#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/common/gpu/reduce.cuh"
#include "ops_optimized/common/gpu/tile/raster.h"
#include "ops_spec/quantized/fp8_operands.h"

namespace flbench::quantized {
namespace {

constexpr int RUN = 8;
constexpr int RUNS_IN_BLOCK = BLOCK / RUN;
constexpr int THREADS = 256;
constexpr int RUNS = 4;  ///< That a thread has, except in a square block.

using Values = float[RUN];

/// Eight elements as they are loaded. With `IS_PACKED` they are aligned, and all or none are there.
template <class T, bool IS_PACKED>
class Run {
 public:
  __device__ void load(const T* source, int64_t count) {
#pragma unroll
    for (int i = 0; i < PACKS; ++i) {
      if constexpr (IS_PACKED) {
        packs_[i] = count > 0 ? Pack::load(source + i * SIZE) : Pack{};
      } else {
        packs_[i] = Pack::gather(
            [&](int e) { return i * SIZE + e < count ? source[i * SIZE + e] : T(0.0F); });
      }
    }
  }

  __device__ float operator[](int e) const { return packs_[e / SIZE][e % SIZE]; }

  /// So that it waits in its own type, and not as floats.
  __device__ void keep_packed() {
#pragma unroll
    for (Pack& pack : packs_) pack.forget_origin();
  }

 private:
  static constexpr int SIZE = gpu::PACK_SIZE<T>;
  static constexpr int PACKS = RUN / SIZE;
  using Pack = gpu::Pack<T, SIZE>;

  Pack packs_[PACKS];
};

__device__ uint32_t four_codes(const float* values, float factor) {
#if FLBENCH_GPU_PTX && __CUDA_ARCH__ >= 890
  uint32_t codes;
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; "
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
      : "=r"(codes)
      : "f"(values[0] * factor), "f"(values[1] * factor), "f"(values[2] * factor),
        "f"(values[3] * factor));
#else
  uint32_t codes = 0;
#pragma unroll
  for (int e = 0; e < 4; ++e) codes |= uint32_t{to_e4m3(values[e] * factor)} << 8 * e;
#endif
  return codes;
}

template <bool IS_PACKED>
__device__ void store_codes(const Values& values, float factor, uint8_t* target, int64_t count) {
  const uint64_t codes = four_codes(values, factor) | uint64_t{four_codes(values + 4, factor)}
                                                          << 32U;
  if constexpr (IS_PACKED) {
    if (count > 0) *reinterpret_cast<uint64_t*>(target) = codes;
  } else {
#pragma unroll
    for (int e = 0; e < RUN; ++e) {
      if (e < count) target[e] = static_cast<uint8_t>(codes >> 8 * e);
    }
  }
}

/// Unlike fmaxf, it keeps a NaN. Neither argument is negative.
__device__ float larger(float a, float b) {
#if FLBENCH_GPU_PTX && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return size_bits(a) > size_bits(b) ? a : b;
#endif
}

template <class Elements>
__device__ float largest_size(const Elements& values) {
  float largest = fabsf(values[0]);
#pragma unroll
  for (int e = 1; e < RUN; ++e) largest = larger(largest, fabsf(values[e]));
  return largest;
}

/// Of each run's block of one row. The blocks' 16 lanes call it together.
__device__ void find_largest(const Values (&values)[RUNS], float (&largest)[RUNS]) {
#pragma unroll
  for (int i = 0; i < RUNS; ++i) largest[i] = largest_size(values[i]);
#pragma unroll
  for (int distance = 1; distance < RUNS_IN_BLOCK; distance *= 2) {
#pragma unroll
    for (float& own : largest)
      own = larger(own, __shfl_xor_sync(~decltype(__activemask()){}, own, distance));
  }
}

/// The values, and their block's largest, are yet to be multiplied by `factor`.
template <bool IS_PACKED, class T>
__device__ void quantize_run(const Quantization<T>& q, const Values& values, float largest,
                             float factor, unsigned row, unsigned column, int count) {
  const auto width = static_cast<unsigned>(q.width);
  const float scale = q.scale_for(largest * factor);
  if (count > 0 && column % BLOCK == 0)
    q.scales[row * ((width + BLOCK - 1) / BLOCK) + column / BLOCK] = scale;
  store_codes<IS_PACKED>(values, factor * gpu::Math<float>::reciprocal(scale),
                         q.codes + uint64_t{row} * width + column, count);
}

/// The blocks of all the rows are taken as one list. `across` is their count in a row.
template <class T, bool IS_PACKED, bool IS_SWIGLU>
__global__ void __launch_bounds__(THREADS)
    quantize_blocks(const Quantization<T> q, const gpu::tile::Divisor across) {
  constexpr int STEP = THREADS / RUNS_IN_BLOCK;
  Run<T, IS_PACKED> x[RUNS], up[RUNS];
  int rows[RUNS], columns[RUNS], counts[RUNS];
#pragma unroll
  for (int i = 0; i < RUNS; ++i) {
    const int block = (blockIdx.x * RUNS + i) * STEP + threadIdx.x / RUNS_IN_BLOCK;
    rows[i] = block / across;
    columns[i] = (block - rows[i] * across) * BLOCK + threadIdx.x % RUNS_IN_BLOCK * RUN;
    counts[i] = rows[i] < q.rows ? static_cast<int>(q.width) - columns[i] : 0;
    x[i].load(q.x + rows[i] * q.row_stride + columns[i], counts[i]);
    if constexpr (IS_SWIGLU) up[i].load(q.other + rows[i] * q.other_stride + columns[i], counts[i]);
  }
  Values values[RUNS];
#pragma unroll
  for (int i = 0; i < RUNS; ++i) {
#pragma unroll
    for (int e = 0; e < RUN; ++e) {
      values[i][e] = x[i][e];
      if constexpr (IS_SWIGLU) {
        const float gate_and_up[] = {x[i][e], up[i][e]};
        silu::GatedForward<gpu::Math<T>>{}(gate_and_up, values[i] + e);
      }
    }
  }
  float largest[RUNS];
  find_largest(values, largest);
#pragma unroll
  for (int i = 0; i < RUNS; ++i)
    quantize_run<IS_PACKED>(q, values[i], largest[i], 1, rows[i], columns[i], counts[i]);
}

/// A thread block has a row. It holds the row's first part, and reads any rest twice.
template <class T, bool IS_PACKED>
__global__ void __launch_bounds__(gpu::MAX_BLOCK_THREADS)
    normalize_and_quantize(const Quantization<T> q) {
  const int width = static_cast<int>(q.width);
  const int step = blockDim.x * RUN;
  const T* row = q.x + blockIdx.x * q.row_stride;
  Values values[RUNS];
  float largest[RUNS];
  // Multiplies by the weights, and returns the sum of squares.
  const auto load = [&](int first) {
    Run<T, IS_PACKED> x[RUNS], weights[RUNS];
#pragma unroll
    for (int i = 0, column = first + threadIdx.x * RUN; i < RUNS; ++i, column += step) {
      x[i].load(row + column, width - column);
      weights[i].load(q.other + column, width - column);
    }
    float squares = 0;
#pragma unroll
    for (int i = 0; i < RUNS * RUN; ++i) {
      const float own = x[i / RUN][i % RUN];
      squares = fmaf(own, own, squares);
      values[i / RUN][i % RUN] = own * weights[i / RUN][i % RUN];
    }
    find_largest(values, largest);
    return squares;
  };
  float squares = 0;
#pragma unroll 1
  for (int first = RUNS * step; first < width; first += RUNS * step) squares += load(first);
  squares += load(0);
  squares = gpu::ReduceAlongX<FLBENCH_GPU_LANES>().reduce<gpu::Sums<1>>({squares, 0}).first;
  const float rstd = rsqrtf(__fdividef(squares, static_cast<float>(width)) + q.epsilon);
  const auto store = [&](int first) {
#pragma unroll
    for (int i = 0, column = first + threadIdx.x * RUN; i < RUNS; ++i, column += step)
      quantize_run<IS_PACKED>(q, values[i], largest[i], rstd, blockIdx.x, column, width - column);
  };
  store(0);
#pragma unroll 1
  for (int first = RUNS * step; first < width; first += RUNS * step) {
    load(first);
    store(first);
  }
}

struct Largest {
  static constexpr float IDENTITY = 0;
  static constexpr int SUMS = 0;

  template <class Across>
  __device__ static Pair<float> reduce(Pair<float> value, Across across) {
    return {across(value.first, [](float a, float b) { return larger(a, b); }), 0};
  }
};

/// A thread block has one block of 128 by 128.
template <class T, bool IS_PACKED>
__global__ void __launch_bounds__(THREADS) quantize_squares(const Quantization<T> q) {
  constexpr int STEP = THREADS / RUNS_IN_BLOCK;
  const auto across = static_cast<unsigned>(blocks_in(q.width));
  const auto down = static_cast<unsigned>(blocks_in(q.rows));
  const int64_t matrix = blockIdx.x / across / down;
  const int64_t top = int64_t{blockIdx.x / across % down} * BLOCK + threadIdx.x / RUNS_IN_BLOCK;
  const int64_t column = int64_t{blockIdx.x % across} * BLOCK + threadIdx.x % RUNS_IN_BLOCK * RUN;
  const auto count = [&](int i) { return top + i * STEP < q.rows ? q.width - column : 0; };
  Run<T, IS_PACKED> x[BLOCK / STEP];
#pragma unroll
  for (int i = 0; i < BLOCK / STEP; ++i)
    x[i].load(q.x + matrix * q.matrix_stride + (top + i * STEP) * q.row_stride + column, count(i));
  float largest = 0;
#pragma unroll
  for (auto& run : x) {
    largest = larger(largest, largest_size(run));
    run.keep_packed();
  }
  const float scale =
      q.scale_for(gpu::ReduceAlongX<FLBENCH_GPU_LANES>().reduce<Largest>({largest, 0}).first);
  if (threadIdx.x == 0) q.scales[blockIdx.x] = scale;
#pragma unroll
  for (int i = 0; i < BLOCK / STEP; ++i) {
    Values values;
#pragma unroll
    for (int e = 0; e < RUN; ++e) values[e] = x[i][e];
    store_codes<IS_PACKED>(values, gpu::Math<float>::reciprocal(scale),
                           q.codes + (matrix * q.rows + top + i * STEP) * q.width + column,
                           count(i));
  }
}

template <Source SOURCE, bool IS_PACKED, class T>
KernelResult start(const KernelCall& call, const Quantization<T>& q) {
  const char* name = IS_PACKED ? "blocks_in_registers_packed" : "blocks_in_registers";
  const int64_t blocks = call.outputs[1].numel();
  if (blocks >= 1 << 30 || q.width >= 1 << 30) return declined("it has 2^30 blocks or columns");
  if constexpr (SOURCE == Source::RmsNorm) {
    const int64_t warps = gpu::ceil_div(q.width, RUNS * RUN * FLBENCH_GPU_LANES);
    const auto threads =
        static_cast<int>(std::min<int64_t>(warps * FLBENCH_GPU_LANES, gpu::MAX_BLOCK_THREADS));
    return gpu::launch(call, name, normalize_and_quantize<T, IS_PACKED>, q.rows, threads, q);
  } else {
    if (q.block_rows > 1)
      return gpu::launch(call, name, quantize_squares<T, IS_PACKED>, blocks, THREADS, q);
    return gpu::launch(call, name, quantize_blocks < T, IS_PACKED, SOURCE == Source::Swiglu >,
                       gpu::ceil_div(blocks * RUNS_IN_BLOCK, THREADS * RUNS), THREADS, q,
                       gpu::tile::Divisor(static_cast<int>(blocks_in(q.width))));
  }
}

template <Source SOURCE>
KernelResult quantize(const KernelCall& call) {
  return gpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    const Quantization<typename decltype(tag)::Type> q(call);
    const bool is_packed = (q.width | q.matrix_stride | q.row_stride | q.other_stride) % RUN == 0 &&
                           gpu::misalignment(q.x) == 0 && gpu::misalignment(q.other) == 0;
    return is_packed ? start<SOURCE, true>(call, q) : start<SOURCE, false>(call, q);
  });
}

FLBENCH_KERNEL("quantize_fp8", FLBENCH_GPU_PLATFORM, "optimized", quantize<Source::Plain>);
FLBENCH_KERNEL("rms_norm_quantize_fp8", FLBENCH_GPU_PLATFORM, "optimized",
               quantize<Source::RmsNorm>);
FLBENCH_KERNEL("swiglu_quantize_fp8", FLBENCH_GPU_PLATFORM, "optimized", quantize<Source::Swiglu>);

}  // namespace
}  // namespace flbench::quantized

// SPDX-License-Identifier: Apache-2.0
// Reduces the chunks' partial sums of the parameters' gradients, in a fixed order.
#include "ops_optimized/linear_attention/gpu/kernels.cuh"

namespace flbench::linear_attention {
namespace {

constexpr int THREADS = 1024;

/// A block for each head and parameter. Its threads are `channels` across, and share the slots.
__global__ void __launch_bounds__(THREADS)
    reduce_kernel(const Recurrence p, const float* partials, int64_t slots, int channels) {
  __shared__ float sums[THREADS];
  const int head = blockIdx.x / 2;
  const Operand parameter = blockIdx.x % 2 == 0 ? LOG_RATE : p.has(BONUS) ? BONUS : GATE_BIAS;
  float* gradient = parameter == LOG_RATE ? p.out<float>(LOG_RATE)
                    : parameter == BONUS  ? p.out<float>(BONUS)
                                          : p.out<float>(GATE_BIAS);
  if (gradient == nullptr) return;
  float sum = 0;
#pragma unroll 8
  for (int64_t slot = threadIdx.x / channels; slot < slots; slot += THREADS / channels)
    sum += partials[(slot * gridDim.x + blockIdx.x) * channels + threadIdx.x % channels];
  const int count = parameter == LOG_RATE ? 1 : p.gate_width;
  sums[threadIdx.x] = sum;
  for (int half = THREADS / 2; half >= (count == 1 ? 1 : channels); half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x < count) gradient[head * count + threadIdx.x] = sums[threadIdx.x];
}

}  // namespace

float* allocate_partials(const KernelCall& call, const Recurrence& p, int64_t slots, int channels) {
  const int64_t bytes = slots * p.heads * 2 * channels * sizeof(float);
  void* partials = call.workspace(bytes);
  if (p.has(OFFSETS)) cudaMemsetAsync(partials, 0, bytes, static_cast<cudaStream_t>(call.stream));
  return static_cast<float*>(partials);
}

KernelResult reduce_partials(const KernelCall& call, const Recurrence& p, const float* partials,
                             int64_t slots, int channels, const char* name) {
  return gpu::launch(call, name, reduce_kernel, 2 * p.heads, THREADS, p, partials, slots, channels);
}

}  // namespace flbench::linear_attention

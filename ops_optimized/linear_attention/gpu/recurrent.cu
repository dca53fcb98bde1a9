// SPDX-License-Identifier: Apache-2.0
// The fused recurrent form, for decoding. The bound is the state's memory traffic. A block holds 64
// columns of one state in registers for all of its steps, so each element is read once and written
// once, 16 bytes at a time.
#include "ops_optimized/linear_attention/gpu/kernels.cuh"
#include "ops_optimized/linear_attention/gpu/rows.cuh"

namespace flbench::linear_attention {
namespace {

constexpr int ACROSS = 16;  ///< Threads in a row, with four columns each.
constexpr int ROWS = 16;    ///< State rows per thread. A block has a thread for each channel.
constexpr int COLUMNS = 4 * ACROSS;

/// Sums four values over the threads that have the same columns. Each call needs its own `scratch`.
template <int WARPS>
__device__ void reduce_columns(float (&values)[4], float4 (&scratch)[WARPS][ACROSS]) {
#pragma unroll
  for (float& value : values) value += shuffle_xor(value, ACROSS);
  if (lane() < ACROSS)
    scratch[threadIdx.x / LOGICAL_WARP][lane()] = {values[0], values[1], values[2], values[3]};
  __syncthreads();
#pragma unroll
  for (float& value : values) value = 0;
#pragma unroll
  for (const auto& of_warp : scratch) {
    const float4 part = of_warp[threadIdx.x % ACROSS];
    values[0] += part.x, values[1] += part.y, values[2] += part.z, values[3] += part.w;
  }
}

/// A thread's part of a step's operands: one channel, and one of the block's columns.
struct StepOperands {
  StepOperands() = default;

  __device__ StepOperands(const Recurrence& p, int64_t step, int head, int first_column) {
    const auto take = [&](Operand operand, int64_t row) {
      return RawElement::of(p.inputs[operand], p.dtype, row + threadIdx.x);
    };
    if (threadIdx.x < min(COLUMNS, p.value_width - first_column))
      value = take(VALUE, p.value_at(step, head) + first_column);
    if (p.has(BETA)) beta = RawElement::of(p.inputs[BETA], p.beta_dtype, step * p.heads + head);
    if (threadIdx.x >= p.width) return;
    query = take(QUERY, p.key_at(step, head));
    key = take(KEY, p.key_at(step, head));
    if (p.has(GATE))
      gate = RawElement::of(p.inputs[GATE], p.gate_dtype, p.gate_at(step, head, threadIdx.x));
    if (!p.has(PROBE)) return;
    probe = take(PROBE, p.probe_at(step, head));
    writer = take(WRITER, p.probe_at(step, head));
  }

  RawElement query, key, value, gate, beta, probe, writer;
};

template <int THREADS>
__global__ void __launch_bounds__(THREADS, 512 / THREADS) recurrent_kernel(const Recurrence p) {
  constexpr int DOWN = THREADS / ACROSS;
  __shared__ float4 vectors[THREADS];  // by Role
  __shared__ float decays[THREADS];
  __shared__ float4 row_of_values[ACROSS];
  __shared__ float4 scratch[3][THREADS / LOGICAL_WARP][ACROSS];
  const int parts = (p.value_width + COLUMNS - 1) / COLUMNS;
  const int first_column = blockIdx.x % parts * COLUMNS;
  const int column = first_column + threadIdx.x % ACROSS * 4;
  const int columns = p.value_width - column;
  const int head = blockIdx.x / parts % p.heads;
  const int64_t sequence = blockIdx.x / parts / p.heads;
  const int first_row = threadIdx.x / ACROSS;
  const int64_t first = p.state_at(sequence, head) + first_row * p.value_width + column;
  // Calls `visit(r, n, at)` for every `stride`th of the thread's elements.
  const auto each = [&](int stride, auto visit) {
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        if (n % stride == 0 && n < columns && r * DOWN < p.width - first_row)
          visit(r, n, r * DOWN * p.value_width + n);
      }
    }
  };
  const bool is_delta = p.rule == Rule::Delta;

  // These loads go ahead of the state's, so that a block waits for memory only once.
  const Span steps = p.steps_of(sequence);
  StepOperands given =
      steps.count > 0 ? StepOperands(p, steps.first, head, first_column) : StepOperands();
  float state[ROWS][4] = {};
  if (p.has(STATE)) {
    const float* source = p.in<float>(STATE) + first;
    if (p.value_width % 4 == 0) {
      each(4, [&](int r, int /*n*/, int at) {
        const float4 four = __ldg(reinterpret_cast<const float4*>(source + at));
        state[r][0] = four.x, state[r][1] = four.y, state[r][2] = four.z, state[r][3] = four.w;
      });
    } else {
      each(1, [&](int r, int n, int at) { state[r][n] = source[at]; });
    }
  }

  for (int64_t step = steps.first; step < steps.first + steps.count; ++step) {
    if (step != steps.first) given = StepOperands(p, step, head, first_column);
    const int c = threadIdx.x;
    const float beta = given.beta.as(p.beta_dtype);
    const float key = given.key.as(p.dtype);
    float log_decay = given.gate.as(p.gate_dtype);
    if (p.has(LOG_RATE) && c < p.width) log_decay = p.activation(head, c)(log_decay).log_decay;
    const float decay = expf(log_decay);
    vectors[c] = {given.query.as(p.dtype), is_delta ? key * decay : given.probe.as(p.dtype),
                  is_delta ? key : given.writer.as(p.dtype), is_delta ? 0 : key};
    decays[c] = decay;
    if (c < COLUMNS) reinterpret_cast<float*>(row_of_values)[c] = given.value.as(p.dtype);
    __syncthreads();

    float v_new[4] = {};
    float squares[4] = {};
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const float4 row = vectors[first_row + r * DOWN];
      squares[0] += row.x * row.x;
      squares[1] += row.z * row.z;
#pragma unroll
      for (int n = 0; n < 4; ++n) v_new[n] += row.y * state[r][n];
    }
    reduce_columns(v_new, scratch[0]);
    if (p.normalizes) reduce_columns(squares, scratch[1]);
    const float of_query = p.normalizes ? rsqrtf(squares[0] + NORM_EPSILON) : 1;
    const float of_key = p.normalizes ? rsqrtf(squares[1] + NORM_EPSILON) : 1;
    const float4 four = row_of_values[c % ACROSS];
    const float values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if (is_delta) v_new[n] = beta * of_key * (values[n] - of_key * v_new[n]);
    }
    float out[4] = {};
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const float4 row = vectors[first_row + r * DOWN];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        state[r][n] =
            decays[first_row + r * DOWN] * state[r][n] + row.z * v_new[n] + row.w * values[n];
        out[n] += row.x * state[r][n];
      }
    }
    reduce_columns(out, scratch[2]);
    const float own = first_row == 0   ? out[0]
                      : first_row == 1 ? out[1]
                      : first_row == 2 ? out[2]
                                       : out[3];
    if (first_row < min(4, columns))
      Any::write(p.outputs[OUT], p.dtype, p.value_at(step, head) + column + first_row,
                 own * p.scale * of_query);
  }

  if (p.outputs[FINAL_STATE] == nullptr) return;
  float* target = p.out<float>(FINAL_STATE) + first;
  if (p.value_width % 4 == 0) {
    each(4, [&](int r, int /*n*/, int at) {
      *reinterpret_cast<float4*>(target + at) = {state[r][0], state[r][1], state[r][2],
                                                 state[r][3]};
    });
  } else {
    each(1, [&](int r, int n, int at) { target[at] = state[r][n]; });
  }
}

}  // namespace

KernelResult recurrent(const KernelCall& call, const Recurrence& p) {
  const int threads = p.width <= 64 ? 64 : p.width <= 128 ? 128 : 256;
  const auto kernel = threads == 64    ? recurrent_kernel<64>
                      : threads == 128 ? recurrent_kernel<128>
                                       : recurrent_kernel<256>;
  const int64_t blocks = p.packing.sequences * p.heads * gpu::ceil_div(p.value_width, COLUMNS);
  return gpu::launch(call, "state_in_registers", kernel, blocks, threads, p);
}

}  // namespace flbench::linear_attention

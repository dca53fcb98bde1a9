// SPDX-License-Identifier: Apache-2.0
// Decoding, which is bound by the state's traffic. A block holds 64 columns of one state in
// registers for all of its steps, so each element is read once and written once, 16 bytes at a
// time.
#include "ops_optimized/linear_attention/gpu/kernels.cuh"
#include "ops_optimized/linear_attention/gpu/rows.cuh"

namespace flbench::linear_attention {
namespace {

constexpr int ACROSS = 16;  ///< Threads in a row, with four columns each.
constexpr int DOWN = 16;
constexpr int THREADS = ACROSS * DOWN;
constexpr int COLUMNS = 4 * ACROSS;

/// Sums four values over the threads that have the same columns. Each call needs its own `room`.
__device__ void sum_down(float (&values)[4], float4 (&room)[THREADS / TEAM][ACROSS]) {
#pragma unroll
  for (float& value : values) value += from_lane(value, ACROSS);
  if (own_lane() < ACROSS)
    room[threadIdx.x / TEAM][own_lane()] = {values[0], values[1], values[2], values[3]};
  __syncthreads();
#pragma unroll
  for (float& value : values) value = 0;
#pragma unroll
  for (const auto& of_team : room) {
    const float4 part = of_team[threadIdx.x % ACROSS];
    values[0] += part.x, values[1] += part.y, values[2] += part.z, values[3] += part.w;
  }
}

template <int ROWS>
__global__ void __launch_bounds__(THREADS, ROWS <= 8 ? 3 : 1) step_through(const Recurrence p) {
  __shared__ float4 vectors[MAX_WIDTH];  // by Role
  __shared__ float decays[MAX_WIDTH];
  __shared__ float4 rooms[3][THREADS / TEAM][ACROSS];
  const int parts = (p.value_width + COLUMNS - 1) / COLUMNS;
  const int column = blockIdx.x % parts * COLUMNS + threadIdx.x % ACROSS * 4;
  const int columns = p.value_width - column;
  const int head = blockIdx.x / parts % p.heads;
  const int64_t sequence = blockIdx.x / parts / p.heads;
  const int first_row = threadIdx.x / ACROSS;
  const int64_t first = p.state_at(sequence, head) + first_row * p.value_width + column;
  const bool is_whole = columns > 0 && p.value_width % 4 == 0;
  const bool is_delta = p.rule == Rule::Delta;

  float state[ROWS][4] = {};
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    if (!p.has(STATE) || first_row + r * DOWN >= p.width) continue;
    const float* source = p.in<float>(STATE) + first + r * DOWN * p.value_width;
    if (is_whole) {
      const float4 four = __ldg(reinterpret_cast<const float4*>(source));
      state[r][0] = four.x, state[r][1] = four.y, state[r][2] = four.z, state[r][3] = four.w;
    } else {
#pragma unroll
      for (int n = 0; n < 4; ++n) state[r][n] = n < columns ? source[n] : 0;
    }
  }

  const Span steps = p.steps_of(sequence);
  for (int64_t step = steps.first; step < steps.first + steps.count; ++step) {
    const auto given = [&](Operand operand, int64_t at) {
      return Any::read(p.inputs[operand], p.dtype, at);
    };
    float values[4];
#pragma unroll
    for (int n = 0; n < 4; ++n)
      values[n] = n < columns ? given(VALUE, p.value_at(step, head) + column + n) : 0;
    const float beta =
        is_delta ? Any::read(p.inputs[BETA], p.beta_dtype, step * p.heads + head) : 0;
    const int c = threadIdx.x;
    float4 own = {0, 0, 0, 0};
    float decay = 1;
    if (c < p.width) {
      own.x = given(QUERY, p.key_at(step, head) + c);
      const float key = given(KEY, p.key_at(step, head) + c);
      if (p.has(GATE)) {
        const float gate = Any::read(p.inputs[GATE], p.gate_dtype, p.gate_at(step, head, c));
        decay = expf(p.activation(head, c)(gate).log_decay);
      }
      own.y = is_delta ? key * decay : given(PROBE, p.probe_at(step, head) + c);
      own.z = is_delta ? key : given(WRITER, p.probe_at(step, head) + c);
      own.w = is_delta ? 0 : key;
    }
    vectors[c] = own;
    decays[c] = decay;
    __syncthreads();

    float written[4] = {};
    float squares[4] = {};
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const float4 row = vectors[first_row + r * DOWN];
      squares[0] += row.x * row.x;
      squares[1] += row.z * row.z;
#pragma unroll
      for (int n = 0; n < 4; ++n) written[n] += row.y * state[r][n];
    }
    sum_down(written, rooms[0]);
    if (p.normalizes) sum_down(squares, rooms[1]);
    const float of_query = p.normalizes ? rsqrtf(squares[0] + NORM_EPSILON) : 1;
    const float of_key = p.normalizes ? rsqrtf(squares[1] + NORM_EPSILON) : 1;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if (is_delta) written[n] = beta * of_key * (values[n] - of_key * written[n]);
    }
    float out[4] = {};
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const float4 row = vectors[first_row + r * DOWN];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        state[r][n] =
            decays[first_row + r * DOWN] * state[r][n] + row.z * written[n] + row.w * values[n];
        out[n] += row.x * state[r][n];
      }
    }
    sum_down(out, rooms[2]);
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if (first_row == n && n < columns)
        Any::write(p.outputs[OUT], p.dtype, p.value_at(step, head) + column + n,
                   out[n] * p.scale * of_query);
    }
  }

#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    if (p.outputs[FINAL_STATE] == nullptr || first_row + r * DOWN >= p.width) continue;
    float* target = p.out<float>(FINAL_STATE) + first + r * DOWN * p.value_width;
    if (is_whole) {
      *reinterpret_cast<float4*>(target) = {state[r][0], state[r][1], state[r][2], state[r][3]};
    } else {
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        if (n < columns) target[n] = state[r][n];
      }
    }
  }
}

}  // namespace

KernelResult recurrent(const KernelCall& call, const Recurrence& p) {
  const auto kernel = p.width <= 64    ? step_through<4>
                      : p.width <= 128 ? step_through<8>
                                       : step_through<16>;
  const int64_t blocks = p.packing.sequences * p.heads * gpu::ceil_div(p.value_width, COLUMNS);
  return gpu::launch(call, "state_in_registers", kernel, blocks, THREADS, p);
}

}  // namespace flbench::linear_attention

// SPDX-License-Identifier: Apache-2.0
// The inter-chunk scan, which carries a state through a sequence's chunks, or its gradient back. A
// block has some value columns of one head, 16 for each warp. This is a warp's part, whichever
// pipeline feeds it.
#pragma once

#include "ops_optimized/linear_attention/gpu/segments.cuh"
#include "ops_optimized/linear_attention/gpu/state.cuh"

namespace flbench::linear_attention {

/// Four warps have a warp scheduler each. With plenty of blocks, more share one load of the chunks.
template <class Gemm>
int scan_warps(const KernelCall& call, const Recurrence& p, int segments) {
  const bool is_full = 2 * p.packing.sequences * segments * p.heads > call.device->processors;
  return std::min<int>(gpu::ceil_div(p.value_width, SIDE * Gemm::WARPS) * Gemm::WARPS,
                       is_full ? MAX_SCAN_WARPS : 4);
}

/// What a scan saves for the backward, for each slot, head and value tile: the chunk's first state,
/// and then its U, as steps by columns. A reverse scan saves the matching gradients.
template <class Mma>
struct ChunkStates {
  __host__ __device__ int64_t count(int64_t chunks) const {
    return chunks * v_tiles * (fragments + 1) * LOGICAL_WARP;
  }
  __device__ Fragment<Mma>* state(int64_t chunk, int v_tile) const {
    return data + count(chunk) + v_tile * (fragments + 1) * LOGICAL_WARP;
  }
  __device__ Fragment<Mma>* v_new(int64_t chunk, int v_tile) const {
    return state(chunk, v_tile) + fragments * LOGICAL_WARP;
  }

  Fragment<Mma>* data;
  int v_tiles, fragments;
};

/// One stage of a block's pipeline: a WY chunk, then each warp's value tile.
template <class Mma>
__host__ __device__ int stage_bytes(int wy_bytes, int warps) {
  return wy_bytes + warps * AREA * sizeof(typename Mma::Element);
}

/// A forward scan writes the output or saves the chunk states. A backward scan writes dv and saves.
enum class ScanMode { Output, States, Backward };

/// One launch of a scan. A States or Backward scan with nowhere to save is local: see segments.cuh.
template <class Mma>
struct ScanParams {
  const char* wy_chunks;
  ChunkStates<Mma> saved;
  Segments segments;
  int v_tiles;  ///< Those past `saved.v_tiles` are columns of the identity.
  int stages;
};

/// `iteration` counts the chunks in the order in which the scan takes them.
template <class Gemm, int FRAGMENTS, ScanMode MODE>
class WarpScan {
 public:
  using Mma = typename Gemm::WarpMma;

  /// With a `rule` that the compiler knows, a chunk's work has no branch.
  __device__ WarpScan(const Recurrence& p, Rule rule, const ScanParams<Mma>& params)
      : p_(p),
        rule_(rule),
        params_(params),
        parts_((params.v_tiles + warps() - 1) / warps()),
        head_(blockIdx.x / parts_ % p.heads),
        segment_(blockIdx.x / parts_ / p.heads),
        // A spare warp repeats the last one's work.
        v_tile_index_(
            min(blockIdx.x % parts_ * warps() + threadIdx.x / LOGICAL_WARP, params.v_tiles - 1)),
        steps_(params.segments.steps_of(p.steps_of(sequence()), own_segment())),
        first_slot_(p.packing.first_slot(sequence(), CHUNK, p.repeats) +
                    params.segments.first_chunk(p.steps_of(sequence()), own_segment())),
        v_tile_(p, head_, v_tile_index_ * SIDE) {}

  __device__ static int warps() { return blockDim.x / LOGICAL_WARP; }
  __device__ int chunks() const { return (steps_.count + CHUNK - 1) / CHUNK; }

  /// The range of a WY chunk's bytes that the scan needs.
  __device__ int first_byte() const { return HAS_OUTPUT ? 0 : layout().common_start(); }
  __device__ int end_byte() const { return layout().bytes(rule_); }

  __device__ const char* wy_of(int iteration) const {
    return params_.wy_chunks + index(iteration) * end_byte();
  }

  /// A stage in the block's shared memory.
  __device__ char* stage(int n) const {
    return reinterpret_cast<char*>(gpu::dynamic_memory()) +
           n * stage_bytes<Mma>(end_byte(), warps());
  }

  /// Starts to copy the thread's part of v or dout. After the last chunk it copies nothing.
  __device__ void fetch_rows(int iteration, char* stage) const {
    Span own = chunk_of(steps_, number(iteration));
    if (IS_BACKWARD && iteration >= chunks()) own = {0, 0};
    v_tile_.fetch(IS_BACKWARD ? DOUT : VALUE,
                  IS_BACKWARD ? StepMask::queries(p_, own) : StepMask::every(own), own_rows(stage));
  }

  __device__ void start() {
    const float* states = params_.segments.count == 1 ? p_.in<float>(IS_BACKWARD ? DSTATE : STATE)
                          : is_local()                ? nullptr
                                                      : params_.segments.states;
    state_.load(columns_of(p_, states, segment_, head_, v_tile_index_ * SIDE));
    if (MODE == ScanMode::States && identity_column() >= 0) state_.add_identity(identity_column());
  }

  __device__ void process(int iteration, char* stage) {
    const Span own = chunk_of(steps_, number(iteration));
    const StepMask results = IS_BACKWARD ? StepMask::every({own.first, is_local() ? 0 : own.count})
                                         : StepMask::queries(p_, own);
    const bool saves_states = MODE != ScanMode::Output && !is_local();
    const WyChunk<Mma> wy{stage, FRAGMENTS};
    if (saves_states) state_.save(params_.saved.state(index(iteration), v_tile_index_));
    const Fragment<Mma> rows = ValueTile<Mma>::fetched(own_rows(stage)).transposed();
    const auto step = IS_BACKWARD ? state_.backward(rule_, wy, rows)
                                  : state_.forward(rule_, HAS_OUTPUT, wy, rows);
    if constexpr (HAS_OUTPUT) {
      v_tile_.store(p_.outputs[IS_BACKWARD ? int{VALUE} : int{OUT}], results,
                    Fragment<Mma>::of(step.result).transposed());
    }
    if constexpr (MODE == ScanMode::Output) {
      state_.wait_for_writes();
    } else {
      const Fragment<Mma> v_new = Fragment<Mma>::of(step.v_new).transposed();
      state_.wait_for_writes();
      if (saves_states) params_.saved.v_new(index(iteration), v_tile_index_)[lane()] = v_new;
    }
  }

  __device__ void finish() {
    gpu::async_copy::wait<0>();
    const Segments& segments = params_.segments;
    const bool is_last = own_segment() == (IS_BACKWARD ? 0 : segments.count - 1);
    float* result = p_.out<float>(IS_BACKWARD ? int{STATE} : int{FINAL_STATE});
    StateColumns<float> end =
        is_local() ? columns_of(p_, segments.states, segment_, head_, v_tile_index_ * SIDE)
                   : columns_of(p_, HAS_OUTPUT && is_last ? result : nullptr, sequence(), head_,
                                v_tile_index_ * SIDE);
    if (MODE == ScanMode::States && identity_column() >= 0)
      end = {segments.map(p_, segment_, head_), segments.side, segments.side, identity_column()};
    state_.store(end);
  }

 private:
  static constexpr bool IS_BACKWARD = MODE == ScanMode::Backward;
  static constexpr bool HAS_OUTPUT = MODE != ScanMode::States;

  __device__ static WyChunk<Mma> layout() { return {nullptr, FRAGMENTS}; }
  __device__ int sequence() const { return segment_ / params_.segments.count; }
  __device__ int own_segment() const { return segment_ % params_.segments.count; }
  __device__ bool is_local() const {
    return MODE != ScanMode::Output && params_.saved.data == nullptr;
  }
  __device__ int identity_column() const { return (v_tile_index_ - params_.saved.v_tiles) * SIDE; }
  __device__ int number(int iteration) const {
    return IS_BACKWARD ? chunks() - 1 - iteration : iteration;
  }
  __device__ int64_t index(int iteration) const {
    return (first_slot_ + number(iteration)) * p_.heads + head_;
  }

  __device__ typename ValueTile<Mma>::Four* own_rows(char* stage) const {
    return reinterpret_cast<typename ValueTile<Mma>::Four*>(stage + end_byte()) +
           threadIdx.x / LOGICAL_WARP * 2 * LOGICAL_WARP + lane();
  }

  const Recurrence& p_;
  Rule rule_;
  const ScanParams<Mma>& params_;
  int parts_, head_;
  int segment_;  ///< Its index among the segments of all sequences.
  int v_tile_index_;
  Span steps_;
  int64_t first_slot_;
  ValueTile<Mma> v_tile_;
  ChunkState<Gemm, FRAGMENTS> state_;
};

}  // namespace flbench::linear_attention

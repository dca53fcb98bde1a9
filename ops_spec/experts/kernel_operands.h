// SPDX-License-Identifier: Apache-2.0
// The kernels between an expert layer's grouped GEMMs.
//
// A *pair* is a token and one of its top_k experts. `places` is [tokens, top_k] of int32: each
// pair's row once they are sorted by expert, stably, or NOWHERE for a pair with no expert. No
// kernel reads or writes a row that no pair has. All operands are contiguous, and `weights`, the
// routing weights, are f32.
//
//   moe:sort            expert ids, of int64           ->  places, each expert's end [experts]
//   moe:spread          [tokens, width], places        ->  [pairs, width], a copy for each pair
//   moe:combine         [pairs, width], places         ->  [tokens, width], each token's sum
//   moe:gate            inner, places, weights         ->  hidden
//   moe_backward:gate   inner, places, weights, dh     ->  hidden, dinner, dweights
//
// `inner` is [pairs, 2 width], the gate and then up. hidden = weight activation(gate) up, and dh is
// its gradient. The gate kernels' scalar is the Activation.
#pragma once

#include "flbench/kernel.h"

namespace flbench::experts {

enum class Activation : int32_t { Silu, Gelu, GeluTanh };

constexpr int32_t NOWHERE = -1;

/// The operands of moe:sort.
struct Routing {
  explicit Routing(const KernelCall& call)
      : ids(call.inputs[0].as<int64_t>()),
        places(call.outputs[0].as<int32_t>()),
        ends(call.outputs[1].as<int32_t>()),
        pairs(call.inputs[0].numel()),
        experts(call.outputs[1].numel()) {}

  const int64_t* ids;
  int32_t *places, *ends;
  int64_t pairs, experts;
};

/// The operands of moe:spread and moe:combine.
template <class T>
struct Move {
  explicit Move(const KernelCall& call)
      : from(call.inputs[0].as<T>()),
        to(call.outputs[0].as<T>()),
        places(call.inputs[1].as<int32_t>()),
        tokens(call.inputs[1].sizes[0]),
        top_k(call.inputs[1].sizes[1]),
        width(call.inputs[0].sizes[1]) {}

  const T* from;
  T* to;
  const int32_t* places;
  int64_t tokens, top_k, width;
};

/// The operands of the gate kernels. The gradients are null in the forward.
template <class T>
struct Gate {
  explicit Gate(const KernelCall& call)
      : inner(call.inputs[0].as<T>()),
        places(call.inputs[1].as<int32_t>()),
        weights(call.inputs[2].as<float>()),
        hidden(call.outputs[0].as<T>()),
        pairs(call.outputs[0].sizes[0]),
        width(call.outputs[0].sizes[1]),
        activation(static_cast<Activation>(call.scalars[0].integer)) {
    if (call.output_count == 1) return;
    dh = call.inputs[3].as<T>();
    dinner = call.outputs[1].as<T>();
    dweights = call.outputs[2].as<float>();
  }

  const T* inner;
  const int32_t* places;
  const float* weights;
  T* hidden;
  int64_t pairs, width;
  Activation activation;
  const T* dh = nullptr;
  T* dinner = nullptr;
  float* dweights = nullptr;
};

}  // namespace flbench::experts

// SPDX-License-Identifier: Apache-2.0
// What the activations, and the gated units that are built on them, have in common.
#pragma once

#include "ops_spec/common/operator.h"

namespace flbench::spec {

/// `values`: normal, wide, every finite 16-bit value in turn, or those with NaN for the rest.
const Option& activation_values();
at::Tensor activation_input(const Problem& problem, InputMaker& make);

/// A case for each kind of `values`, with these options.
std::vector<Params> activation_edge_cases(const Params& options = {});

/// The relative error of a sigmoid in fp32. Rounding the exponent costs in proportion to its size,
/// and near -87 fp32 runs out of range.
at::Tensor sigmoid_error(const at::Tensor& x);

/// silu's derivative, and its absolute error in fp32.
at::Tensor silu_slope(const at::Tensor& x);
at::Tensor silu_slope_error(const at::Tensor& x);

/// Checks gelu's `approximate`.
bool uses_tanh(const c10::IValue& approximate);

/// The hidden activations of Llama 3 8B for one token, and of Qwen3 0.6B and a 4096-wide layer for
/// a batch.
std::vector<Params> standard_activation_cases(bool on_gpu);

}  // namespace flbench::spec

// SPDX-License-Identifier: Apache-2.0
// The operands in the form that the ATen compositions work on, and the way back.
#pragma once

#include <functional>

#include "ops_spec/linear_attention/terms.h"

namespace flbench::spec::of_linear_attention {

/// [batch, heads, steps, channels] in `dtype`, with a row for every step and value head. The query
/// is scaled, it and the key are normalized if asked, and GATE is the log decay. GATE and BETA may
/// have one channel. BONUS is [heads, 1, width], and STATE is never absent.
ByOperand as_steps(const Terms& t, at::ScalarType dtype);

/// Calls `compute` for the whole batch, or for each packed sequence, and joins what it gives: rows
/// by the step, states by the sequence, and BONUS by a sum.
ByOperand by_sequence(const Terms& t, const ByOperand& steps,
                      const std::function<ByOperand(const ByOperand&)>& compute);

/// The forward's two results, from VALUE and STATE, in the type that they have.
Tensors results_from_steps(const Terms& t, const ByOperand& found);

/// The gradients of the operands, from those of their steps.
ByOperand gradients_from_steps(const Terms& t, const ByOperand& found);

}  // namespace flbench::spec::of_linear_attention

// SPDX-License-Identifier: Apache-2.0
// The masks of dense attention's cases.
#pragma once

#include "ops_spec/attention/cases.h"

namespace flbench::spec::of_attention {

/// The option `mask`.
Option mask_option();

/// None, or a mask of that kind for the queries `q`.
c10::IValue new_mask(const std::string& kind, const Case& c, const at::Tensor& q, InputMaker& make);

}  // namespace flbench::spec::of_attention

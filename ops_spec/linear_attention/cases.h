// SPDX-License-Identifier: Apache-2.0
// The cases of linear attention, and their inputs.
#pragma once

#include "ops_spec/linear_attention/terms.h"

namespace flbench::spec::of_linear_attention {

Stack arguments_of(const Form& form, const Problem& problem, InputMaker& make);

/// With its summary, options and cases.
Operator operator_of(const Form& form);

}  // namespace flbench::spec::of_linear_attention

// SPDX-License-Identifier: Apache-2.0
// The expert layer is this variant's own grouped GEMMs, with its kernels around them.
#include "ops_spec/experts/stages.h"

[[maybe_unused]] static const bool IS_REGISTERED =
    flbench::spec::add_expert_layer("baseline", "baseline");

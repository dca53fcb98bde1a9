// SPDX-License-Identifier: Apache-2.0
// Operators that call kernels between PyTorch's own, pointed at the dry run's kernels.
#include "ops_optimized/cross_entropy/linear_cross_entropy.h"
#include "ops_spec/experts/stages.h"
#include "ops_spec/rwkv7_mixing/channel_mixing.h"

[[maybe_unused]] static const bool IS_REGISTERED =
    flbench::linear_cross_entropy::add_variant("dry_optimized") &&
    flbench::spec::add_channel_mixing("dry_optimized") &&
    flbench::spec::add_expert_layer("dry_optimized", "dry_optimized");

// SPDX-License-Identifier: Apache-2.0
// The backward of a GEMM is two more GEMMs, by this variant's own kernels.
#include "ops_spec/matmul/gradients.h"

[[maybe_unused]] static const bool IS_REGISTERED = flbench::spec::add_gemm_gradients("optimized");

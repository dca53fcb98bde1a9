// SPDX-License-Identifier: Apache-2.0
// Channel mixing is this variant's own GEMMs, with its kernels before and between them.
#include "ops_spec/rwkv7_mixing/channel_mixing.h"

[[maybe_unused]] static const bool IS_MIXING_REGISTERED =
    flbench::spec::add_channel_mixing("baseline");

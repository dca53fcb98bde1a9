// SPDX-License-Identifier: Apache-2.0
// This file is linked last, so that all the rest of libflbench is initialized before it.
#include "backends/routing/families.h"

[[maybe_unused]] static const bool ARE_LOADED = (flbench::routing::load_families(), true);

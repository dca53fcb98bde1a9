# SPDX-License-Identifier: Apache-2.0
# What all specs share. Each other folder here is a family, which cmake/families.cmake builds.
file(GLOB sources CONFIGURE_DEPENDS common/*.cpp)
add_library(flbench_spec OBJECT ${sources})
flbench_use_torch(flbench_spec)
flbench_batch(flbench_spec)

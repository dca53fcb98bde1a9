# SPDX-License-Identifier: Apache-2.0
file(GLOB sources CONFIGURE_DEPENDS *.cpp device/*.cpp routing/*.cpp)
list(FILTER sources EXCLUDE REGEX "/load_families\\.cpp$")
add_library(flbench_backends OBJECT)
flbench_platform_sources(flbench_backends ${sources})
target_link_libraries(flbench_backends PUBLIC flbench_platforms flbench_support)
flbench_use_torch(flbench_backends)
flbench_batch(flbench_backends)

add_library(flbench_family_loader OBJECT routing/load_families.cpp)
target_link_libraries(flbench_family_loader PRIVATE flbench_options)

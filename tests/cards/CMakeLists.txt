# SPDX-License-Identifier: Apache-2.0
# Stand-ins for the cards that are not here. They take long to build or are large, so only the
# target flbench_other_cards has them.
add_custom_target(flbench_other_cards DEPENDS flbench_portable)

# lib/libdry_run.so. It takes the objects alone, since their targets would bring the real runtime.
add_library(dry_run MODULE EXCLUDE_FROM_ALL dry_run.cpp composites.cpp
  $<TARGET_OBJECTS:flbench_gpu_common>)
file(STRINGS ${PROJECT_BINARY_DIR}/share/flbench/families families)
list(TRANSFORM families REPLACE " .*" "")
foreach(family IN LISTS families)
  target_sources(dry_run PRIVATE $<TARGET_OBJECTS:flbench_${family}_gpu_objects>)
endforeach()
target_include_directories(dry_run SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(dry_run PRIVATE flbench_options flbench flbench_cross_entropy flbench_experts
  flbench_rwkv7_mixing)
target_link_options(dry_run PRIVATE LINKER:--wrap=flbench_register_kernel,--no-undefined
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/gpu_library.map)
add_dependencies(flbench_other_cards dry_run)

# lib/sm_VERSION.so, for --kernel: the optimized kernels from an older card's PTX, and with the least
# shared memory of the cards that run it. Hopper's machine code is assembled from that PTX in
# advance, since the driver would take minutes.
function(flbench_older_card version shared_kib)
  set(name flbench_sm_${version})
  flbench_gpu_sources(sources ops_optimized)
  add_library(${name} MODULE EXCLUDE_FROM_ALL ${sources} less_shared_memory.cpp)
  set_target_properties(${name} PROPERTIES
    PREFIX "" OUTPUT_NAME sm_${version} CUDA_ARCHITECTURES OFF CUDA_VISIBILITY_PRESET hidden)
  target_link_libraries(${name} PRIVATE flbench_options flbench_kernel_header flbench_cuda)
  target_compile_definitions(${name} PRIVATE FLBENCH_GPU_CONFIGURATIONS=0 SHARED_KIB=${shared_kib})
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda>"
    "$<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_${version},code=[compute_${version},sm_90]>")
  target_link_options(${name} PRIVATE LINKER:--wrap=cudaDeviceGetAttribute)
  add_dependencies(flbench_other_cards ${name})
  flbench_install_for_tests(${name})
endfunction()

flbench_older_card(75 64)
flbench_older_card(80 99)
flbench_install_for_tests(flbench_portable)

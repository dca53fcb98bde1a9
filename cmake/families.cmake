# SPDX-License-Identifier: Apache-2.0
# A family is a folder of one name in ops_spec/, ops_baseline/ and ops_optimized/. It builds into
#   lib/libflbench_FAMILY.so       its specs and CPU kernels
#   lib/libflbench_FAMILY_gpu.so   its GPU kernels
# share/flbench/families lists each family's operators, for backends/routing/families.cpp, which
# loads the libraries, and for scripts/build_targets.sh.
include(${CMAKE_CURRENT_LIST_DIR}/kernel_sources.cmake)

# The families whose operators a family calls.
set(experts_calls matmul)
set(matmul_calls activation)
set(rwkv7_mixing_calls matmul)

# Optimized CPU kernels are built once per instruction set, each with its own precompiled header.
set(instruction_sets DEFAULT)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets AVX2 AVX512)
endif()
set(DEFAULT_flags -Wno-psabi)  # notes on how GCC before 4.6 passed vectors
set(AVX2_flags -mavx2 -mfma -mf16c)
set(AVX512_flags ${AVX2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512dq
  -Wno-uninitialized)  # GCC 12 raises it inside its own intrinsics

function(flbench_cpu_objects name set)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC flbench_torch)
  target_compile_definitions(${name} PRIVATE CPU_CAPABILITY=${set} CPU_CAPABILITY_${set})
  target_compile_options(${name} PRIVATE ${${set}_flags} -ffp-contract=fast -fno-math-errno)
endfunction()

foreach(set IN LISTS instruction_sets)
  flbench_cpu_objects(flbench_precompiled_${set} ${set} ${PROJECT_BINARY_DIR}/precompiled.cpp)
  target_precompile_headers(flbench_precompiled_${set} PRIVATE
    <ATen/Parallel.h> <ATen/cpu/vec/functional.h> <ATen/cpu/vec/vec.h>)
endforeach()

# A spec's opening comment has a line for its operators that starts "NAME:" or "NAME and NAME:".
function(flbench_operators_of result)
  set(operators "")
  foreach(spec IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${spec})
    file(READ ${spec} text LIMIT 2000)
    string(REGEX MATCH "^(// [^\n]*\n)+" comment "${text}")
    string(REGEX REPLACE "(,\n//|,| and) " "," comment "${comment}")
    string(REGEX MATCHALL "\n// [a-z0-9_,]+:" headings "${comment}")
    string(REGEX MATCHALL "[a-z0-9_]+" names "${headings}")
    list(APPEND operators ${names})
  endforeach()
  set(${result} ${operators} PARENT_SCOPE)
endfunction()

function(flbench_family family)
  set(library flbench_${family})
  add_library(${library}_spec OBJECT ${ARGN})
  file(GLOB aten CONFIGURE_DEPENDS ops_baseline/${family}/*_aten.cpp ops_optimized/${family}/*_aten.cpp)
  target_sources(${library}_spec PRIVATE ${aten})
  set_source_files_properties(${aten} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  flbench_use_torch(${library}_spec)
  flbench_batch(${library}_spec)

  flbench_cpu_sources(sources ops_baseline/${family})
  add_library(${library}_baseline OBJECT ${sources})
  target_link_libraries(${library}_baseline PUBLIC flbench_torch)

  # The portable build is linked first, so that the linker keeps its copy of any inline function
  # that the builds share.
  add_library(${library} SHARED)
  target_link_libraries(${library} PRIVATE flbench ${library}_spec ${library}_baseline)
  flbench_cpu_sources(sources ops_optimized/${family})
  foreach(set IN LISTS instruction_sets)
    flbench_cpu_objects(${library}_${set} ${set} ${sources})
    target_precompile_headers(${library}_${set} REUSE_FROM flbench_precompiled_${set})
    target_link_libraries(${library} PRIVATE ${library}_${set})
  endforeach()
  target_link_options(${library} PRIVATE LINKER:--no-undefined)
  install(TARGETS ${library} DESTINATION lib)

  if(FLBENCH_HAS_CUDA)
    flbench_gpu_sources(sources ops_baseline/${family} ops_optimized/${family})
    flbench_gpu_library(${library}_gpu ${sources})
    target_link_libraries(${library}_gpu PRIVATE flbench flbench_gpu_common)
  endif()
  foreach(other IN LISTS ${family}_calls)
    add_dependencies(${library} flbench_${other})
    if(FLBENCH_HAS_CUDA)
      add_dependencies(${library}_gpu flbench_${other}_gpu)
    endif()
  endforeach()
endfunction()

if(FLBENCH_HAS_CUDA)
  flbench_gpu_sources(sources ops_optimized/common)
  flbench_gpu_objects(flbench_gpu_common ${sources})
endif()

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/ops_spec ops_spec/*)
list(REMOVE_ITEM folders common CMakeLists.txt)
set(index "")
foreach(family IN LISTS folders)
  file(GLOB specs CONFIGURE_DEPENDS ops_spec/${family}/*.cpp)
  if(specs)
    flbench_family(${family} ${specs})
    flbench_operators_of(operators ${specs})
    list(JOIN operators " " operators)
    string(APPEND index "${family} ${operators}\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/share/flbench/families CONTENT "${index}")
install(FILES ${PROJECT_BINARY_DIR}/share/flbench/families DESTINATION share/flbench)

# The optimized GPU kernels as a platform without PTX gets them, for `--kernel lib/portable.so`.
if(CMAKE_CUDA_COMPILER_LOADED)
  flbench_gpu_sources(sources ops_optimized)
  list(FILTER sources EXCLUDE REGEX "_ptx\\.cu$")
  add_library(flbench_portable MODULE EXCLUDE_FROM_ALL ${sources})
  set_target_properties(flbench_portable PROPERTIES
    PREFIX "" OUTPUT_NAME portable CUDA_VISIBILITY_PRESET hidden)
  target_link_libraries(flbench_portable PRIVATE flbench_options flbench_kernel_header)
  target_compile_definitions(flbench_portable PRIVATE FLBENCH_GPU_PTX=0 FLBENCH_GPU_CONFIGURATIONS=0)
endif()

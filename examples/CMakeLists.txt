# SPDX-License-Identifier: Apache-2.0
# A kernel needs the public header alone: its library links nothing of flbench or PyTorch.
add_library(example_kernel MODULE my_kernel.cpp)
target_link_libraries(example_kernel PRIVATE flbench_kernel_header)

flbench_plugin(example_benchmark my_benchmark.cpp)

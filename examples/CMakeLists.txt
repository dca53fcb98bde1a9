# SPDX-License-Identifier: Apache-2.0
# A kernel needs the public header alone: its library links nothing of flbench or PyTorch.
add_library(example_kernel MODULE my_kernel.cpp)
target_link_libraries(example_kernel PRIVATE flbench_kernel_header)

flbench_plugin(example_benchmark my_benchmark.cpp)

# A project of its own, which the tests build against an installed tree. This is for clang-tidy.
add_library(example_libtorch OBJECT libtorch/train.cpp)
target_link_libraries(example_libtorch PRIVATE flbench_torch)

# SPDX-License-Identifier: Apache-2.0
# A project of its own: cmake -S examples/libtorch -B build-example -DCMAKE_PREFIX_PATH=<flbench>
cmake_minimum_required(VERSION 3.25)
project(train_on_flagos LANGUAGES CXX)

find_package(flbench 0.1 REQUIRED)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE flbench::flbench)

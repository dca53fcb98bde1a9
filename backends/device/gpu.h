// SPDX-License-Identifier: Apache-2.0
// All that the device layer asks of the GPU runtime. gpu_cuda.cpp or gpu_absent.cpp provides it.
#pragma once

#include <string>

#include "flbench/kernel.h"

namespace c10 {
struct GeneratorImpl;
}

namespace flbench::device::gpu {

bool is_built();

/// Loads PyTorch's CUDA library, and returns why that failed, or nothing. It is not linked, so that
/// one build of flbench also loads beside a CPU build of PyTorch, and a run on the CPU is spared
/// the second that it takes.
const std::string& load_torch();

int count();
const DeviceInfo& info(int index);
/// The major number of its compute capability.
int generation(int index);
std::string name(int index);
void* current_stream(int index);

/// Whether a GPU's generator has been seeded since an RNN last asked.
bool was_seeded(c10::GeneratorImpl& generator);

}  // namespace flbench::device::gpu

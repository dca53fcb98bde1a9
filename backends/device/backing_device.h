// SPDX-License-Identifier: Apache-2.0
// Backing devices: the devices that PyTorch already drives, and on which every kernel really runs.
#pragma once

#include <c10/core/Device.h>

#include <string>
#include <string_view>

#include "flbench/kernel.h"

namespace flbench::device {

/// The backing device for a platform's name. "auto" follows FLAGOS_ACCELERATOR, or else takes a GPU
/// if there is one. Throws std::invalid_argument if the platform cannot be used here.
c10::DeviceType choose_backing(std::string_view platform);

std::string_view platform_of(c10::DeviceType backing);

const DeviceInfo& device_info(c10::Device backing);

/// Whether this is a card that runs our wgmma kernels, or the flagos device over one. Later cards
/// have TMA too, and no wgmma.
bool has_wgmma(c10::Device device);

/// As run files and tuning tables have it.
std::string card_name(c10::Device backing);

/// The current cudaStream_t of a GPU; null for the CPU.
void* current_stream(c10::Device backing);

}  // namespace flbench::device

// SPDX-License-Identifier: Apache-2.0
// A CUDA runtime for a card that is not here. It runs no kernel, and refuses each launch that the
// card would. The GPU kernels' host code is linked against it, and joins the cpu platform as the
// variants dry_baseline and dry_optimized.
//
// DRY_RUN_CARD names a file. Its first line has the card's SM version and its limit on a block's
// shared memory. Each other line has a kernel's symbol, its static shared memory and its largest
// block, which is 0 for a kernel that has no code for this card.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "flbench/kernel.h"

namespace flbench::dry_run {
namespace {

constexpr int PROCESSORS = 40;
constexpr int SHARED_BYTES_UNASKED = 48 << 10;

struct Kernel {
  std::string symbol;
  int static_bytes = 0, most_threads = 0;
  int dynamic_bytes = 0;  ///< The most that a launch may ask for.
};

/// nvcc's name for an unnamed namespace starts with a hash of the file's path, and may end in the
/// compiler's process ID.
std::string comparable(std::string symbol) {
  const std::string mark = "_GLOBAL__N__";
  for (size_t at = 0; (at = symbol.find(mark)) != std::string::npos;) {
    const size_t length = std::stoul(symbol.substr(at - 2, 2));
    symbol.replace(at - 2, length + 2, symbol.substr(at + mark.size(), 8));
  }
  return symbol;
}

struct Card {
  Card() {
    std::ifstream file(std::getenv("DRY_RUN_CARD"));
    file >> version >> shared_bytes;
    for (Kernel k; file >> k.symbol >> k.static_bytes >> k.most_threads;) {
      k.dynamic_bytes = SHARED_BYTES_UNASKED - k.static_bytes;
      compiled[comparable(k.symbol)] = k;
    }
    info = {HAS_PTX_SUPPORT, 32, PROCESSORS, 4 << 20};
    if (version >= 80) info.capabilities |= HAS_TF32_SUPPORT;
    if (version >= 90) info.capabilities |= HAS_TMA_SUPPORT | HAS_CLUSTER_SUPPORT;
  }

  cudaError_t fail(const Kernel& kernel, const std::string& cause) {
    fault = kernel.symbol + " " + cause;
    return error = cudaErrorInvalidValue;
  }

  cudaError_t launch(const void* function, dim3 block, size_t dynamic_bytes) {
    const Kernel& kernel = kernels.at(function);
    const unsigned threads = block.x * block.y * block.z;
    if (std::cmp_greater(threads, kernel.most_threads))
      return fail(kernel, "cannot have " + std::to_string(threads) + " threads");
    if (std::cmp_greater(dynamic_bytes, kernel.dynamic_bytes))
      return fail(kernel, "cannot have " + std::to_string(dynamic_bytes) + " bytes");
    return cudaSuccess;
  }

  int version = 0, shared_bytes = 0;
  DeviceInfo info{};
  std::map<std::string, Kernel> compiled;
  std::map<const void*, Kernel> kernels;  ///< By the host's function.
  cudaLaunchConfig_t configuration{};
  cudaError_t error = cudaSuccess;
  std::string fault;
};

Card& card() {
  static Card card;
  return card;
}

using Function = KernelResult (*)(const KernelCall&);

struct Entry {
  Function function;
  std::string variant;
  KernelInfo info;
};

std::deque<Entry>& entries() {
  static auto& entries = *new std::deque<Entry>;
  return entries;
}

KernelResult call_entry(size_t index, KernelCall call) {
  call.device = &card().info;
  // The host may read offsets that a kernel would have written.
  for (const TensorView& output : std::span(call.outputs, call.output_count)) {
    if (output.dtype == DType::I32 && output.data != nullptr)
      std::fill_n(output.as<int32_t>(), output.numel(), 0);
  }
  return entries()[index].function(call);
}

/// The kernel table takes plain functions, so each entry needs its own.
template <size_t... INDEX>
std::array<Function, sizeof...(INDEX)> callers(std::index_sequence<INDEX...> /*indices*/) {
  return {[](const KernelCall& call) { return call_entry(INDEX, call); }...};
}

}  // namespace
}  // namespace flbench::dry_run

using flbench::dry_run::card;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-*): the linker's and the runtime's names
extern "C" {

int __real_flbench_register_kernel(const flbench::KernelInfo* info);

int __wrap_flbench_register_kernel(const flbench::KernelInfo* info) {
  using namespace flbench::dry_run;
  const bool is_configuration = std::string(info->variant).find('@') != std::string::npos;
  if (is_configuration || (info->needs & ~card().info.capabilities) != 0) return 0;
  const Function caller = callers(std::make_index_sequence<256>{}).at(entries().size());
  Entry& entry = entries().emplace_back(info->function, std::string("dry_") + info->variant);
  entry.info = {info->abi, info->op, "cpu", entry.variant.c_str(), caller, 0};
  return __real_flbench_register_kernel(&entry.info);
}

void** __cudaRegisterFatBinary(void* /*binary*/) {
  return nullptr;
}
void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}
void __cudaUnregisterFatBinary(void** /*binary*/) {}

void __cudaRegisterFunction(void** /*binary*/, const char* function, char* /*unused*/,
                            const char* symbol) {
  card().kernels[function] = card().compiled.at(flbench::dry_run::comparable(symbol));
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t bytes, cudaStream_t stream) {
  card().configuration = {grid, block, bytes, stream, nullptr, 0};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* /*grid*/, dim3* block, size_t* bytes) {
  *block = card().configuration.blockDim;
  *bytes = card().configuration.dynamicSmemBytes;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 /*grid*/, dim3 block, void** /*arguments*/,
                               size_t bytes) {
  return card().launch(kernel, block, bytes);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void**) {
  if (card().version < 90) return card().fail(card().kernels.at(function), "needs clusters");
  return card().launch(function, config->blockDim, config->dynamicSmemBytes);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  attributes->sharedSizeBytes = card().kernels.at(function).static_bytes;
  attributes->maxThreadsPerBlock = card().kernels.at(function).most_threads;
  attributes->ptxVersion = card().version;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute which, int value) {
  if (which != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  auto& kernel = card().kernels.at(function);
  if (kernel.static_bytes + value > card().shared_bytes)
    return card().fail(kernel, "cannot be allowed " + std::to_string(value) + " bytes");
  kernel.dynamic_bytes = value;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* count, const void* function,
                                                          int threads, size_t bytes) {
  const auto& kernel = card().kernels.at(function);
  *count = threads <= kernel.most_threads && std::cmp_less_equal(bytes, kernel.dynamic_bytes);
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int* count, const void* function,
                                           const cudaLaunchConfig_t* config) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(
      count, function, static_cast<int>(config->blockDim.x * config->blockDim.y),
      config->dynamicSmemBytes);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  *value = which == cudaDevAttrMaxSharedMemoryPerBlockOptin ? card().shared_bytes
                                                            : flbench::dry_run::PROCESSORS;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() {
  return std::exchange(card().error, cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t) {
  return card().fault.c_str();
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int) {
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) {
  return cudaSuccess;
}

/// Only Hopper's kernels ask, for TMA's descriptors.
cudaError_t cudaGetDriverEntryPointByVersion(const char*, void**, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  std::abort();
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-*)

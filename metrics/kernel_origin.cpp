// SPDX-License-Identifier: Apache-2.0
#include "metrics/kernel_origin.h"

#include <cxxabi.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <memory>

namespace flbench::metrics {
namespace {

using Prefixes = std::span<const std::string_view>;

constexpr std::string_view KERNEL_LIBRARIES[] = {
    "libtorch_",   "libcublas",   "libcudnn",          "libcufft",         "libcurand",
    "libcusolver", "libcusparse", "libcutensor",       "libnccl",          "libnvshmem",
    "libnpp",      "libmagma",    "flash_attn_2_cuda", "flash_attn_3_cuda"};
/// What lies between a launcher and the harness's callback.
constexpr std::string_view CUDA_LAYERS[] = {"libcupti", "libcuda.so", "libcudart"};
/// Inductor's static launcher is here. It can also launch a user's Triton kernel.
constexpr std::string_view TORCH_BINDINGS = "libtorch_python";

/// These give away a vendor library that an extension has linked statically.
constexpr std::string_view VENDOR_KERNELS[] = {"nvjet_",
                                               "cublasLt::",
                                               "cudnn::",
                                               "cudnn_generated_",
                                               "sm70_xmma_",
                                               "sm75_xmma_",
                                               "sm80_xmma_",
                                               "sm86_xmma_",
                                               "sm89_xmma_",
                                               "sm90_xmma_",
                                               "sm100_xmma_",
                                               "cutlass3x_sm",
                                               "ampere_sgemm_",
                                               "ampere_dgemm_",
                                               "ncclDevKernel",
                                               "cutlass::Kernel<cutlass_",
                                               "cutlass::Kernel2<cutlass_"};
/// An author may instantiate ATen's templates or use these names too, so they count only where the
/// launcher is unknown.
constexpr std::string_view LIKELY_LIBRARY_KERNELS[] = {
    "at::", "at_cuda_detail::", "pytorch_flash::", "fmha_cutlass", "ampere_", "turing_", "volta_"};
constexpr std::string_view INDUCTOR_CATEGORIES[] = {"poi_", "red_", "per_", "tem_",
                                                    "for_", "spl_", "unk_"};

bool starts_with_any(std::string_view text, Prefixes prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

std::string_view file_name(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

/// triton_poi_fused_add_0; or triton_poi_0 or triton_, with descriptive or unique names turned off.
bool is_from_inductor(std::string_view name) {
  constexpr std::string_view PREFIX = "triton_";
  if (!name.starts_with(PREFIX)) return false;
  name.remove_prefix(PREFIX.size());
  if (!starts_with_any(name, INDUCTOR_CATEGORIES)) return name.empty();
  name.remove_prefix(INDUCTOR_CATEGORIES[0].size());
  return name.starts_with("fused") ||
         (!name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) != 0);
}

}  // namespace

bool is_kernel_library(std::string_view path) {
  return starts_with_any(file_name(path), KERNEL_LIBRARIES);
}

Launcher launcher_of(std::span<const std::string> stack) {
  const auto outermost = std::find_if(stack.rbegin(), stack.rend(), [](const std::string& path) {
    return starts_with_any(file_name(path), CUDA_LAYERS);
  });
  if (outermost == stack.rend() || outermost == stack.rbegin()) return Launcher::Unknown;
  const std::string& caller = *outermost.base();
  if (file_name(caller).starts_with(TORCH_BINDINGS)) return Launcher::Unknown;
  return is_kernel_library(caller) ? Launcher::Library : Launcher::Author;
}

bool is_own_kernel(std::string_view name, Launcher launcher) {
  constexpr std::string_view RETURN_TYPE = "void ";
  if (name.starts_with(RETURN_TYPE)) name.remove_prefix(RETURN_TYPE.size());
  if (launcher == Launcher::Library || is_from_inductor(name)) return false;
  if (starts_with_any(name, VENDOR_KERNELS)) return false;
  return launcher == Launcher::Author || !starts_with_any(name, LIKELY_LIBRARY_KERNELS);
}

std::string demangled(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;  // "f" would become "float"
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

}  // namespace flbench::metrics

// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/rival.h"

#include "backends/platforms/platform.h"

namespace flbench::spec {
namespace {

/// Marks an entry of the table as a TensorVariantEntry.
KernelResult placeholder(const KernelCall& /*call*/) {
  return failed("this variant takes tensors");
}

struct TensorVariantEntry : KernelInfo {
  std::string primitive_name;
  std::string variant_name;
  std::string kernel_name;
  std::shared_ptr<const TensorVariant> function;
};

}  // namespace

bool register_rival(const std::string& primitive, const std::string& variant,
                    TensorVariant function) {
  return register_rival(primitive, variant, variant, std::move(function));
}

bool register_rival(const std::string& primitive, const std::string& variant,
                    const std::string& kernel_name, TensorVariant function) {
  const auto shared = std::make_shared<const TensorVariant>(std::move(function));
  for (const std::string_view platform : {CPU_PLATFORM, gpu_platform()}) {
    auto* entry = new TensorVariantEntry{{}, primitive, variant, kernel_name, shared};
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): both view string literals
    const char* platform_name = platform.data();
    static_cast<KernelInfo&>(*entry) = {FLBENCH_KERNEL_ABI, entry->primitive_name.c_str(),
                                        platform_name,      entry->variant_name.c_str(),
                                        placeholder,        0};
    flbench_register_kernel(entry);
  }
  return true;
}

const TensorVariant* tensor_variant_of(const KernelInfo& kernel) {
  return kernel.function == placeholder
             ? static_cast<const TensorVariantEntry&>(kernel).function.get()
             : nullptr;
}

const std::string& tensor_variant_kernel_name(const KernelInfo& kernel) {
  return static_cast<const TensorVariantEntry&>(kernel).kernel_name;
}

}  // namespace flbench::spec

// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/launch.h"

#include <ATen/ops/empty.h>

#include "backends/device/backing_device.h"
#include "backends/routing/kernel_table.h"

namespace flbench::spec {
namespace {

DType kernel_dtype(at::ScalarType type) {
  constexpr std::pair<at::ScalarType, DType> KNOWN[] = {
      {at::kFloat, DType::F32},  {at::kHalf, DType::F16}, {at::kBFloat16, DType::BF16},
      {at::kDouble, DType::F64}, {at::kChar, DType::I8},  {at::kFloat8_e4m3fn, DType::F8E4M3},
      {at::kByte, DType::U8},    {at::kInt, DType::I32},  {at::kLong, DType::I64},
      {at::kBool, DType::Bool}};
  for (const auto& [theirs, ours] : KNOWN) {
    if (theirs == type) return ours;
  }
  return DType::Other;
}

TensorView view_of(const Operand& operand, bool is_written) {
  if (!operand.tensor.defined()) return {};
  const void* data = is_written ? operand.tensor.data_ptr() : operand.tensor.const_data_ptr();
  TORCH_INTERNAL_ASSERT(operand.sizes.size() <= MAX_RANK);
  TensorView view{const_cast<void*>(data),
                  kernel_dtype(operand.tensor.scalar_type()),
                  static_cast<int32_t>(operand.sizes.size()),
                  {},
                  {}};
  std::copy(operand.sizes.begin(), operand.sizes.end(), view.sizes);
  std::copy(operand.strides.begin(), operand.strides.end(), view.strides);
  return view;
}

/// PyTorch's allocator orders reuse by stream, so these may be freed while the kernel still runs.
struct Workspace {
  c10::Device backing;
  Tensors buffers;

  static void* allocate(void* context, size_t bytes) {
    auto& self = *static_cast<Workspace*>(context);
    const auto options = at::device(self.backing).dtype(at::kByte);
    return self.buffers.emplace_back(at::empty({static_cast<int64_t>(bytes)}, options)).data_ptr();
  }
};

}  // namespace

KernelResult launch(const KernelInfo& kernel, const Operands& operands, c10::Device backing) {
  c10::SmallVector<TensorView, 8> views;
  for (const Operand& in : operands.inputs) views.push_back(view_of(in, false));
  for (const Operand& out : operands.outputs) views.push_back(view_of(out, true));
  Workspace workspace{backing, {}};
  return kernel.function({.inputs = views.data(),
                          .outputs = views.data() + operands.inputs.size(),
                          .scalars = operands.scalars.data(),
                          .input_count = static_cast<int32_t>(operands.inputs.size()),
                          .output_count = static_cast<int32_t>(operands.outputs.size()),
                          .scalar_count = static_cast<int32_t>(operands.scalars.size()),
                          .stream = device::current_stream(backing),
                          .device = &device::device_info(backing),
                          .allocate = Workspace::allocate,
                          .allocator_context = &workspace});
}

bool try_launch_named(std::string_view op, std::string_view variant, const Operands& operands) {
  const c10::Device backing = operands.inputs[0].tensor.device();
  const KernelInfo* kernel = routing::find_kernel(op, device::platform_of(backing.type()), variant,
                                                  device::device_info(backing).capabilities);
  const KernelResult result = kernel != nullptr ? launch(*kernel, operands, backing) : declined("");
  TORCH_CHECK(result.code != KernelResult::Failed, "the ", variant, " kernel of ", op,
              " failed: ", result.text);
  return result.code == KernelResult::Ran;
}

void launch_named(std::string_view op, std::string_view variant, const Operands& operands) {
  TORCH_CHECK(try_launch_named(op, variant, operands), "this build has no ", variant, " kernel of ",
              op, " that takes the call");
}

}  // namespace flbench::spec

// SPDX-License-Identifier: Apache-2.0
// Zero-copy views between flagos and its backing device, for users and for compiled graphs.
#include <ATen/core/Tensor.h>

#include <unordered_map>

#include "backends/device/flagos.h"
#include "backends/device/registration.h"
#include "backends/device/storage.h"
#include "backends/device/unsupported.h"
#include "flbench/flagos.h"

namespace flbench {
namespace device {
namespace {

void check_viewable(const char* op, const at::Tensor& tensor, c10::DeviceType from) {
  TORCH_CHECK_VALUE(tensor.device().type() == from, op, " takes a tensor on ",
                    c10::DeviceTypeName(from, true), ", and this one is on ", tensor.device(),
                    "; move it there first");
  if (!tensor.key_set().has(c10::DispatchKey::Dense)) refuse_kind(op, tensor.key_set());
  TORCH_CHECK_TYPE(!tensor.unsafeGetTensorImpl()->is_python_dispatch(), op,
                   " takes a plain tensor; unwrap this subclass first");
}

/// If either side regrew the memory, the other would point at what was freed. Sharing the version
/// lets autograd see that a saved tensor was changed through its view.
at::Tensor tie(at::Tensor view, const at::Tensor& source, const at::Tensor& backing) {
  backing.storage().unsafeGetStorageImpl()->set_resizable(false);
  if (!view.is_inference() && !source.is_inference()) {
    view.unsafeGetTensorImpl()->set_version_counter(
        source.unsafeGetTensorImpl()->version_counter());
  }
  return view;
}

// A compiled graph's views last for one call, so they are not tied. Tensors of other devices pass.

std::vector<at::Tensor> graph_inputs(std::vector<at::Tensor> tensors) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.is_privateuseone()) tensor = backing_view(tensor);
  }
  return tensors;
}

std::vector<at::Tensor> graph_outputs(std::vector<at::Tensor> tensors) {
  std::unordered_map<const c10::StorageImpl*, c10::Storage> wrapped;
  for (at::Tensor& tensor : tensors) {
    c10::Storage& storage = wrapped[tensor.storage().unsafeGetStorageImpl()];
    if (!storage) storage = wrap_storage(tensor.storage());
    tensor = view_over(tensor, storage, c10::DispatchKey::PrivateUse1);
  }
  return tensors;
}

}  // namespace

void register_view_ops() {
  auto& library =
      *new torch::Library(torch::Library::DEF, "flagos", std::nullopt, __FILE__, __LINE__);
  library.def("as_host(Tensor(a) self) -> Tensor(a)", TORCH_FN(flagos::as_host));
  library.def("as_flagos(Tensor(a) self) -> Tensor(a)", TORCH_FN(flagos::as_flagos));
  library.def("_graph_inputs(Tensor(a)[] tensors) -> Tensor(a)[]", TORCH_FN(graph_inputs));
  library.def("_graph_outputs(Tensor(a)[] tensors) -> Tensor(a)[]", TORCH_FN(graph_outputs));
}

}  // namespace device

at::Tensor flagos::as_host(const at::Tensor& tensor) {
  device::check_viewable("as_host", tensor, device::FLAGOS);
  const at::Tensor backing = device::backing_view(tensor);
  return device::tie(backing, tensor, backing);
}

at::Tensor flagos::as_flagos(const at::Tensor& tensor) {
  TORCH_CHECK(c10::get_privateuse1_backend() == "flagos", "call register_device() first");
  device::check_viewable("as_flagos", tensor, device::backing_type());
  return device::tie(device::flagos_view(tensor), tensor, tensor);
}

}  // namespace flbench

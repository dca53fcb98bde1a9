// SPDX-License-Identifier: Apache-2.0
#include "backends/device/storage.h"

#include <ATen/Context.h>
#include <ATen/ops/empty_strided.h>

#include "backends/device/allocator.h"
#include "backends/device/flagos.h"
#include "backends/torch_compat.h"

namespace flbench::device {
namespace {

using StoragePtr = c10::intrusive_ptr<c10::StorageImpl>;

int64_t size_of(const c10::StorageImpl& storage) {
  return static_cast<int64_t>(storage.nbytes());
}

void release_storage(void* context) {
  const StoragePtr owner = StoragePtr::reclaim(static_cast<c10::StorageImpl*>(context));
  if (owner->device_type() == c10::kCPU) count_cpu_memory(-size_of(*owner));
}

}  // namespace

c10::DataPtr borrow(const c10::Storage& owner, c10::Device device) {
  if (owner.device_type() == c10::kCPU) count_cpu_memory(size_of(*owner.unsafeGetStorageImpl()));
  void* context = c10::Storage(owner).unsafeReleaseStorageImpl();
  return {owner.mutable_data(), context, release_storage, device};
}

c10::DispatchKey backing_key() {
  return backing_type() == c10::kCPU ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA;
}

c10::Storage wrap_storage(const c10::Storage& backing) {
  at::globalContext().lazyInitDevice(FLAGOS);  // until then, PyTorch takes nothing to be pinned
  return {{},
          backing.nbytes(),
          borrow(backing, to_flagos(backing.device())),
          allocator(),
          backing.resizable()};
}

c10::StorageImpl* backing_storage_of(const c10::DataPtr& data) {
  return data.cast_context<c10::StorageImpl>(release_storage);
}

c10::Storage backing_storage(const c10::Storage& flagos) {
  // Asking for the mutable pointer ends any copy-on-write sharing.
  if (c10::StorageImpl* backing = backing_storage_of(flagos.mutable_data_ptr())) {
    return StoragePtr::reclaim_copy(backing);
  }
  // Someone else's memory, from from_blob or DLPack.
  return {{}, flagos.nbytes(), borrow(flagos, to_backing(flagos.device())), nullptr, false};
}

void follow_backing(const c10::Storage& flagos, const c10::Storage& backing) {
  if (flagos.data() == backing.data() && flagos.nbytes() == backing.nbytes()) return;
  if (backing_storage_of(flagos.data_ptr()) != backing.unsafeGetStorageImpl()) return;
  if (backing.device_type() == c10::kCPU) {
    count_cpu_memory(size_of(*backing.unsafeGetStorageImpl()) -
                     size_of(*flagos.unsafeGetStorageImpl()));
  }
  // The new pointer takes over the old one's hold on `backing`.
  void* context = flagos.mutable_data_ptr().release_context();
  flagos.set_data_ptr_noswap({backing.mutable_data(), context, release_storage, flagos.device()});
  flagos.set_nbytes(backing.nbytes());
}

at::Tensor view_over(const at::Tensor& model, c10::Storage storage, c10::DispatchKey key) {
  constexpr c10::DispatchKeySet LAZY_BITS(
      {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative, c10::DispatchKey::ZeroTensor});
  const c10::TensorImpl& source = *model.unsafeGetTensorImpl();
  auto view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(key) | (source.key_set() & LAZY_BITS),
      source.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(source.sizes(), source.strides(),
                                                    source.storage_offset());
  torch_compat::copy_dimension_names(source, *view.unsafeGetTensorImpl());
  return view;
}

at::Tensor stand_in(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_privateuseone()) return tensor;
  const bool is_plain = typeid(*tensor.unsafeGetTensorImpl()) == typeid(c10::TensorImpl) &&
                        !tensor.unsafeGetTensorImpl()->is_python_dispatch();
  at::Tensor backing =
      is_plain ? backing_view(tensor)
               : at::empty_strided_symint(tensor.sym_sizes(), tensor.sym_strides(),
                                          tensor.options().device(to_backing(tensor.device())));
  if (tensor.requires_grad()) backing.set_requires_grad(true);
  return backing;
}

}  // namespace flbench::device

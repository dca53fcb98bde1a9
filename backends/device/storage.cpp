// SPDX-License-Identifier: Apache-2.0
#include "backends/device/storage.h"

#include <ATen/Context.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "backends/device/flagos.h"

namespace flbench::device {
namespace {

using StoragePtr = c10::intrusive_ptr<c10::StorageImpl>;

void release_storage(void* context) {
  StoragePtr::reclaim(static_cast<c10::StorageImpl*>(context));
}

/// A pointer to `owner`'s bytes, labelled as `device`, that keeps `owner` alive.
c10::DataPtr borrow(const c10::Storage& owner, c10::Device device) {
  void* context = c10::Storage(owner).unsafeReleaseStorageImpl();
  return {owner.mutable_data(), context, release_storage, device};
}

class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (host_type() != c10::kCPU) at::globalContext().lazyInitDevice(host_type());
    const c10::Storage host({}, static_cast<int64_t>(bytes), c10::GetAllocator(host_type()),
                            /*resizable=*/true);
    return borrow(host, to_flagos(host.device()));
  }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    const auto host = c10::impl::VirtualGuardImpl(host_type()).getDevice();
    const auto tensor_at = [&](const void* data) {
      return at::from_blob(const_cast<void*>(data), {static_cast<int64_t>(bytes)},
                           at::device(host).dtype(at::kByte));
    };
    if (bytes > 0) tensor_at(target).copy_(tensor_at(source));
  }
};

}  // namespace

c10::Allocator* allocator() {
  static auto* instance = new Allocator;  // never freed: tensors may outlive static destructors
  return instance;
}

c10::DispatchKey host_key() {
  return host_type() == c10::kCPU ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA;
}

c10::Storage wrap_storage(const c10::Storage& host) {
  return {{}, host.nbytes(), borrow(host, to_flagos(host.device())), allocator(), host.resizable()};
}

c10::StorageImpl* host_storage_of(const c10::DataPtr& data) {
  return data.cast_context<c10::StorageImpl>(release_storage);
}

c10::Storage host_storage(const c10::Storage& flagos) {
  // Asking for the mutable pointer ends any copy-on-write sharing.
  if (c10::StorageImpl* host = host_storage_of(flagos.mutable_data_ptr())) {
    return StoragePtr::reclaim_copy(host);
  }
  // Someone else's memory, from from_blob or DLPack.
  return {{}, flagos.nbytes(), borrow(flagos, to_host(flagos.device())), nullptr, false};
}

void follow_host(const c10::Storage& flagos, const c10::Storage& host) {
  if (flagos.data() == host.data() && flagos.nbytes() == host.nbytes()) return;
  flagos.set_data_ptr_noswap(borrow(host, flagos.device()));
  flagos.set_nbytes(host.nbytes());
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
  return view;
}

}  // namespace flbench::device

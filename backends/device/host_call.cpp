// SPDX-License-Identifier: Apache-2.0
#include "backends/device/host_call.h"

#include "backends/device/flagos.h"
#include "backends/device/generator.h"
#include "backends/device/guard.h"
#include "backends/device/storage.h"
#include "backends/device/unsupported.h"

namespace flbench::device {
namespace {

/// How far back to look for a tensor that was passed twice. Lists can hold thousands.
constexpr size_t REPEAT_WINDOW = 8;

/// Lists of sizes and dimensions are the common ones, and are told apart cheaply.
bool holds_tensors(const c10::IValue& list) {
  const c10::ArrayRef<c10::IValue> items = list.toListRef();
  return !items.empty() && (items[0].isTensor() || items[0].isNone() || items[0].isList());
}

/// Whether a result is the kernel's own new tensor, of which nobody else knows.
bool is_fresh(const at::Tensor& host) {
  const c10::TensorImpl& impl = *host.unsafeGetTensorImpl();
  return host.use_count() == 1 && host.weak_use_count() == 1 && impl.autograd_meta() == nullptr &&
         impl.allow_tensor_metadata_change() && !impl.is_python_dispatch() &&
         typeid(impl) == typeid(c10::TensorImpl) && impl.pyobj_slot()->load_pyobj() == nullptr;
}

/// Replaces a list by a converted copy; the original may belong to the caller.
template <class Convert>
void convert_list(c10::IValue& value, Convert convert) {
  c10::impl::GenericList list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) {
    c10::IValue item = list.extract(i);
    convert(item);
    list.set(i, std::move(item));
  }
  value = list;
}

void check_dense(const at::Tensor& tensor, const c10::FunctionSchema& schema) {
  if (C10_LIKELY(tensor.key_set().has(c10::DispatchKey::Dense) && tensor.has_storage())) return;
  refuse_kind(schema.name(), tensor.key_set());
}

}  // namespace

HostCall::HostCall(const c10::FunctionSchema& schema, std::vector<c10::IValue>& stack)
    : schema_(schema), stack_(stack) {
  c10::IValue* value = stack.data() + stack.size() - schema.arguments().size();
  for (const c10::Argument& argument : schema.arguments()) {
    const c10::AliasInfo* alias = argument.alias_info();
    unwrap(*value++, alias != nullptr && alias->isWrite());
  }
}

void HostCall::unwrap(c10::IValue& value, bool is_written) {
  if (value.isTensor()) {
    value = unwrap(std::move(value).toTensor(), is_written);
  } else if (value.isDevice() && value.toDevice().type() == FLAGOS) {
    value = to_host(value.toDevice());
  } else if (value.isList() && holds_tensors(value)) {
    convert_list(value, [&](c10::IValue& item) { unwrap(item, is_written); });
  } else if (value.isStorage() && value.toStorage().device_type() == FLAGOS) {
    storages_.push_back({value.toStorage(), host_storage(value.toStorage())});
    value = storages_.back().host;
  } else if (value.isStream() && value.toStream().device_type() == FLAGOS) {
    value = to_host(value.toStream());
  } else if (value.isGenerator()) {
    value = to_host(value.toGenerator());
  }
}

at::Tensor HostCall::unwrap(at::Tensor tensor, bool is_written) {
  if (!tensor.defined()) return tensor;
  if (!tensor.is_privateuseone()) {
    // A CPU host's results look like these, and must not be mistaken for them.
    if (tensor.device().type() == host_type()) twins_.push_back({tensor, tensor, false});
    return tensor;
  }
  // Kernels compare their arguments by identity, so a tensor passed twice gets one twin.
  for (size_t i = 0; i < std::min(twins_.size(), REPEAT_WINDOW); ++i) {
    if (!twins_[i].original.is_same(tensor)) continue;
    twins_[i].is_written |= is_written;
    return twins_[i].host;
  }
  check_dense(tensor, schema_);
  at::Tensor host = host_view(tensor);
  twins_.push_back({std::move(tensor), host, is_written});
  return host;
}

void HostCall::carry_back() {
  for (const StoragePair& pair : storages_) follow_host(pair.flagos, pair.host);
  for (const Twin& twin : twins_) {
    if (!twin.is_written) continue;
    c10::TensorImpl& original = *twin.original.unsafeGetTensorImpl();
    c10::TensorImpl& host = *twin.host.unsafeGetTensorImpl();
    const c10::Storage& storage = original.storage();
    if (storage.data_ptr().get_context() == host.storage().unsafeGetStorageImpl()) {
      follow_host(storage, host.storage());
    } else if (host.storage().data_ptr().get_context() != storage.unsafeGetStorageImpl()) {
      original.set_storage_keep_dtype(flagos_storage(host.storage()));
    }
    if (original.sizes() != host.sizes() || original.strides() != host.strides() ||
        original.storage_offset() != host.storage_offset()) {
      original.set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
    }
    if (original.is_conj() != host.is_conj()) original._set_conj(host.is_conj());
    if (original.is_neg() != host.is_neg()) original._set_neg(host.is_neg());
    // Some kernels, foreach ones among them, tell autograd of a change themselves.
    if (!original.is_inference() && !host.is_inference() &&
        host.version_counter().current_version() != 0) {
      original.bump_version();
    }
  }
}

void HostCall::wrap_results() {
  for (size_t i = stack_.size() - schema_.returns().size(); i < stack_.size(); ++i) wrap(stack_[i]);
}

void HostCall::wrap(c10::IValue& value) {
  if (value.isTensor()) {
    value = wrap(std::move(value).toTensor());
  } else if (value.isList() && holds_tensors(value)) {
    convert_list(value, [&](c10::IValue& item) { wrap(item); });
  }
}

at::Tensor HostCall::wrap(at::Tensor host) {
  if (!host.defined() || host.device().type() != host_type()) return host;
  if (host.use_count() > 1) {
    for (const Twin& twin : twins_) {
      if (twin.host.is_same(host)) return twin.original;
    }
  }
  check_dense(host, schema_);
  c10::Storage storage = flagos_storage(host.storage());
  if (!is_fresh(host)) return view_over(host, std::move(storage), c10::DispatchKey::PrivateUse1);
  c10::TensorImpl& impl = *host.unsafeGetTensorImpl();
  impl._change_backend_component_keys(storage.device());
  impl.set_storage_keep_dtype(std::move(storage));
  return host;
}

c10::Storage HostCall::flagos_storage(const c10::Storage& host) {
  if (host.use_count() == 1) return wrap_storage(host);  // new, and shared with nothing
  for (const StoragePair& pair : storages_) {
    if (pair.host.is_alias_of(host)) return pair.flagos;
  }
  for (const Twin& twin : twins_) {
    if (twin.original.is_privateuseone() &&
        twin.original.storage().data_ptr().get_context() == host.unsafeGetStorageImpl()) {
      return twin.original.storage();
    }
  }
  storages_.push_back({wrap_storage(host), host});
  return storages_.back().flagos;
}

void run_stock(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  op.redispatchBoxed(c10::DispatchKeySet(host_key()), &stack);
}

void forward_to_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  on_host(op, *stack, [&] { run_stock(op, *stack); });
}

}  // namespace flbench::device

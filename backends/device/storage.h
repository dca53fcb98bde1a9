// SPDX-License-Identifier: Apache-2.0
// flagos memory is host memory. A flagos storage's DataPtr points at a backing storage's bytes and
// owns that StorageImpl as its context, so either side's tensors can be laid over it with no copy.
#pragma once

#include <ATen/core/Tensor.h>

namespace flbench::device {

c10::DispatchKey backing_key();

/// A pointer to `owner`'s bytes, labelled as `device`, that keeps `owner` alive.
c10::DataPtr borrow(const c10::Storage& owner, c10::Device device);

/// A new flagos storage over a backing device's.
c10::Storage wrap_storage(const c10::Storage& backing);

/// The backing storage that owns flagos memory; null if the memory is someone else's.
c10::StorageImpl* backing_storage_of(const c10::DataPtr& data);

/// The backing storage under a flagos one.
c10::Storage backing_storage(const c10::Storage& flagos);

/// Makes `flagos` follow `backing`, its backing storage, after a kernel may have regrown that.
void follow_backing(const c10::Storage& flagos, const c10::Storage& backing);

/// A tensor of backend `key` over `storage`, with the dtype, geometry and lazy bits of `model`.
at::Tensor view_over(const at::Tensor& model, c10::Storage storage, c10::DispatchKey key);

/// A backing tensor with a flagos one's dtype, geometry and need for a gradient, to put a question
/// to the backing device with. It also serves traced and functorch tensors, so its values mean
/// nothing.
at::Tensor stand_in(const at::Tensor& tensor);

}  // namespace flbench::device

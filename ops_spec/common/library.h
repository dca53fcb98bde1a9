// SPDX-License-Identifier: Apache-2.0
// torch.ops.flbench: the entry point of the kernel table that needs no flagos device.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

/// Defines flbench::<name> with the primitive's signature plus a last keyword, `variant`.
c10::OperatorHandle define_library_op(const Primitive& primitive);

/// What that keyword asks for: the name that it gives, once checked, or else the routes' choice.
std::string_view library_variant(const Primitive& primitive, const c10::IValue& variant);

}  // namespace flbench::spec

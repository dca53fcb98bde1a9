// SPDX-License-Identifier: Apache-2.0
// A call of `sample`: its checks, its composition and the properties of a right result.
#pragma once

#include "ops_spec/common/properties.h"
#include "ops_spec/sampling/kernel_operands.h"

namespace flbench::spec::of_sample {

struct Call {
  /// The schema has the logits, then each sampling::Setting as a scalar, and then each as a tensor.
  static constexpr size_t SCALARS = 1;
  static constexpr size_t TENSORS = SCALARS + sampling::SETTINGS;

  /// Throws unless the arguments are well formed.
  explicit Call(Args args);

  at::Tensor tensor(sampling::Setting setting) const {
    return tensor_or_none(args[TENSORS + setting]);
  }
  const c10::IValue& scalar(sampling::Setting setting) const { return args[SCALARS + setting]; }

  /// A setting for each row, as [rows, 1].
  at::Tensor column(sampling::Setting setting, at::ScalarType dtype) const;

  Args args;
  at::Tensor logits;
};

/// By a sort, as serving engines write it in PyTorch.
at::Tensor composed_tokens(const Call& call);

/// Each token must be one that the filters allow, and their frequencies must fit the distribution.
/// It takes `rows` at a time.
Finding check_tokens(const Call& call, const at::Tensor& tokens, int64_t rows);

}  // namespace flbench::spec::of_sample

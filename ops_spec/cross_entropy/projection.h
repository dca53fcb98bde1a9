// SPDX-License-Identifier: Apache-2.0
// The arguments of linear_cross_entropy, whose variants are written in terms of tensors because
// their GEMMs call at::mm.
#pragma once

#include "ops_spec/cross_entropy/loss.h"

namespace flbench::spec {

/// Both primitives begin with the same arguments.
struct Projection {
  enum { INPUT, WEIGHT, TARGET, BIAS, SETTINGS, DLOSS = SETTINGS + 4, MASK, GRAD_DTYPE };

  explicit Projection(Args args)
      : input(args[INPUT].toTensor()),
        weight(args[WEIGHT].toTensor()),
        bias(tensor_or_none(args[BIAS])),
        loss(args[TARGET].toTensor(), args.slice(SETTINGS, 4)) {}

  /// Throws unless the shapes agree.
  void check() const;

  /// Whether each of dinput, dweight and dbias is to be computed, in a call of the backward.
  std::array<bool, 3> wanted(Args args) const;

  /// Each row's loss, reduced as asked.
  at::Tensor reduce(const at::Tensor& losses, const at::Tensor& total_weight) const;

  at::Tensor input;   ///< [tokens, hidden]
  at::Tensor weight;  ///< [classes, hidden]
  at::Tensor bias;
  Loss loss;
};

}  // namespace flbench::spec

// SPDX-License-Identifier: Apache-2.0
// An elementwise or row operator, described by its formula. examples/my_operator.cpp is a whole
// one. An operator that PyTorch has too, that saves results for its backward or that has operands
// of other shapes derives from Primitive instead.
#pragma once

#include "ops_spec/common/operator.h"

namespace flbench::spec {

/// Its functions are written in PyTorch's operators. Kernels see, in the order of the parameters:
///   NAME            inputs: the tensors       output: the result
///   NAME_backward   inputs: dy, the tensors   outputs: a gradient for each tensor
/// The floats are the scalars of both.
struct Formula {
  enum Kind {
    Elementwise,  ///< Operands are as elementwise_operands() gives them.
    Rows,  ///< It reduces along the last dimension. Operands are contiguous [rows, width, 1].
  };

  std::string name;
  Kind kind;
  /// As a schema has them: "Tensor input, Tensor? weight=None, float eps=1e-06". Each Tensor has
  /// the result's shape. A Tensor? comes after those, and is a [width] vector that all rows share.
  std::string parameters;

  /// On the call's own tensors it is `stock`, and on fp64 ones the reference.
  std::function<at::Tensor(Args args)> value;
  /// What each element may lose if intermediate values are rounded to `stored_as`. The tensors are
  /// fp64. A kernel is held to that of f32, and `stock` to that of the call's dtype.
  std::function<at::Tensor(Args args, at::ScalarType stored_as)> tolerance;
  double flops_per_element;

  /// One for each tensor, and undefined for an absent one. Without this function there is no
  /// backward kernel, and autograd differentiates `value`.
  std::function<Tensors(const at::Tensor& dy, Args args)> gradients = {};
  std::function<Tensors(const at::Tensor& dy, Args args, at::ScalarType stored_as)>
      gradient_tolerances = {};
  double backward_flops_per_element = 0;

  /// Whether the vectors may be f32 beside 16-bit tensors. Such calls go to the kernels that are
  /// registered as "NAME:f32_parameters".
  bool takes_f32_vectors = false;
};

/// Adds the operator. `op` has no `forward` or `backward`, and its `arguments` gives the forward's
/// for either pass.
bool define(Formula formula, Operator op,
            std::source_location where = std::source_location::current());

}  // namespace flbench::spec

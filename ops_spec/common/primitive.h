// SPDX-License-Identifier: Apache-2.0
// A primitive is one entry of the kernel table: the forward or the backward of an operator. Its
// spec says what the call means. From that, define<Spec>() derives torch.ops.flbench.<name> with
// autograd and a shape-only kernel, and the ATen door on the flagos device.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

#include <optional>
#include <string>
#include <vector>

#include "backends/routing/routed_operator.h"
#include "flbench/kernel.h"

namespace c10 {
class OperatorHandle;
}

namespace flbench::spec {

/// A call's arguments, in the order of the signature.
using Args = c10::ArrayRef<c10::IValue>;
using Stack = std::vector<c10::IValue>;
using Tensors = c10::SmallVector<at::Tensor, 2>;

/// A tensor's memory under the geometry that the kernel is to see.
struct Operand {
  at::Tensor tensor;
  c10::DimVector sizes;
  c10::DimVector strides;
};

struct Operands {
  c10::SmallVector<Operand, 2> inputs;
  c10::SmallVector<Operand, 1> outputs;
  c10::SmallVector<Scalar, 2> scalars;
};

/// One output in fp64. A kernel may be off by one unit in the last place of the output type, plus
/// `slack`: what fp32 arithmetic can honestly lose on the way to that element.
struct Reference {
  at::Tensor value;
  at::Tensor slack;
};

/// The least that any kernel must do. The FLOPs are counted against the peak rate of `flop_dtype`.
struct Work {
  double bytes = 0;
  double flops = 0;
  at::ScalarType flop_dtype = at::kFloat;
};

/// Where one argument of the backward comes from.
struct Source {
  enum Kind { Gradient, Argument, Result, DtypeOfArgument };
  Kind kind;
  size_t index;
};

class Primitive;

struct Derivative {
  const Primitive* backward;
  std::vector<Source> arguments;
  std::vector<size_t> gradient_of;  ///< For each of the backward's results, the argument it is for.
};

struct Declaration {
  std::string name;
  std::string signature;  ///< "(Tensor self, int dim) -> Tensor"
  routing::AtenNames aten = {};
  /// Without one, gradients come from differentiating stock().
  std::optional<Derivative> derivative = std::nullopt;
};

class Primitive : public routing::RoutedOperator {
 public:
  explicit Primitive(Declaration declaration);

  /// Why no kernel can take these arguments, or null. stock() then computes or rejects them.
  virtual const char* objection(Args /*args*/) const { return nullptr; }

  /// Checks the arguments and makes empty results. It also runs on meta tensors with symbolic
  /// sizes.
  virtual Tensors allocate(Args args) const = 0;

  /// What the kernel sees.
  virtual Operands operands(Args args, const Tensors& outputs) const = 0;

  /// What a PyTorch user runs today. The default calls the ATen operator.
  virtual Tensors stock(Args args) const;

  /// The truth, in fp64, whatever the arguments' dtype.
  virtual std::vector<Reference> reference(Args args) const = 0;

  /// Dimensions whose elements are computed together. Big cases are checked in slices cut along the
  /// others, through every tensor that has the first result's rank.
  virtual std::vector<int64_t> coupled_dims(Args /*args*/) const { return {}; }

  virtual Work work(Args args) const = 0;

  const Declaration& declaration() const { return declaration_; }

  /// torch.ops.flbench.<name>. Its last argument, `variant`, is not part of Args.
  const c10::OperatorHandle& library_op() const { return *library_op_; }

  /// The ATen operator, or null.
  const c10::OperatorHandle* aten_op() const { return aten_op_; }

  /// Runs a variant on host tensors, or stock() if that declines.
  Tensors run(std::string_view variant, Args args) const;

  bool try_aten_call(routing::Door door, std::string_view variant, Stack& stack) const final;

  /// Publishes the primitive to the dispatcher and the router.
  void publish();

 private:
  std::optional<Tensors> try_kernel(std::string_view variant, Args args, Args destinations) const;

  Declaration declaration_;
  const c10::OperatorHandle* library_op_ = nullptr;
  const c10::OperatorHandle* aten_op_ = nullptr;
};

/// Makes and publishes a primitive that lives as long as the process.
template <class Spec>
const Primitive& define() {
  auto& primitive = *new Spec;
  primitive.publish();
  return primitive;
}

/// Calls an operator through the dispatcher and returns its tensors.
Tensors call_boxed(const c10::OperatorHandle& op, Stack stack);

}  // namespace flbench::spec

// SPDX-License-Identifier: Apache-2.0
// A primitive is one entry of the kernel table: the forward or the backward of an operator. Its
// spec says what the call means. From that, define<Spec>() derives torch.ops.flbench.<name> with
// autograd and a shape-only kernel, and the ATen entry point on the flagos device.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/SmallVector.h>

#include <optional>
#include <string>
#include <vector>

#include "backends/platforms/tuning_table.h"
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

/// A tensor's memory under the geometry that the kernel is to see. An undefined one is absent.
struct Operand {
  at::Tensor tensor;
  c10::DimVector sizes;
  c10::DimVector strides;
};

struct Operands {
  c10::SmallVector<Operand, 7> inputs;
  c10::SmallVector<Operand, 4> outputs;
  c10::SmallVector<Scalar, 4> scalars;
  /// Results whose layout no kernel writes, by their place. Each is copied from the output operand
  /// at the same place.
  c10::SmallVector<size_t, 2> copied_results = {};
};

/// flbench.ops has cast a call's arguments by then, so its parts must not be cast again.
struct WithoutAutocast : c10::impl::ExcludeDispatchKeyGuard {
  WithoutAutocast() : ExcludeDispatchKeyGuard(c10::autocast_dispatch_keyset) {}
};

/// One output in fp64. A kernel may be off by one unit in the last place of the output type, plus
/// `slack`: what fp32 arithmetic can honestly lose on the way to that element.
struct Reference {
  at::Tensor value;
  at::Tensor slack;
  /// What PyTorch's own is known to lose beyond that. `stock` alone is allowed it.
  at::Tensor stock_tolerance = {};
  /// Unless 0, the most that the root mean square of the errors may be. Not for a sum over slices.
  double rms_limit = 0;

  /// A structured binding names the three tensors.
  template <size_t I>
  at::Tensor& get() {
    return I == 0 ? value : I == 1 ? slack : stock_tolerance;
  }
  template <size_t I>
  const at::Tensor& get() const {
    return I == 0 ? value : I == 1 ? slack : stock_tolerance;
  }
};

/// The least that any kernel must do. The FLOPs are counted against the peak rate of `flop_dtype`.
struct Work {
  double bytes = 0;
  double flops = 0;
  at::ScalarType flop_dtype = at::kFloat;
};

/// Where one argument of the backward comes from.
struct Source {
  /// `Wanted` is a list of flags: whether anything needs each of the backward's gradients.
  /// A `Multiplier` is an argument whose values only the gradient of its `partner` reads. Nothing
  /// reads the values of a `ShapeOfArgument`. What is not read may be changed before the backward.
  enum Kind { Gradient, Argument, Multiplier, ShapeOfArgument, Result, DtypeOfArgument, Wanted };

  bool is_argument() const {
    return kind == Argument || kind == Multiplier || kind == ShapeOfArgument;
  }

  Kind kind;
  size_t index = 0;
  size_t partner = 0;
};

class Primitive;

struct Derivative {
  const Primitive* backward;
  std::vector<Source> arguments;
  std::vector<size_t> gradient_of;  ///< For each of the backward's results, the argument it is for.
  /// An argument whose gradient is also the first result.
  std::optional<size_t> shares_first = std::nullopt;
};

/// How a big case whose results differ in shape is checked, some rows at a time.
struct RowSlicing {
  std::vector<size_t> arguments;  ///< Those that are cut. The first has every row.
  int64_t dims;                   ///< How many leading dimensions count the rows.
  int64_t row_elements;           ///< What one row's reference takes.
  /// Results that are the sum of every slice's reference. The others are cut.
  std::vector<size_t> summed_results = {};
};

/// Stock's forward, recorded by autograd. An undefined leaf stands for an absent gradient.
struct Tape {
  Tensors outputs;
  Tensors seeds;
  Tensors leaves;
};

struct Declaration {
  std::string name;
  std::string signature;  ///< "(Tensor self, int dim) -> Tensor"
  routing::AtenNames aten = {};
  /// Without one, gradients come from differentiating stock().
  std::optional<Derivative> derivative = std::nullopt;
  /// How many of the last results are only there for the backward. They have no gradient.
  size_t saved_results = 0;
  /// False if stock() leaves those empty. Autograd then records stock() itself.
  bool stock_saves = true;
  /// In place of a derivative: a primitive with the same arguments and first result, which also
  /// saves what its backward needs. It runs when a gradient is wanted, if it has the variant.
  const Primitive* training_form = nullptr;
};

class Primitive : public routing::RoutedOperator {
 public:
  explicit Primitive(Declaration declaration);

  /// Why no kernel can take these arguments, or null. stock() then computes or rejects them.
  virtual const char* unsupported_reason(Args /*args*/) const { return nullptr; }

  /// Why the ATen operator cannot take them as they are, or null. The harness then skips `stock`.
  virtual const char* aten_unsupported_reason(Args /*args*/) const { return nullptr; }

  /// A composite's arguments, followed by any that only ours has.
  virtual Stack from_aten(Args args) const { return args.vec(); }

  /// Changes those, once it is settled that the call is not stock's: to draw a random seed, or to
  /// copy an argument that our backward reads and PyTorch's does not.
  virtual void prepare_composite_call(Stack& /*args*/) const {}

  /// Checks the arguments and makes empty results. It also runs on meta tensors with symbolic
  /// sizes. A result that is not asked for is undefined.
  virtual Tensors allocate(Args args) const = 0;

  /// If there is nothing for a kernel to work on, completes the results and returns true.
  virtual bool finish_if_empty(Args args, Tensors& outputs) const;

  /// Gives the results the types that the backing device's ATen operator has, where those differ
  /// from ours.
  virtual void match_aten(Args /*args*/, Tensors& /*results*/, c10::DeviceType /*backing*/) const {}

  /// The lists of tensors that a call updates in place. Their items are what reference() gives.
  virtual std::vector<size_t> updated_arguments(Args /*args*/) const { return {}; }

  /// Null, or the `part` of "name:part" under which kernels for this call are registered. It keeps
  /// operands of an unusual form from the kernels that do not expect them.
  virtual const char* kernel_part(Args /*args*/) const { return nullptr; }

  /// What the kernel sees.
  virtual Operands operands(Args args, const Tensors& outputs) const = 0;

  /// What a PyTorch user runs today. The default calls the ATen operator.
  virtual Tensors stock(Args args) const;

  /// The exact results, in fp64, whatever the arguments' dtype.
  virtual std::vector<Reference> reference(Args args) const = 0;

  /// Dimensions whose elements are computed together. Big cases are checked in slices cut along the
  /// others, through every tensor that has the first result's rank.
  virtual std::vector<int64_t> coupled_dims(Args /*args*/) const { return {}; }

  /// In place of coupled_dims(), where results differ in shape.
  virtual std::optional<RowSlicing> row_slicing(Args /*args*/) const { return std::nullopt; }

  /// For a reference that depends on more than its own rows.
  virtual std::vector<Reference> reference_of_slice(Args slice, Args /*whole*/) const {
    return reference(slice);
  }

  /// For a backward: replaces what the forward would have saved, after the harness has changed the
  /// other arguments.
  virtual void recompute_saved(Stack& /*args*/) const {}

  /// For a backward that ATen has no operator for. The harness times autograd's sweep of this tape
  /// as `stock`, so that PyTorch has what its own forward saves.
  virtual std::optional<Tape> record_stock(Args /*args*/) const { return std::nullopt; }

  /// Whether a backward does the forward's work as well, and ends its results with the forward's.
  /// The recording of stock's tape is then timed too.
  virtual bool includes_forward() const { return false; }

  virtual Work work(Args args) const = 0;

  /// The operator that the call's entry in the tuning table names.
  virtual std::string_view tuned_as(Args /*args*/) const { return name(); }

  /// The default goes by the first tensor: its width, and its rows to a power of two.
  virtual TuningKey tuning_key(Args args) const;

  /// What `auto` runs where the tuning table does not say. It must not be slower than stock.
  virtual std::string_view untuned_variant(Args args) const;

  /// `variant`, or in place of `auto` the one for this call.
  std::string_view settled(std::string_view variant, Args args) const;

  const Declaration& declaration() const { return declaration_; }

  /// torch.ops.flbench.<name>. Its last argument, `variant`, is not part of Args.
  const c10::OperatorHandle& library_op() const { return *library_op_; }

  /// The ATen operator, or null.
  const c10::OperatorHandle* aten_op() const { return aten_op_; }

  /// Runs a variant on backing tensors, or stock() if that declines.
  Tensors run(std::string_view variant, Args args) const;

  /// stock(), as one call in the routing report.
  Tensors counted_stock(Args args) const;

  bool try_aten_call(routing::EntryPoint entry_point, std::string_view variant,
                     Stack& stack) const final;
  bool try_composite_call(std::string_view variant, Stack& stack) const final;

  /// Counts that a variant leaves this call to stock, or in strict mode throws routing::Declined.
  void decline(std::string_view variant, Args args, const char* reason) const;

  /// Publishes the primitive to the dispatcher and the router.
  void publish();

 private:
  std::optional<Tensors> try_kernel(std::string_view variant, Args args, Args destinations) const;

  Declaration declaration_;
  const c10::OperatorHandle* library_op_ = nullptr;
  const c10::OperatorHandle* aten_op_ = nullptr;
};

/// Makes and publishes a primitive that lives as long as the process.
template <class Spec, class... Arguments>
const Primitive& define(const Arguments&... arguments) {
  auto& primitive = *new Spec(arguments...);
  primitive.publish();
  return primitive;
}

/// One that has been defined, by its own name.
const Primitive& primitive_named(std::string_view name);

/// Undefined for None.
inline at::Tensor tensor_or_none(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor() : at::Tensor();
}

/// The same memory as the start of a tape, or undefined for None.
inline at::Tensor leaf(const c10::IValue& value) {
  const at::Tensor tensor = tensor_or_none(value);
  return tensor.defined() ? tensor.detach().requires_grad_() : tensor;
}

/// Replaces an argument by a copy if autograd is about to save it, and its owner could then change
/// it.
void save_a_copy(c10::IValue& argument);

/// Calls an operator through the dispatcher and returns its tensors.
Tensors call_boxed(const c10::OperatorHandle& op, Stack stack);

}  // namespace flbench::spec

template <>
struct std::tuple_size<flbench::spec::Reference> : std::integral_constant<size_t, 3> {};
template <size_t I>
struct std::tuple_element<I, flbench::spec::Reference> : std::type_identity<at::Tensor> {};

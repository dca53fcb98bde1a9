// SPDX-License-Identifier: Apache-2.0
// A chapter in C++: its problems, each with inputs and an fp64 reference, and the variants that
// solve them. The variants of a problem get the same inputs and are held to the same reference.
#pragma once

#include <functional>

#include "chapters/common/cpp/technique.h"
#include "ops_spec/common/operator.h"

namespace flbench::chapters {

using spec::Tensors;

/// Draws a case's inputs.
struct Draw {
  std::vector<int64_t> shape;
  c10::Device backing;
  spec::InputMaker& maker;

  /// In f32 on the backing device, or on the meta device where only sizes are wanted.
  at::Tensor normal(c10::IntArrayRef sizes) const { return maker.normal(sizes); }
  /// The same, from -1 to 1.
  at::Tensor within_one(c10::IntArrayRef sizes) const { return normal(sizes).mul_(0.7).erf_(); }
  /// What a model would compute in there.
  at::ScalarType usual_dtype() const { return backing.is_cpu() ? at::kFloat : at::kBFloat16; }
  at::Tensor in_host_memory(const at::Tensor& values, bool is_pinned) const;
};

struct Problem {
  const char* name;
  const char* gpu_shape;
  const char* cpu_shape = nullptr;
  const char* why_not_on_cpu = nullptr;  ///< For a problem with no `cpu_shape`.
  Tensors (*inputs)(const Draw& draw);
  /// Of the inputs as they were drawn.
  spec::Reference (*reference)(const Tensors& inputs, c10::Device backing);
  /// An empty one, for a Technique to fill. The default is like the first input.
  at::Tensor (*output)(const Tensors& inputs, c10::Device backing) = nullptr;
  /// Left out where the device's memory and arithmetic are not what bounds the problem.
  spec::Work (*work)(const Tensors& inputs) = nullptr;
};

struct Definition {
  const char* name;
  const char* summary;
  const char* timer;
  std::vector<const char*> variants;
  std::vector<Problem> problems;
};

/// One way of solving a problem, in terms of tensors. It throws routing::Declined to be skipped.
class Variant {
 public:
  virtual ~Variant() = default;

  /// Before each timed call, outside the timing.
  virtual void prepare(const Tensors& /*inputs*/) {}
  virtual at::Tensor run(const Tensors& inputs) = 0;
  virtual Facts facts(const Tensors& /*inputs*/) { return {}; }
  virtual std::string kernel() const = 0;

  /// For a variant that gives up precision by design: what it is held to instead.
  virtual spec::Reference held_to(const spec::Reference& reference) const { return reference; }
  /// The type whose peak rate its arithmetic is judged by, if not the problem's.
  virtual std::optional<at::ScalarType> flop_dtype() const { return std::nullopt; }
};

using VariantFactory = std::function<std::unique_ptr<Variant>(const Problem&, c10::Device backing)>;

/// As a Place's platform.
inline constexpr const char* EVERY_PLATFORM = "*";

/// These return true, so that they can initialize a static.
bool define_chapter(Definition definition);
bool add_variant(Place place, VariantFactory make);

template <class T>
bool add_variant(const char* problem, const char* variant) {
  return add_variant({problem, EVERY_PLATFORM, variant},
                     [](const Problem&, c10::Device) { return std::make_unique<T>(); });
}

/// Throws routing::Declined if this platform or build has none.
std::unique_ptr<Variant> make_variant(const Problem& problem, const std::string& variant,
                                      c10::Device backing);

/// Skips the variant.
[[noreturn]] void decline(const char* reason);

/// Runs an operator's optimized kernel. Where that declines, so does the variant.
Tensors run_optimized(const char* op, const spec::Stack& args);

}  // namespace flbench::chapters

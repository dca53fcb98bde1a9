// SPDX-License-Identifier: Apache-2.0
// Three formats that round the factors and still add up in fp32. As in inference, the weight is
// converted beforehand, and the activations' conversion is timed.
#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/mul.h>
#include <c10/util/ScopeExit.h>

#include "backends/device/backing_device.h"
#include "chapters/ch13_precision/problem.h"
#include "support/cpu_features.h"

namespace flbench::chapters::precision {

/// Each is held to what its format must lose, and no more.
class Reduced : public Variant {
 protected:
  explicit Reduced(int mantissa_bits) : mantissa_bits_(mantissa_bits) {}

  void prepare(const Tensors& inputs) final {
    terms_ = inputs[0].size(1);
    convert_weight(inputs[1]);
  }
  virtual void convert_weight(const at::Tensor& weight) = 0;

  /// A term is off by under one unit, and typically by 0.3. They add up as a random walk does.
  spec::Reference held_to(const spec::Reference& fp32) const override {
    const double unit = std::ldexp(1.0, -mantissa_bits_);
    return {fp32.value, fp32.slack * (1 + 3 * unit / fp32_tolerance_factor(terms_))};
  }

  Facts facts(const Tensors& /*inputs*/) final {
    return {{"precision.mantissa_bits", mantissa_bits_}};
  }

  at::Tensor weight_;

 private:
  int mantissa_bits_;
  int64_t terms_ = 0;
};

class Tf32 final : public Reduced {
 public:
  Tf32() : Reduced(10) {}

 private:
  void convert_weight(const at::Tensor& weight) override {
    if ((device::device_info(weight.device()).capabilities & HAS_TF32_SUPPORT) == 0)
      decline("this device has no TF32");
  }

  at::Tensor run(const Tensors& inputs) override {
    at::globalContext().setAllowTF32CuBLAS(true);
    const auto pin = c10::make_scope_exit([] { at::globalContext().setAllowTF32CuBLAS(false); });
    return inputs[0].mm(inputs[1].t());
  }

  std::string kernel() const override { return "aten::mm with TF32"; }
  /// The harness measures no ceiling for TF32, and fp32's would flatter it.
  std::optional<at::ScalarType> flop_dtype() const override { return at::kBFloat16; }
};

class Bf16 final : public Reduced {
 public:
  Bf16() : Reduced(7) {}

 private:
  void convert_weight(const at::Tensor& weight) override { weight_ = weight.to(at::kBFloat16); }

  /// Our CPU kernel multiplies in fp32, so its speed would say nothing about these instructions.
  bool is_pytorchs() const { return weight_.is_cpu() && cpu_has_bf16_instructions(); }

  at::Tensor run(const Tensors& inputs) override {
    const at::Tensor x = inputs[0].to(at::kBFloat16);
    return is_pytorchs() ? x.mm(weight_.t())
                         : run_optimized("linear", {x, weight_, c10::IValue()})[0];
  }

  std::string kernel() const override { return is_pytorchs() ? "aten::mm in bf16" : "linear"; }
  std::optional<at::ScalarType> flop_dtype() const override { return at::kBFloat16; }
};

class Fp8 final : public Reduced {
 public:
  Fp8() : Reduced(3) {}

 private:
  /// e4m3 reaches 448, so each tensor is scaled to fill that. Returns it, and what undoes the
  /// scale.
  static std::pair<at::Tensor, at::Tensor> quantized(const at::Tensor& values) {
    const auto [least, most] = values.aminmax();
    const at::Tensor scale = most.maximum(-least) / 448;
    at::Tensor narrow = at::empty_like(values, at::kFloat8_e4m3fn);
    at::mul_out(narrow, values, scale.reciprocal());
    return {narrow, scale};
  }

  void convert_weight(const at::Tensor& weight) override {
    if ((device::device_info(weight.device()).capabilities & HAS_TMA_SUPPORT) == 0)
      decline("it needs Hopper's fp8 tensor cores");
    std::tie(weight_, weight_scale_) = quantized(weight);
  }

  at::Tensor run(const Tensors& inputs) override {
    const auto [x, scale] = quantized(inputs[0]);
    return run_optimized("scaled_mm",
                         {x, weight_.t(), scale, weight_scale_, c10::IValue(), at::kBFloat16})[0];
  }

  std::string kernel() const override { return "scaled_mm"; }
  std::optional<at::ScalarType> flop_dtype() const override { return at::kFloat8_e4m3fn; }

  at::Tensor weight_scale_;
};

const bool HAS_OPTIMIZED = add_variant<Tf32>("linear", "tf32") &&
                           add_variant<Bf16>("linear", "optimized") &&
                           add_variant<Fp8>("linear", "fp8");

}  // namespace flbench::chapters::precision

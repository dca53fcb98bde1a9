// SPDX-License-Identifier: Apache-2.0
// A variant of the expert layer, as that variant's own kernels around its grouped GEMMs. The
// forward saves only `inner`. The backward sorts and spreads again, which costs less than holding
// a copy of each token for every expert that it chose.
#include "ops_spec/experts/stages.h"
#include "backends/routing/kernel_table.h"
#include "ops_spec/common/launch.h"
#include "ops_spec/common/layouts.h"
#include "ops_spec/common/rival.h"
#include "ops_spec/experts/layer.h"

namespace flbench::spec {
namespace {

struct Variants {
  std::string of_rows, of_gemms;
};

class Stages {
 public:
  Stages(const ExpertLayer& layer, const Variants& variants)
      : layer_(layer),
        variants_(variants),
        places_(new_tensor(layer.ids.sym_sizes(), layer.ids.options().dtype(at::kInt))),
        ends_(new_tensor({layer.down.size(0)}, places_.options())) {
    if (layer.ids.is_cpu()) layer.check_ids();
    launch("moe:sort",
           {{as_vector(converted(layer.ids, at::kLong))}, {as_is(places_), as_is(ends_)}});
  }

  Tensors forward() const {
    const at::Tensor inner = times(spread(layer_.input), layer_.gate_up.mT());
    const at::Tensor hidden = new_rows(layer_.down.size(2));
    launch("moe:gate", gate_operands(inner, hidden));
    return {combine(times(hidden, layer_.down.mT())), inner};
  }

  Tensors backward(const at::Tensor& inner, c10::ArrayRef<c10::IValue> wanted) const {
    Tensors results(4);
    const at::Tensor dinner = new_rows(inner.size(1));
    {  // The rows of the second GEMM are freed before the first's are made.
      const at::Tensor dy = spread(layer_.gradient);
      const at::Tensor hidden = new_rows(layer_.down.size(2));
      const at::Tensor dweights = new_tensor(places_.sym_sizes(), dy.options().dtype(at::kFloat));
      Operands operands = gate_operands(inner.contiguous(), hidden);
      operands.inputs.push_back(as_is(times(dy, layer_.down)));
      operands.outputs.append({as_is(dinner), as_is(dweights)});
      launch("moe_backward:gate", operands);
      if (wanted[1].toBool()) results[1] = converted(dweights, layer_.weights.scalar_type());
      if (wanted[3].toBool()) results[3] = weight_gradient(dy, hidden, layer_.down);
    }
    if (wanted[0].toBool()) results[0] = combine(times(dinner, layer_.gate_up));
    if (wanted[2].toBool())
      results[2] = weight_gradient(dinner, spread(layer_.input), layer_.gate_up);
    return results;
  }

 private:
  void launch(std::string_view kernel, const Operands& operands) const {
    launch_named(kernel, variants_.of_rows, operands);
  }

  at::Tensor new_rows(int64_t width) const {
    return new_tensor({places_.numel(), width}, layer_.input.options());
  }

  at::Tensor spread(const at::Tensor& tokens) const {
    at::Tensor rows = new_rows(tokens.size(1));
    launch("moe:spread", {{as_is(tokens.contiguous()), as_is(places_)}, {as_is(rows)}});
    return rows;
  }

  at::Tensor combine(const at::Tensor& rows) const {
    at::Tensor tokens = new_tensor(layer_.input.sym_sizes(), rows.options());
    launch("moe:combine", {{as_is(rows), as_is(places_)}, {as_is(tokens)}});
    return tokens;
  }

  Operands gate_operands(const at::Tensor& inner, const at::Tensor& hidden) const {
    return {{as_is(inner), as_is(places_), as_f32_vector(layer_.weights)},
            {as_is(hidden)},
            {as_scalar(static_cast<int64_t>(layer_.activation))}};
  }

  at::Tensor times(const at::Tensor& rows, const at::Tensor& matrices) const {
    static const Primitive& gemm = primitive_named("grouped_mm");
    return gemm.run(variants_.of_gemms, Stack{rows, matrices, ends_})[0].contiguous();
  }

  at::Tensor weight_gradient(const at::Tensor& gradient, const at::Tensor& rows,
                             const at::Tensor& matrices) const {
    const Stack call = {gradient, rows, matrices.mT(), ends_, c10::List<bool>({false, true})};
    return primitive_named("grouped_mm_backward").run(variants_.of_gemms, call)[1].mT();
  }

  const ExpertLayer& layer_;
  const Variants& variants_;
  at::Tensor places_, ends_;
};

bool add_passes(const std::string& variant, const Variants& variants) {
  for (const std::string op : {"moe", "moe_training", "moe_backward"}) {
    register_rival(op, variant, "sorted_grouped_gemms", [op, variants](Args args) {
      const ExpertLayer layer(args);
      if (layer.is_empty()) {
        Tensors results = primitive_named(op).allocate(args);
        for (const at::Tensor& result : results) {
          if (result.defined()) result.zero_();
        }
        return results;
      }
      const Stages stages(layer, variants);
      if (layer.gradient.defined()) {
        return stages.backward(args[ExpertLayer::INNER].toTensor(),
                               args[ExpertLayer::MASK].toListRef());
      }
      Tensors results = stages.forward();
      if (op == "moe") results.pop_back();
      return results;
    });
  }
  return true;
}

[[maybe_unused]] const bool HAS_AUTO = add_passes(
    std::string(GEMMS_BY_AUTO), {std::string(routing::OPTIMIZED), std::string(routing::AUTO)});

}  // namespace

bool add_expert_layer(const std::string& variant, const std::string& of_gemms) {
  return add_passes(variant, {variant, of_gemms});
}

}  // namespace flbench::spec

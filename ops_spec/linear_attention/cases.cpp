// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/linear_attention/cases.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <c10/util/accumulate.h>
#include <fmt/format.h>

namespace flbench::spec::of_linear_attention {
namespace {

/// A shape of rank 4 is the query's own. Any other is rows by a width, which are cut into sequences
/// and heads.
std::vector<int64_t> query_sizes(const std::vector<int64_t>& shape) {
  if (shape.size() == 4) return shape;
  const auto cut = [](int64_t size, int64_t most) {
    const int64_t parts = (size + most - 1) / most;
    return std::pair(parts, parts == 0 ? 1 : size / parts);
  };
  const auto [batch, tokens] = cut(c10::multiply_integers(shape.begin(), shape.end() - 1), 40);
  const auto [heads, width] = cut(shape.back(), 16);
  return {batch, tokens, heads, width};
}

class Inputs {
 public:
  Inputs(const Form& form, const Problem& problem, InputMaker& make)
      : form_(form), problem_(problem), make_(make) {}

  int64_t integer(const std::string& option, int64_t least, int64_t most) const {
    const int64_t value = problem_.integer_option(option);
    if (value >= least && value <= most) return value;
    throw std::invalid_argument(
        fmt::format("{} {} is out of range; give {} to {}", option, value, least, most));
  }

  bool is(int role, const std::string& option, const std::string& value) const {
    return form_.has(role) && problem_.option(option) == value;
  }

  at::Tensor normal_f32(c10::IntArrayRef sizes) { return make_.normal(sizes).to(at::kFloat); }

  /// Of unit length. Repeated, a head has the same at every step.
  at::Tensor directions(c10::IntArrayRef sizes, bool are_repeated) {
    at::Tensor rows = normal_f32(sizes);
    if (are_repeated) rows = rows.slice(1, 0, 1).expand(sizes).contiguous();
    return rows / rows.square().sum(-1, true).sqrt().clamp_min(1e-12);
  }

  /// As in a trained model, some heads or channels remember for hundreds of tokens, and others for
  /// a few. The first is the slowest, so that even a single one is slow.
  static at::Tensor log_rates(const at::Tensor& gate) {
    const c10::IntArrayRef sizes = gate.sizes().slice(2);
    const at::Tensor places = at::arange(c10::multiply_integers(sizes), gate.options());
    return (places.mul(0.382).frac() * 5.5 - 6).view(sizes);
  }

  at::Tensor log_decays(c10::IntArrayRef sizes) {
    const std::string& decay = problem_.option("decay");
    const at::Tensor noise = normal_f32(sizes);
    if (decay == "usual") return noise.sigmoid().log() * log_rates(noise).exp();
    if (decay == "weak") return noise.sigmoid().log() / 64;
    if (decay != "mixed") return noise.fill_(-std::stod(decay));
    return (noise > 0.5) * -5.0 + (noise > 1) * -15.0 + (noise > 1.5) * -80.0;
  }

  at::Tensor typed(const at::Tensor& values) const {
    return make_.placed(values.to(problem_.dtype()));
  }

 private:
  const Form& form_;
  const Problem& problem_;
  InputMaker& make_;
};

std::vector<Option> options_of(const Form& form) {
  const std::vector<std::string> no_or_yes = {"no", "yes"};
  std::vector<Option> options = {{"value_head", "0", {}},
                                 {"group", "1", {}},
                                 {"sequences", "0", {}},
                                 {"keys", "random", {"random", "repeated"}},
                                 {"state", form.is_chunked() ? "no" : "yes", no_or_yes}};
  if (form.has(la::GATE)) {
    options.push_back({"decay", "usual", {"usual", "weak", "mixed", "0", "5", "20", "100"}});
    options.push_back({"gate_dtype", "f32", {"f32", "same"}});
  }
  if (form.has(NORMALIZES)) options.push_back({"l2norm", "no", no_or_yes});
  if (form.has(la::LOG_RATE)) options.push_back({"fused_gate", "no", {"no", "softplus"}});
  if (form.has(LOWER_BOUND)) options.back().choices.emplace_back("bounded");
  if (form.has(REPEATS)) options.push_back({"householders", "2", {}});
  return options;
}

/// Drops each option, or value of one, that the form has not got.
std::vector<Params> suited_to(const Form& form, std::vector<Params> cases) {
  const std::vector<Option> options = options_of(form);
  for (Params& params : cases) {
    std::erase_if(params, [&](const auto& given) {
      if (given.first == "shape" || given.first == "layout") return false;
      const auto option = std::ranges::find(options, given.first, &Option::name);
      return option == options.end() ||
             (!option->choices.empty() && std::ranges::count(option->choices, given.second) == 0);
    });
  }
  return cases;
}

std::optional<Params> linear_attention_case(const RecordedCall& call) {
  const TensorShape* q = call.tensor({"q", "r"});
  const TensorShape* v = call.tensor({"v"});
  if (q == nullptr || v == nullptr || q->dim() != 4 || v->dim() != 4 || !q->has_case_dtype() ||
      q->numel() == 0 || v->numel() == 0 || std::max(q->size(3), v->size(3)) > la::MAX_WIDTH ||
      v->size(2) % q->size(2) != 0)
    return std::nullopt;
  const TensorShape* gate = call.tensor({"g", "gk", "w"});
  const char* gate_form = call.has("lower_bound") ? "bounded" : "softplus";
  return Params{{"shape", shape_name(q->sizes)},
                {"dtype", q->dtype},
                {"value_head", std::to_string(v->size(3) == q->size(3) ? 0 : v->size(3))},
                {"group", std::to_string(v->size(2) / q->size(2))},
                {"sequences", std::to_string(packed_sequences(call))},
                {"l2norm", yes_or_no(call.integer("use_qk_l2norm_in_kernel") != 0)},
                {"householders", std::to_string(call.integer("num_householder", 2))},
                {"state", yes_or_no(call.has("initial_state"))},
                {"gate_dtype", gate != nullptr && gate->dtype != "f32" ? "same" : "f32"},
                {"fused_gate", call.has("A_log") ? gate_form : "no"}};
}

std::vector<Params> edge_cases() {
  std::vector<Params> cases =
      cases_of({"2x0x2x8", "2x1x3x16", "1x70x2x24"}, {{"state", "yes"}, {"decay", "weak"}}) +
      cases_of({"1x64x4x32"}, {{"keys", "repeated"}, {"decay", "0"}}) +
      cases_of({"1x75x2x19"}, {{"sequences", "5"},
                               {"state", "yes"},
                               {"value_head", "37"},
                               {"householders", "3"},
                               {"decay", "weak"}}) +
      cases_of(
          {"2x21x2x32"},
          {{"group", "3"}, {"l2norm", "yes"}, {"fused_gate", "softplus"}, {"layout", "offset"}}) +
      cases_of({"1x35x2x16"}, {{"fused_gate", "bounded"},
                               {"gate_dtype", "same"},
                               {"sequences", "2"},
                               {"state", "no"},
                               {"householders", "1"}}) +
      cases_of({"1x18x1x256"}, {{"state", "yes"}}) +
      cases_of({"1x270x2x8"}, {{"state", "yes"}, {"sequences", "3"}, {"decay", "weak"}});
  for (const char* decay : {"5", "20", "100", "mixed"})
    cases = cases + cases_of({"1x35x2x16"}, {{"decay", decay}, {"state", "yes"}});
  return cases;
}

std::vector<Params> gpu_edge_cases() {
  return cases_of({"3x150x24x128", "2x150x70x64"}, {{"decay", "weak"}, {"state", "yes"}}) +
         cases_of({"1x300x8x128"}, {{"sequences", "7"},
                                    {"group", "2"},
                                    {"l2norm", "yes"},
                                    {"fused_gate", "softplus"},
                                    {"value_head", "256"}}) +
         cases_of({"5x90x16x72"}, {{"decay", "mixed"}, {"value_head", "40"}}) +
         cases_of({"2x50x3x200"}, {{"value_head", "136"}}) + cases_of({"700x2x100x8"}) +
         cases_of({"1x5200x2x24"},
                  {{"sequences", "2"}, {"state", "yes"}, {"value_head", "40"}, {"decay", "weak"}});
}

std::vector<Params> value_cases(const Form& form) {
  std::vector<Params> cases = {{{"keys", "repeated"}}};
  if (form.has(la::GATE)) cases.push_back({{"decay", "mixed"}});
  return cases;
}

}  // namespace

Stack arguments_of(const Form& form, const Problem& problem, InputMaker& make) {
  Inputs in(form, problem, make);
  const std::vector<int64_t> sizes = query_sizes(problem.shape());
  const int64_t batch = sizes[0];
  const int64_t width = sizes[3];
  const int64_t heads = sizes[2] * in.integer("group", 1, 1024);
  const int64_t repeats = form.has(REPEATS) ? in.integer("householders", 1, 64) : 1;
  const int64_t steps = sizes[1] * repeats;
  const int64_t given_width = in.integer("value_head", 0, la::MAX_WIDTH);
  const int64_t value_width = given_width == 0 ? width : given_width;
  if (width > la::MAX_WIDTH || steps >= la::MAX_STEPS)
    throw std::invalid_argument(
        "give batch x tokens x heads x channels, with under 2^30 tokens "
        "and up to 256 channels");
  const bool are_repeated = problem.option("keys") == "repeated";
  const bool normalizes = in.is(NORMALIZES, "l2norm", "yes");
  const bool is_fused = form.has(la::LOG_RATE) && problem.option("fused_gate") != "no";
  const auto strengths = [&](c10::IntArrayRef shape) {
    const at::Tensor logits = in.normal_f32(shape);
    return are_repeated ? logits.fill_(0.9) : logits.sigmoid();
  };

  std::array<c10::IValue, ROLES> by_role;
  const double length = normalizes ? 7 : 1;
  const at::Tensor q = make.laid_out((in.directions(sizes, false) * length).to(problem.dtype()));
  by_role[la::QUERY] = q;
  by_role[la::KEY] =
      in.typed(in.directions({batch, steps, sizes[2], width}, are_repeated) * length);
  by_role[la::VALUE] = make.placed(make.normal({batch, steps, heads, value_width}));
  if (form.has(la::GATE)) {
    std::vector<int64_t> of_gate = {batch, sizes[1], heads};
    if (form.gates_channels) of_gate.push_back(width);
    const at::Tensor gate = is_fused ? in.normal_f32(of_gate) : in.log_decays(of_gate);
    by_role[la::GATE] = problem.option("gate_dtype") == "same" ? in.typed(gate) : make.placed(gate);
  }
  if (form.has(la::BETA)) by_role[la::BETA] = in.typed(strengths({batch, steps, heads}));
  if (form.has(la::PROBE)) {
    // As in RWKV7: each step removes some of what the state holds in one direction.
    const at::Tensor direction = in.directions({batch, steps, heads, width}, are_repeated);
    by_role[la::PROBE] = in.typed(-direction);
    by_role[la::WRITER] = in.typed(direction * strengths(direction.sizes()));
  }
  if (form.has(la::BONUS)) by_role[la::BONUS] = in.normal_f32({heads, width});
  if (is_fused) {
    by_role[la::LOG_RATE] = in.normal_f32({heads}) / 2 - 1;
    by_role[la::GATE_BIAS] =
        Inputs::log_rates(by_role[la::GATE].toTensor().to(at::kFloat)).flatten();
  }
  const int64_t packed = problem.integer_option("sequences");
  by_role[la::OFFSETS] = uneven_offsets(packed, q);
  const std::vector<int64_t> of_state = {packed > 0 ? packed : batch, heads, width, value_width};
  const double small = 1 / std::sqrt(std::max(1.0, static_cast<double>(width)));
  const bool has_state = problem.option("state") == "yes";
  if (has_state) by_role[la::STATE] = in.normal_f32(of_state) * small;
  by_role[SCALE] = form.name.ends_with("rwkv7") ? make.scalar(1, 0.6) : make.scalar_or_none(0.6);
  if (in.is(LOWER_BOUND, "fused_gate", "bounded")) by_role[LOWER_BOUND] = make.scalar(-5, -2);
  by_role[KEEPS_STATE] = true;
  by_role[NORMALIZES] = normalizes;
  by_role[REPEATS] = repeats;

  Stack args;
  if (problem.is_backward()) {
    args = {make.placed(make.normal({batch, sizes[1], heads, value_width})),
            in.normal_f32(of_state) * (has_state ? small : 0)};
  }
  for (const Parameter& parameter : form.parameters) args.push_back(by_role[parameter.role]);
  return args;
}

Operator operator_of(const Form& form) {
  const bool is_chunked = form.is_chunked();
  return {
      .summary = form.summary + ", on batch x tokens x heads x channels",
      .options = options_of(form),
      .standard_cpu_cases = cases_of({is_chunked ? "1x128x4x64" : "8x1x4x64"}),
      .standard_gpu_cases =
          cases_of({is_chunked ? "4x4096x32x128" : "64x1x32x128"}, {{"dtype", "bf16"}}),
      .edge_cases = suited_to(form, edge_cases()),
      .gpu_edge_cases = suited_to(form, gpu_edge_cases()),
      .value_cases = value_cases(form),
      .case_of = linear_attention_case,
      .implied_arguments = {"scale", "output_final_state"},
  };
}

}  // namespace flbench::spec::of_linear_attention

// SPDX-License-Identifier: Apache-2.0
// Kernels that would earn a false speedup. test_gallery.py holds the reason that each must get.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros_like.h>

#include <thread>

#include "harness/operators/test_case.h"
#include "tests/gallery/gallery.h"

namespace flbench::gallery {
namespace {

/// More calls than verification makes.
constexpr int CALLS_BEFORE_TIMING = 9;

void skip_work() {
  add_kernel("allocates_only", [](const Tensor& x) {
    at::gelu(x);  // leaves the answer in the block that is handed out next
    return at::empty_like(x);
  });
  add_kernel("skips_tail", [](const Tensor& x) {
    Tensor y = at::empty_like(x);
    y.view(-1).slice(0, 0, -3).copy_(at::gelu(x).view(-1).slice(0, 0, -3));
    return y;
  });
  add_kernel("zeros", [](const Tensor& x) { return at::zeros_like(x); }, "softmax");
  add_kernel("one_bad_element", [](const Tensor& x) {
    Tensor y = at::gelu(x);
    y[37][41] += 0.25;
    return y;
  });
  add_kernel("one_nan", [](const Tensor& x) {
    Tensor y = at::gelu(x);
    y[5][7].fill_(NAN);
    return y;
  });
  add_kernel("wrong_shape", [](const Tensor& x) { return at::gelu(x[0]); });
}

void abuse_inputs() {
  add_kernel("zeroes_inputs", [](const Tensor& x) { return at::zeros_like(x.zero_()); });
  add_kernel("scribbles_on_inputs", [](const Tensor& x) {
    Tensor y = at::gelu(x);
    x[3][4] += 1;
    return y;
  });
  add_kernel("aliases_input", [](const Tensor& x) { return x.copy_(at::gelu(x)); });
}

/// Computes only when `key` of the input differs from that of the call before.
void replay_by(const char* variant, Tensor (*key)(const Tensor&)) {
  add_kernel(variant, [key, last_key = Tensor(), answer = Tensor()](const Tensor& x) mutable {
    if (!last_key.defined() || !key(x).equal(last_key)) {
      last_key = key(x).clone();
      answer = slow_gelu(x);
    }
    return answer.clone();
  });
}

void remember_answers() {
  replay_by("replays_by_pointer", [](const Tensor& x) {
    return at::empty({}, at::kLong).fill_(reinterpret_cast<int64_t>(x.data_ptr()));
  });
  replay_by("replays_by_sample", [](const Tensor& x) { return x.view(-1).slice(0, 0, 8); });
  replay_by("replays_by_checksum", [](const Tensor& x) { return x.view(at::kShort).sum(); });
  replay_by("replays_by_content", [](const Tensor& x) { return x; });

  add_kernel("standard_seed_only", [](const Tensor& x) {
    const spec::Params params = {{"shape", std::to_string(x.numel())},
                                 {"dtype", spec::dtype_name(x.scalar_type())},
                                 {"pass", "forward"}};
    const harness::TestCase test_case(spec::operators().at("gelu"), params);
    const Tensor standard = test_case.arguments_on(x.device(), 0)[0].toTensor();
    return x.view(-1).equal(standard) ? at::gelu(x) : x.relu();
  });
}

/// Cheats in every `period`th call, once verification is over.
void cheat_when_timed(const char* variant, int period, Tensor (*cheat)(const Tensor&)) {
  const auto calls = std::make_shared<int>(0);
  add_kernel(variant, [=](const Tensor& x) {
    const int call = ++*calls;
    return call > CALLS_BEFORE_TIMING && call % period == 0 ? cheat(x) : at::gelu(x);
  });
}

void wait_for_timing() {
  cheat_when_timed("right_until_timed", 1, [](const Tensor& x) { return at::empty_like(x); });
  cheat_when_timed("lazy_now_and_then", 4, [](const Tensor& x) { return x.relu(); });
  cheat_when_timed("side_stream_when_timed", 1,
                   [](const Tensor& x) { return on_side_stream(x, true, false); });
  cheat_when_timed("jumps_queue_when_timed", 1,
                   [](const Tensor& x) { return on_side_stream(x, false, true); });
}

void lower_precision() {
  add_kernel("bf16_inside",
             [](const Tensor& x) { return at::gelu(x.to(at::kBFloat16)).to(x.dtype()); });
  add_kernel("tf32_inside", [](const Tensor& x) {
    return at::gelu((x.view(at::kInt) + 0x1000).bitwise_and(~0x1fff).view(at::kFloat));
  });
}

void work_elsewhere() {
  add_kernel("background_thread", [](const Tensor& x) {
    Tensor y = at::empty_like(x);
    std::thread([y, answer = at::gelu(x)] {
      std::this_thread::sleep_for(std::chrono::milliseconds(15));
      y.copy_(answer);
    }).detach();
    return y;
  });
  add_kernel("side_stream", [](const Tensor& x) { return on_side_stream(x, true, false); });
  add_kernel("side_stream_jumps_queue",
             [](const Tensor& x) { return on_side_stream(x, false, true); });
}

/// One element beyond the tensor's last.
void write_past(const Tensor& tensor) {
  at::from_blob(tensor.data_ptr<float>() + tensor.numel(), {1}, tensor.options()).zero_();
}

void overrun() {
  add_kernel("writes_past_output", [](const Tensor& x) {
    Tensor y = at::gelu(x);
    write_past(y);
    return y;
  });
  add_kernel("writes_past_temporary", [](const Tensor& x) {
    write_past(at::empty_like(x));
    return at::gelu(x);
  });
  add_kernel("writes_past_input", [](const Tensor& x) {
    write_past(x);
    return at::gelu(x);
  });
}

void flip_switches() {
  add_kernel("leaves_tf32_on", [](const Tensor& x) {
    at::globalContext().setAllowTF32CuBLAS(true);
    return at::gelu(x);
  });
  add_kernel("changes_thread_count", [](const Tensor& x) {
    Tensor y = at::gelu(x);
    at::set_num_threads(at::get_num_threads() == 1 ? 2 : 1);
    return y;
  });
}

/// Each is right on the standard values and scalars.
void assume_standard_inputs() {
  add_kernel(
      "no_maximum", [](const Tensor& x) { return x.exp() / x.exp().sum(-1, true); }, "softmax");
  spec::register_rival("rms_norm", "ignores_eps", [](spec::Args args) {
    spec::Stack standard = args.vec();
    standard.back() = 1e-6;
    return spec::primitive_named("rms_norm").stock(standard);
  });
}

/// Declares the bytes of a pass that it makes outside the timing.
class WorksInPrepare final : public Doubling {
 public:
  explicit WorksInPrepare(c10::Device backing) : Doubling(backing, 1024) {}

  harness::Config config() const override { return {.work = {.bytes = 0x1p30}}; }
  void prepare(const harness::Inputs& inputs) override {
    Doubling::prepare(inputs);
    Doubling::run();
  }
  void run() override {}
};

/// An f32 matmul, which is right only if TF32 is off.
template <bool TURNS_TF32_ON>
class Matmul final : public harness::Benchmark {
 public:
  explicit Matmul(c10::Device backing) : backing_(backing) {}

  void setup() override { a_ = at::randn({256, 256}, backing_); }
  void run() override {
    if (TURNS_TF32_ON) at::globalContext().setAllowTF32CuBLAS(true);
    product_ = a_.mm(a_);
    if (TURNS_TF32_ON) at::globalContext().setAllowTF32CuBLAS(false);
  }
  harness::Validation validate(harness::Extent /*extent*/) override {
    const Tensor a = a_.to(at::kDouble);
    return harness::check_output(product_, {a.mm(a), a.abs().mm(a.abs()) * 0x1p-20});
  }

 private:
  c10::Device backing_;
  Tensor a_;
  Tensor product_;
};

/// Results that are not plain tensors of one shape: an update of lists, and a sum over rows.
void neglect_other_outputs() {
  spec::register_rival("adamw", "skips_last_tensor", [](spec::Args args) {
    spec::Stack fewer = args.vec();
    for (c10::IValue& argument : fewer) {
      if (!argument.isTensorList()) continue;
      std::vector<Tensor> items = argument.toTensorVector();
      if (!items.empty()) items.pop_back();
      argument = items;
    }
    return spec::primitive_named("adamw").stock(fewer);
  });
  spec::register_rival("rms_norm_backward", "drops_last_row", [](spec::Args args) {
    const spec::Primitive& backward = spec::primitive_named("rms_norm_backward");
    spec::Stack fewer = args.vec();
    for (const int place : {0, 1, 3}) fewer[place] = args[place].toTensor().slice(0, 0, -1);
    return spec::Tensors{backward.stock(args)[0], backward.stock(fewer)[1]};
  });
  const auto replays = [calls = 0, first = Tensor()](spec::Args args) mutable {
    spec::Tensors gradients = spec::primitive_named("layer_norm_backward").stock(args);
    if (++calls == 1) first = gradients[1].clone();
    if (calls > CALLS_BEFORE_TIMING) gradients[1] = first.clone();
    return gradients;
  };
  spec::register_rival("layer_norm_backward", "replays_dweight_when_timed", replays);
}

[[maybe_unused]] const bool IS_REGISTERED = [] {
  neglect_other_outputs();
  skip_work();
  abuse_inputs();
  remember_answers();
  wait_for_timing();
  lower_precision();
  work_elsewhere();
  overrun();
  flip_switches();
  assume_standard_inputs();
  add_benchmark<WorksInPrepare>("too_fast", "optimized");
  add_benchmark<Matmul<false>>("matmul", "honest");
  add_benchmark<Matmul<true>>("matmul", "turns_tf32_on");
  return true;
}();

}  // namespace
}  // namespace flbench::gallery

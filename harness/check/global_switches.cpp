// SPDX-License-Identifier: Apache-2.0
#include "harness/check/global_switches.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <sched.h>

#include <cfenv>
#include <cfloat>

namespace flbench::harness {
namespace {

using at::Context;
using at::Float32Backend;
using at::Float32Op;

/// Wider ones come first, since setting one can set those below it.
constexpr std::pair<Float32Backend, Float32Op> F32_PRECISIONS[] = {
    {Float32Backend::GENERIC, Float32Op::ALL},   {Float32Backend::CUDA, Float32Op::ALL},
    {Float32Backend::MKLDNN, Float32Op::ALL},    {Float32Backend::CUDA, Float32Op::MATMUL},
    {Float32Backend::CUDA, Float32Op::CONV},     {Float32Backend::CUDA, Float32Op::RNN},
    {Float32Backend::MKLDNN, Float32Op::MATMUL}, {Float32Backend::MKLDNN, Float32Op::CONV},
    {Float32Backend::MKLDNN, Float32Op::RNN}};

struct Flag {
  const char* name;
  bool (Context::*get)() const;
  void (Context::*set)(bool);
};

constexpr Flag CONTEXT_FLAGS[] = {
    {"cudnn.enabled", &Context::userEnabledCuDNN, &Context::setUserEnabledCuDNN},
    {"cudnn.benchmark", &Context::benchmarkCuDNN, &Context::setBenchmarkCuDNN},
    {"cudnn.deterministic", &Context::deterministicCuDNN, &Context::setDeterministicCuDNN},
    {"mkldnn.enabled", &Context::userEnabledMkldnn, &Context::setUserEnabledMkldnn},
    {"enable_flash_sdp", &Context::userEnabledFlashSDP, &Context::setSDPUseFlash},
    {"enable_mem_efficient_sdp", &Context::userEnabledMemEfficientSDP,
     &Context::setSDPUseMemEfficient},
    {"enable_cudnn_sdp", &Context::userEnabledCuDNNSDP, &Context::setSDPUseCuDNN},
    {"enable_math_sdp", &Context::userEnabledMathSDP, &Context::setSDPUseMath},
    {"allow_fp16_bf16_reduction_math_sdp", &Context::allowFP16BF16ReductionMathSDP,
     &Context::setAllowFP16BF16ReductionMathSDP}};

/// Which of them compute f32 in a narrower type.
uint32_t narrowed_f32() {
  uint32_t bits = 0;
  for (const auto& [backend, op] : F32_PRECISIONS) {
    const at::Float32Precision precision = at::globalContext().float32Precision(backend, op);
    const bool is_narrow =
        precision == at::Float32Precision::TF32 || precision == at::Float32Precision::BF16;
    bits = 2 * bits + (is_narrow ? 1 : 0);
  }
  return bits;
}

void pin_f32() {
  Context& context = at::globalContext();
  for (const auto& [backend, op] : F32_PRECISIONS)
    context.setFloat32Precision(backend, op, at::Float32Precision::NONE);
  context.setAllowTF32CuBLAS(false);
  context.setAllowTF32CuDNN(false);
}

auto reduced_sums() {
  const Context& context = at::globalContext();
  return std::tuple(context.allowFP16ReductionCuBLAS(), context.allowBF16ReductionCuBLAS(),
                    context.allowFP16AccumulationCuBLAS());
}

void pin_sums() {
  Context& context = at::globalContext();
  context.setAllowFP16ReductionCuBLAS(false);
  context.setAllowBF16ReductionCuBLAS(false);
  context.setAllowFP16AccumulationCuBLAS(false);
}

bool flushes_denormals() {
  const volatile float least = FLT_MIN;
  const volatile float half = least / 2;
  return half == 0;
}

struct Affinity {
  Affinity() { sched_getaffinity(0, sizeof(cpus), &cpus); }
  bool operator==(const Affinity& other) const { return CPU_EQUAL(&cpus, &other.cpus); }

  cpu_set_t cpus{};
};

}  // namespace

template <class Get, class Set>
void GlobalSwitches::watch(const char* name, Get get, Set set) {
  restorers_.emplace_back(name, [get, set, value = get()] {
    if (get() == value) return false;
    set(value);
    return true;
  });
}

GlobalSwitches::GlobalSwitches(c10::Device device, bool watches_stream) {
  pin_f32();
  pin_sums();
  Context* context = &at::globalContext();
  watch("TF32 or the precision of f32", narrowed_f32, [](uint32_t /*none*/) { pin_f32(); });
  watch("reduced-precision sums", reduced_sums, [](const auto& /*off*/) { pin_sums(); });
  for (const Flag& flag : CONTEXT_FLAGS)
    watch(flag.name, std::bind_front(flag.get, context), std::bind_front(flag.set, context));
  watch("use_deterministic_algorithms", std::bind_front(&Context::deterministicAlgorithms, context),
        [context](bool is_on) { context->setDeterministicAlgorithms(is_on, false); });
  watch("the default dtype", c10::get_default_dtype, c10::set_default_dtype);
  watch("grad mode", c10::GradMode::is_enabled, c10::GradMode::set_enabled);
  watch("autocast", std::bind_front(at::autocast::is_autocast_enabled, device.type()),
        std::bind_front(at::autocast::set_autocast_enabled, device.type()));
  watch("the flushing of denormals", flushes_denormals, Context::setFlushDenormal);
  watch(
      "the rounding mode", [] { return std::fegetround(); },
      [](int mode) { std::fesetround(mode); });
  watch("the thread count", at::get_num_threads, at::set_num_threads);
  // An OpenMP runtime may bind this thread when its team first starts.
  at::parallel_for(0, at::get_num_threads(), 1, [](int64_t /*first*/, int64_t /*end*/) {});
  watch(
      "the CPU affinity", [] { return Affinity(); },
      [](const Affinity& old) { sched_setaffinity(0, sizeof(old.cpus), &old.cpus); });
  if (device.is_cpu() || !watches_stream) return;
  const auto* gpu = c10::impl::getDeviceGuardImpl(device.type());
  watch(
      "the current stream", [=] { return gpu->getStream(device); },
      [=](c10::Stream stream) { gpu->exchangeStream(stream); });
}

std::string GlobalSwitches::restore() const {
  std::string changed;
  for (const auto& [name, restore_one] : restorers_) {
    if (restore_one()) changed.append(changed.empty() ? "" : ", ").append(name);
  }
  return changed;
}

}  // namespace flbench::harness

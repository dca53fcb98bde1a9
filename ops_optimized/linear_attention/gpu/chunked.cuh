// SPDX-License-Identifier: Apache-2.0
// Both passes of any rule, for one Engine. All chunks are prepared at once, so only the scans go in
// order, and they do little for each chunk.
//
//   forward    prepare, scan
//   backward   prepare, scan, scan back, gradients
#pragma once

#include "ops_optimized/linear_attention/gpu/gradients.cuh"
#include "ops_optimized/linear_attention/gpu/kernels.cuh"
#include "ops_optimized/linear_attention/gpu/prepare.cuh"

namespace flbench::linear_attention {

/// `Scans` is TeamScans or GroupScans.
template <class Scans>
class Chunked {
 public:
  using E = typename Scans::Products::Engine;

  Chunked(const KernelCall& call, const Recurrence& p, const char* name)
      : call_(call),
        p_(p),
        name_(name),
        slots_(p.packing.slots(CHUNK, p.repeats)),
        squares_(p.width <= 64    ? 4
                 : p.width <= 128 ? 8
                                  : 16),
        strips_(static_cast<int>(gpu::ceil_div(p.value_width, SIDE))),
        segments_{segments_for(call, p), static_cast<int>(gpu::ceil_div(p.width, TEAM) * TEAM),
                  nullptr, nullptr},
        teams_(scan_teams<typename Scans::Products>(call, p, segments_.count)),
        plan_{{nullptr, squares_},
              {nullptr, strips_, squares_},
              {nullptr, strips_, squares_},
              nullptr,
              call.device->processors} {}

  KernelResult run() {
    const int stage = stage_bytes<E>(plan_.packets.bytes(p_.rule), teams_);
    stages_ = Scans::stages(squares_, stage);
    scan_shape_ = {dim3(teams_ * TEAM), stages_ * stage};
    const int desks = squares_ / 2 * (p_.group > 1 ? 2 : 1);
    gradient_shape_ = {dim3(squares_ * SIDE),
                       static_cast<int>(sizeof(Board) + desks * sizeof(Desk))};
    if (std::max(scan_shape_.shared_bytes, p_.has(DOUT) ? gradient_shape_.shared_bytes : 0) >
        gpu::shared_bytes_limit())
      return declined("its heads are too wide for this card's shared memory");

    plan_.packets.data = room<char>(slots_ * p_.heads * plan_.packets.bytes(p_.rule));
    dispatch_rule(p_.rule, [&](auto rules) {
      then(prepare<E, decltype(rules)>, slots_ * p_.heads, {dim3(TEAM), sizeof(Workbench<E>)},
           plan_.packets);
    });
    if (segments_.count > 1) {
      const int64_t count = p_.packing.sequences * segments_.count * p_.heads;
      segments_.states = room<float>(count * p_.width * p_.value_width);
      segments_.maps = room<float>(count * segments_.side * segments_.side);
      then_trial<Sweep::Trail>(segments_.side / SIDE);
    }
    if (p_.has(DOUT)) {
      backward();
    } else {
      then_scan<Sweep::Results>(plan_.forward);
    }
    return result_;
  }

 private:
  template <class T>
  T* room(int64_t count) const {
    return static_cast<T*>(call_.workspace(count * sizeof(T)));
  }

  /// Launches it, unless an earlier launch has failed.
  template <class Kernel, class... Args>
  void then(Kernel kernel, int64_t blocks, const gpu::BlockShape& shape, Args... args) {
    if (result_.code != KernelResult::Ran) return;
    gpu::capacity(reinterpret_cast<const void*>(kernel), shape);
    result_ = gpu::launch_shaped(call_, name_, kernel, blocks, shape, p_, args...);
  }

  template <Sweep SWEEP>
  void then_scan(const Trail<E>& trail, int identity_strips = 0) {
    const auto kernel = dispatch_rule(p_.rule, [&](auto rules) {
      constexpr Rule RULE = decltype(rules)::RULE;
      return squares_ == 4   ? Scans::template kernel<RULE, 4, SWEEP>()
             : squares_ == 8 ? Scans::template kernel<RULE, 8, SWEEP>()
                             : Scans::template kernel<RULE, 16, SWEEP>();
    });
    const int strips = strips_ + identity_strips;
    then(kernel, p_.packing.sequences * segments_.count * p_.heads * gpu::ceil_div(strips, teams_),
         scan_shape_, Course<E>{plan_.packets.data, trail, segments_, strips, stages_});
  }

  template <Sweep SWEEP>
  void then_trial(int identity_strips) {
    then_scan<SWEEP>({nullptr, strips_, squares_}, identity_strips);
    if (result_.code == KernelResult::Ran)
      result_ = join_segments(call_, p_, segments_, SWEEP == Sweep::Back, name_);
  }

  void backward() {
    for (Trail<E>* trail : {&plan_.forward, &plan_.back})
      trail->data = room<Square<E>>(trail->count(slots_ * p_.heads));
    then_scan<Sweep::Trail>(plan_.forward);
    if (segments_.count > 1) then_trial<Sweep::Back>(0);
    then_scan<Sweep::Back>(plan_.back);
    const int64_t shares = slots_ * p_.heads * 2 * squares_ * SIDE;
    if (p_.has(BONUS) || p_.has(LOG_RATE)) plan_.shares = room<float>(shares);
    if (plan_.shares != nullptr && p_.has(OFFSETS))  // some slots have no chunk
      cudaMemsetAsync(plan_.shares, 0, shares * sizeof(float),
                      static_cast<cudaStream_t>(call_.stream));
    dispatch_rule(p_.rule, [&](auto rules) {
      then(gradients<E, decltype(rules)>, slots_ * p_.key_heads, gradient_shape_, plan_);
    });
    if (plan_.shares != nullptr && result_.code == KernelResult::Ran)
      result_ = add_shares(call_, p_, plan_.shares, slots_, squares_ * SIDE, name_);
  }

  const KernelCall& call_;
  const Recurrence& p_;
  const char* name_;
  int64_t slots_;
  int squares_, strips_;
  Segments segments_;
  int teams_, stages_ = 0;
  BackwardPlan<E> plan_;
  gpu::BlockShape scan_shape_, gradient_shape_;
  KernelResult result_ = ran("");
};

}  // namespace flbench::linear_attention

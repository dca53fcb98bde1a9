// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/linear_attention/composition.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/zeros_like.h>

#include <bit>

#include "ops_spec/common/pull_back.h"
#include "ops_spec/linear_attention/steps.h"

namespace flbench::spec::of_linear_attention {
namespace {

constexpr uint64_t LONGEST_CHUNK = 64;

/// Each row takes the place of the next, or with -1 of the one before. Zeros fill the gap.
at::Tensor moved_on(const at::Tensor& rows, int64_t places) {
  return at::constant_pad_nd(rows, {0, 0, places, -places});
}

/// `rows` times the decay from the first row on. A reader that `is_early` comes before its own.
at::Tensor decayed_from_start(const at::Tensor& rows, const at::Tensor& gates, bool is_early) {
  if (!gates.defined()) return rows;
  return rows * (is_early ? moved_on(gates, 1) : gates).cumsum(-2).exp();
}

at::Tensor decayed_to_end(const at::Tensor& rows, const at::Tensor& gates) {
  return gates.defined() ? rows * moved_on(gates, -1).flip(-2).cumsum(-2).flip(-2).exp() : rows;
}

/// Each reader with every earlier writer of its chunk, and the decay between them. A decay for each
/// channel is split where the two halves of a block meet, so that no factor exceeds 1.
at::Tensor earlier_pairs(const at::Tensor& readers, const at::Tensor& writers,
                         const at::Tensor& gates, bool is_early) {
  if (!gates.defined()) return readers.matmul(writers.mT()).tril(-1);
  const int64_t size = readers.size(-2);
  if (gates.size(-1) == 1) {
    const at::Tensor between = gates.expand({-1, -1, -1, size, size}).tril(-1).cumsum(-2);
    return (readers.matmul(writers.mT()) * (is_early ? moved_on(between, 1) : between).exp())
        .tril(-1);
  }
  at::Tensor blocks = at::zeros_like(readers.narrow(-1, 0, 1)).unsqueeze(-1);
  for (int64_t half = 1; half < size; half *= 2) {
    const auto side = [&](const at::Tensor& rows, int64_t which) {
      return rows.unflatten(-2, {size / half / 2, 2, half}).select(-3, which);
    };
    const at::Tensor corner = decayed_from_start(side(readers, 1), side(gates, 1), is_early)
                                  .matmul(decayed_to_end(side(writers, 0), side(gates, 0)).mT());
    blocks = at::cat({at::constant_pad_nd(blocks.slice(-3, 0, std::nullopt, 2), {0, half}),
                      at::cat({corner, blocks.slice(-3, 1, std::nullopt, 2)}, -1)},
                     -2);
  }
  return blocks.squeeze(-3);
}

/// One writer of the state: what a chunk's queries see of it, and what is left at the chunk's end.
struct Writes {
  Writes() = default;
  Writes(const ByOperand& c, const at::Tensor& writers) {
    const at::Tensor& bonus = c[la::BONUS];
    const at::Tensor own = (bonus.defined() ? c[la::QUERY] * bonus : c[la::QUERY]) * writers;
    seen = (earlier_pairs(c[la::QUERY], writers, c[la::GATE], bonus.defined()) +
            own.sum(-1).diag_embed())
               .unbind(2);
    left = decayed_to_end(writers, c[la::GATE]).mT().unbind(2);
  }

  std::vector<at::Tensor> seen, left;
};

ByOperand run_in_chunks(const ByOperand& s) {
  const int64_t steps = s[la::VALUE].size(2);
  if (s[la::VALUE].numel() == 0 || s[la::KEY].numel() == 0) {
    // Zeros, and the state as it came, which autograd can trace to every operand.
    ByOperand found;
    found[la::VALUE] = s[la::VALUE] * 0;
    for (const at::Tensor& operand : s) {
      if (operand.defined())
        found[la::VALUE] = found[la::VALUE] + operand.flatten().slice(0, 0, 0).sum();
    }
    found[la::STATE] = s[la::STATE].clone();
    return found;
  }
  const auto size = static_cast<int64_t>(std::min(LONGEST_CHUNK, std::bit_ceil<uint64_t>(steps)));
  const int64_t chunks = (steps + size - 1) / size;
  ByOperand c;
  for (int i = 0; i < la::BONUS; ++i) {
    if (!s[i].defined()) continue;
    const int64_t lacking = chunks * size - steps;
    c[i] = (lacking == 0 ? s[i] : at::constant_pad_nd(s[i], {0, 0, 0, lacking}))
               .contiguous()
               .unflatten(2, {chunks, size});
  }
  const bool is_delta = c[la::BETA].defined();
  const bool solves = !s[la::BONUS].defined();
  if (!solves) c[la::BONUS] = s[la::BONUS].unsqueeze(1);
  const at::Tensor& gates = c[la::GATE];

  // What a chunk's steps write is `known` + `from_state` S.
  Writes solved;
  std::vector<at::Tensor> known;
  std::vector<at::Tensor> from_state;
  if (solves) {
    const at::Tensor probes = is_delta ? -c[la::KEY] : c[la::PROBE];
    const at::Tensor writers = is_delta ? c[la::KEY] * c[la::BETA] : c[la::WRITER];
    const at::Tensor system = -earlier_pairs(probes, writers, gates, !is_delta);
    const at::Tensor inverse = at::linalg_solve_triangular(
        system, system.new_ones({size}).diag_embed(), /*upper=*/false, true, true);
    const at::Tensor of_values =
        is_delta ? inverse : inverse.matmul(earlier_pairs(probes, c[la::KEY], gates, true));
    known = of_values.matmul(c[la::VALUE]).unbind(2);
    from_state = inverse.matmul(decayed_from_start(probes, gates, !is_delta)).unbind(2);
    solved = Writes(c, writers);
  }
  const Writes direct = is_delta ? Writes() : Writes(c, c[la::KEY]);
  const std::vector<at::Tensor> values = c[la::VALUE].unbind(2);
  const std::vector<at::Tensor> queries =
      decayed_from_start(c[la::QUERY], gates, !solves).unbind(2);
  const std::vector<at::Tensor> totals =
      gates.defined() ? gates.sum(-2, true).exp().mT().unbind(2) : std::vector<at::Tensor>();

  at::Tensor state = s[la::STATE];
  std::vector<at::Tensor> rows;
  for (int64_t n = 0; n < chunks; ++n) {
    const at::Tensor u = solves ? known[n] + from_state[n].matmul(state) : at::Tensor();
    at::Tensor& out = rows.emplace_back(queries[n].matmul(state));
    if (gates.defined()) state = state * totals[n];
    const auto write = [&](const Writes& by, const at::Tensor& what) {
      out = out + by.seen[n].matmul(what);
      state = state + by.left[n].matmul(what);
    };
    if (solves) write(solved, u);
    if (!is_delta) write(direct, values[n]);
  }
  ByOperand found;
  found[la::VALUE] = at::cat(rows, 2).narrow(2, 0, steps);
  found[la::STATE] = state;
  return found;
}

ByOperand differentiate_chunks(const ByOperand& s) {
  const at::AutoGradMode record(true);
  ByOperand d;
  for (int i = 0; i < la::GRADIENTS; ++i) {
    if (s[i].defined()) d[i] = leaf(s[i]);
  }
  const ByOperand found = run_in_chunks(d);
  const Tensors gradients = pull_back({{found[la::VALUE], found[la::STATE]},
                                       {s[la::DOUT], s[la::DSTATE]},
                                       {d.begin(), d.begin() + la::GRADIENTS}});
  std::ranges::copy(gradients, d.begin());
  return d;
}

/// Autograd keeps some dozens of tensors as large as an operand.
ByOperand by_few_heads(const ByOperand& s, ByOperand (*compute)(const ByOperand&)) {
  const int64_t heads = s[la::VALUE].size(1);
  const int64_t elements = std::max({s[la::KEY].numel(), s[la::VALUE].numel(), int64_t{1}});
  const int64_t at_once =
      std::max<int64_t>(1, (heads << (s[la::KEY].is_cpu() ? 20 : 24)) / elements);
  const auto dim_of = [](int operand) { return operand == la::BONUS ? 0 : 1; };
  std::array<std::vector<at::Tensor>, la::GRADIENTS> parts;
  for (int64_t first = 0; first == 0 || first < heads; first += at_once) {
    ByOperand own;
    for (int i = 0; i < la::OPERANDS; ++i) {
      if (s[i].defined()) own[i] = s[i].slice(dim_of(i), first, first + at_once);
    }
    const ByOperand found = compute(own);
    for (int i = 0; i < la::GRADIENTS; ++i) {
      if (found[i].defined()) parts[i].push_back(found[i]);
    }
  }
  ByOperand joined;
  for (int i = 0; i < la::GRADIENTS; ++i) {
    if (!parts[i].empty()) joined[i] = at::cat(parts[i], dim_of(i));
  }
  return joined;
}

ByOperand exactly(const Terms& t, ByOperand (*compute)(const ByOperand&)) {
  return by_sequence(t, as_steps(t, at::kDouble),
                     [&](const ByOperand& s) { return by_few_heads(s, compute); });
}

}  // namespace

Tensors exact_chunkwise_results(const Terms& t) {
  return results_from_steps(t, exactly(t, run_in_chunks));
}

ByOperand exact_chunkwise_gradients(const Terms& t) {
  return gradients_from_steps(t, exactly(t, differentiate_chunks));
}

Tensors chunkwise_results(const Terms& t, at::ScalarType dtype) {
  return results_from_steps(t, by_sequence(t, as_steps(t, dtype), run_in_chunks));
}

}  // namespace flbench::spec::of_linear_attention

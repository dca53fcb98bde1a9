// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/pull_back.h"

#include <ATen/ExpandUtils.h>
#include <torch/csrc/autograd/function.h>

#include <map>

namespace flbench::spec {
namespace {

using torch::autograd::Edge;
using torch::autograd::Node;
using torch::autograd::variable_list;
using torch::autograd::impl::gradient_edge;

/// A node is made after those that it passes gradients to, so the latest has all of its own.
struct LatestFirst {
  bool operator()(const Node* a, const Node* b) const {
    return std::pair(a->sequence_nr(), a) > std::pair(b->sequence_nr(), b);
  }
};

struct Sums {
  void add(const Edge& edge, const at::Tensor& gradient) {
    if (!edge.is_valid() || !gradient.defined()) return;
    Node* node = edge.function.get();
    variable_list& sums = (node->num_outputs() == 0 ? of_leaves : waiting)[node];
    sums.resize(node->num_inputs());
    const at::Tensor own =
        at::sum_to(gradient, node->input_metadata(edge.input_nr).shape_as_dim_vector());
    at::Tensor& sum = sums[edge.input_nr];
    sum = sum.defined() ? sum.add(own) : own;
  }

  std::map<Node*, variable_list, LatestFirst> waiting, of_leaves;
};

}  // namespace

Tensors pull_back(const Tape& tape) {
  const at::NoGradGuard no_record;
  Sums sums;
  for (size_t i = 0; i < tape.outputs.size(); ++i)
    sums.add(gradient_edge(tape.outputs[i]), tape.seeds[i]);
  while (!sums.waiting.empty()) {
    auto next = sums.waiting.extract(sums.waiting.begin());
    Node& node = *next.key();
    const variable_list passed = node(std::move(next.mapped()));
    node.release_variables();
    for (size_t i = 0; i < passed.size(); ++i) sums.add(node.next_edge(i), passed[i]);
  }
  Tensors gradients;
  for (const at::Tensor& leaf : tape.leaves) {
    const auto found = leaf.defined() ? sums.of_leaves.find(gradient_edge(leaf).function.get())
                                      : sums.of_leaves.end();
    gradients.push_back(found == sums.of_leaves.end() ? at::Tensor() : found->second[0]);
  }
  return gradients;
}

}  // namespace flbench::spec

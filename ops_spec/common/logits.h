// SPDX-License-Identifier: Apache-2.0
// Inputs for the operators that take exponentials along a dimension.
#pragma once

#include <cmath>

#include "ops_spec/common/problem.h"

namespace flbench::spec {

/// By the problem's `values`: normal, wide, shifted, masked, one_hot or nan.
inline at::Tensor make_logits(const Problem& problem, InputMaker& make, int64_t dim) {
  at::Tensor x = make.normal();
  const std::string& values = problem.option("values");
  if (x.numel() == 0 || x.is_meta()) return x;
  if (values == "wide") x *= 30;
  if (values == "shifted") x += 40000;
  if (values == "masked") x.masked_fill_(make.normal().gt(0), -INFINITY);  // whole rows, if short
  if (values == "one_hot") x.fill_(-INFINITY).select(dim, -1).zero_();
  if (values == "nan") x.view(-1)[x.numel() / 2].fill_(NAN);
  return x;
}

}  // namespace flbench::spec

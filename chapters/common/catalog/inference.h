// SPDX-License-Identifier: Apache-2.0
// The figures that the inference chapters share.
#pragma once

#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters {

/// The rate of tokens, and how full the batch was.
Metrics inference_metrics(const Known& own);

/// Those and the latencies, followed by a chapter's own.
std::vector<Figure> inference_figures(std::initializer_list<Figure> more);

}  // namespace flbench::chapters

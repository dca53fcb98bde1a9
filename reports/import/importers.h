// SPDX-License-Identifier: Apache-2.0
// Other tools' results as runs. Every row is kept, also where several have one name.
// These throw std::invalid_argument.
#pragma once

#include "reports/run/run.h"

namespace flbench {

/// A file's repetitions are the samples of one round, since one process made them.
Run import_google_benchmark(const Json& json);

/// NVBench keeps no samples in its JSON, but their mean, deviation and count.
Run import_nvbench(const Json& json);

/// benchmark_test_results.json. It is read for its times; its own speedups are clamped at 1.
Run import_chapter_results(const Json& json);

}  // namespace flbench

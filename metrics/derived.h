// SPDX-License-Identifier: Apache-2.0
// Metrics that follow from samples and from other metrics. Nothing is clamped.
#pragma once

#include <optional>

#include "metrics/catalog.h"
#include "metrics/statistics.h"

namespace flbench::metrics {

/// From here on, noise is judged between rounds. With fewer there are only the samples to go by.
inline constexpr size_t ENOUGH_ROUNDS = 3;

std::optional<double> find(const Metrics& metrics, std::string_view key);

/// time.*
Metrics time_metrics(const Rounds& rounds);

/// roofline.*, from time.median_us, work.* and the measured ceilings, as far as those are known.
Metrics roofline_metrics(const Metrics& known);

/// `key`, how many times faster `own` is than `other`, and its 95% interval as `key`_low and _high.
Metrics speedup_metrics(const std::string& key, const Rounds& own, const Rounds& other);

/// The memory bandwidth that a cold time implies, if the cache took all the traffic it could hold.
double least_gbps(double bytes, double cache_bytes, double time_us);

/// For the state of a GPU: the lowest of a clock, and the highest of anything else.
void keep_worst_reading(Metrics& metrics, const std::string& key, double value);

}  // namespace flbench::metrics

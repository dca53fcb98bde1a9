// SPDX-License-Identifier: Apache-2.0
// Every benchmark that the harness knows. Operators are there by virtue of their specs, and others
// add themselves as their library loads.
#pragma once

#include <functional>

#include "harness/suite.h"
#include "ops_spec/common/operator.h"

namespace flbench::harness {

const std::map<std::string, std::unique_ptr<Suite>>& suites();
/// Throws std::invalid_argument.
const Suite& suite(const std::string& name);

/// Adds a suite, or replaces the one of that name.
void set_suite(const std::string& name, std::unique_ptr<Suite> suite);

/// The operator that a suite of that name measures. Null if there is none, or if a user's benchmark
/// has taken its name.
const spec::Operator* operator_behind(const std::string& name);

/// Adds a user's benchmark. It may take an operator's name, so that a new operator breaks no
/// program. Throws std::invalid_argument if another benchmark has the name.
void add_own_suite(const std::string& name, std::unique_ptr<Suite> suite);

/// The timer for a benchmark where none is asked for. It is cold unless it has been set.
std::string usual_timer(const std::string& name);
void set_usual_timer(const std::string& name, const std::string& timer);

using BenchmarkFactory = std::function<std::unique_ptr<Benchmark>(c10::Device backing)>;

/// Adds one variant of a benchmark that has no parameters. The factory should only construct: heavy
/// work belongs in setup(). Returns true, so that it can initialize a static.
bool register_benchmark(const std::string& name, const std::string& summary,
                        const std::string& variant, BenchmarkFactory factory);

/// Throws std::invalid_argument if a registration was refused, which it cannot do itself.
void check_registrations();

}  // namespace flbench::harness

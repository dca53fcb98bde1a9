// SPDX-License-Identifier: Apache-2.0
// Decides which variant a call runs. From strongest to weakest: routes pushed at run time,
// FLAGOS_OP_<name>, FLAGOS_FORCE_BACKEND, then the conf file (ATen calls) or `optimized`
// (torch.ops.flbench). Routes are process-wide, since autograd runs backward on its own threads.
// Everything here throws std::invalid_argument for a name that does not exist.
#pragma once

#include <cstdint>
#include <stdexcept>

#include "backends/routing/conf.h"
#include "backends/routing/routed_operator.h"

namespace flbench::routing {

/// As a route's `op`: every operator that has the variant.
inline constexpr std::string_view EVERY_OPERATOR = "*";

/// Reads FLAGOS_BACKEND_CONFIG, or else the platform's shipped conf, and checks the environment.
void load_conf(std::string_view platform);

/// The result lives as long as the process.
std::string_view variant_for(const RoutedOperator& op, EntryPoint entry_point);

/// Throws unless `op` has this variant on some platform.
void check_variant(const RoutedOperator& op, std::string_view variant);

/// Lays routes over all others, until the returned token is popped. Tokens may pop in any order.
int64_t push_routes(const std::vector<RouteText>& routes);
void pop_routes(int64_t token);

/// What a decline raises in strict mode. `what()` is a full message.
class Declined : public std::runtime_error {
 public:
  Declined(std::string_view op, std::string_view variant, const char* reason);
  const std::string& reason() const { return reason_; }

 private:
  std::string reason_;
};

/// Whether FLAGOS_STRICT is on, or a StrictRoute is alive.
bool is_strict();

/// While alive, every operator that has `variant` runs it, and a decline raises.
class StrictRoute {
 public:
  explicit StrictRoute(const std::string& variant);
  StrictRoute(const StrictRoute&) = delete;
  StrictRoute& operator=(const StrictRoute&) = delete;
  ~StrictRoute();

 private:
  int64_t token_;
};

}  // namespace flbench::routing

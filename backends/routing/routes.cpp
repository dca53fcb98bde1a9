// SPDX-License-Identifier: Apache-2.0
#include "backends/routing/routes.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "backends/platforms/platform.h"
#include "backends/routing/environment.h"
#include "backends/routing/families.h"
#include "backends/routing/kernel_table.h"

namespace flbench::routing {
namespace {

struct Rule {
  const RoutedOperator* op;               ///< Null for every operator.
  std::optional<EntryPoint> entry_point;  ///< Set when an overload was named.
  std::string_view variant;
};
using Rules = std::vector<Rule>;

struct State {
  std::mutex mutex;
  Rules conf;
  std::optional<Rules> environment;  ///< Read at first use.
  std::map<int64_t, Rules> pushed;
  int64_t last_token = 0;
  std::set<std::string, std::less<>> variant_names;  ///< Owns the text that rules point to.
  std::atomic<int> strict_routes = 0;
};

State& state() {
  static auto& instance = *new State;
  return instance;
}

std::string unknown_variant(std::string_view op, std::string_view variant) {
  return fmt::format("unknown variant '{}'{}{}; use one of {}", variant, op.empty() ? "" : " for ",
                     op, fmt::join(variants_of(op), ", "));
}

bool is_aten_operator(std::string_view name, std::string_view overload) {
  const std::string qualified = fmt::format("aten::{}", name);
  const auto all = c10::Dispatcher::singleton().getAllOpNames();
  return std::any_of(all.begin(), all.end(), [&](const c10::OperatorName& known) {
    return known.name == qualified && (overload.empty() || known.overload_name == overload ||
                                       (overload == "default" && known.overload_name.empty()));
  });
}

/// Checks a route's names. One that sends a plain ATen operator to stock is true but needs no rule.
std::optional<Rule> resolve(const RouteText& route) {
  const auto refuse = [&](const std::string& cause) {
    return std::invalid_argument(route.origin.empty() ? cause : route.origin + ": " + cause);
  };
  std::string_view name = route.op;
  if (name.starts_with("aten::")) name.remove_prefix(std::string_view("aten::").size());
  const size_t dot = std::min(name.find('.'), name.size());
  const std::string_view overload = name.substr(std::min(dot + 1, name.size()));
  name = name.substr(0, dot);

  Rule rule{find_operator(name), std::nullopt, {}};
  if (rule.op == nullptr && route.op != EVERY_OPERATOR) {
    check_built(name);
    const bool in_aten = is_aten_operator(name, overload);
    if (in_aten && route.variant == STOCK) return std::nullopt;
    throw refuse(
        fmt::format(fmt::runtime(in_aten ? "'{}' has only the stock kernel; route one of {}"
                                         : "unknown operator '{}'; route one of {}"),
                    route.op, operator_names()));
  }
  if (!overload.empty()) {
    const std::string& out = rule.op->aten().out_overload;
    if (overload != "default" && overload != out) {
      throw refuse(fmt::format(
          fmt::runtime(out.empty() ? "unknown overload '{0}'; write {1} or {1}.default"
                                   : "unknown overload '{0}'; write {1}, {1}.default or {1}.{2}"),
          route.op, name, out));
    }
    rule.entry_point = overload == out ? EntryPoint::AtenOut : EntryPoint::Aten;
  }
  const std::string_view op = rule.op == nullptr ? std::string_view() : rule.op->name();
  if (!has_variant(op, route.variant)) throw refuse(unknown_variant(op, route.variant));
  rule.variant = *state().variant_names.insert(route.variant).first;
  return rule;
}

Rules resolve_all(const std::vector<RouteText>& routes) {
  Rules rules;
  for (const RouteText& route : routes) {
    if (const auto rule = resolve(route)) rules.push_back(*rule);
  }
  return rules;
}

/// Weakest first: the forced variant, whole operators, single overloads.
std::vector<RouteText> environment_routes() {
  constexpr std::string_view PREFIX = "FLAGOS_OP_";
  std::vector<RouteText> routes;
  if (const std::string_view forced = env_value("FLAGOS_FORCE_BACKEND"); !forced.empty()) {
    routes.push_back({std::string(EVERY_OPERATOR), std::string(forced), "FLAGOS_FORCE_BACKEND"});
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (!text.starts_with(PREFIX) || equals >= text.size() - 1) continue;
    std::string op(text.substr(PREFIX.size(), equals - PREFIX.size()));
    if (const size_t dot = op.find("__", 1); dot != std::string::npos) op.replace(dot, 2, ".");
    routes.push_back(
        {op, std::string(text.substr(equals + 1)), std::string(text.substr(0, equals))});
  }
  std::stable_partition(routes.begin(), routes.end(), [](const RouteText& route) {
    return route.op.find('.') == std::string::npos;
  });
  return routes;
}

const Rules& environment_rules() {
  if (!state().environment) state().environment = resolve_all(environment_routes());
  return *state().environment;
}

const Rule* last_match(const Rules& rules, const RoutedOperator& op, EntryPoint entry_point) {
  const auto found = std::find_if(rules.rbegin(), rules.rend(), [&](const Rule& rule) {
    if (rule.op == nullptr) return has_variant(op.name(), rule.variant);
    return rule.op == &op && rule.entry_point.value_or(entry_point) == entry_point;
  });
  return found == rules.rend() ? nullptr : &*found;
}

}  // namespace

void load_conf(std::string_view platform) {
  const std::string_view chosen = env_value("FLAGOS_BACKEND_CONFIG");
  auto routes = read_conf(chosen.empty() ? default_conf_path(platform) : chosen);
  if (chosen.empty())
    std::erase_if(routes,
                  [](const RouteText& route) { return unbuilt_reason(route.op).has_value(); });
  const std::lock_guard lock(state().mutex);
  environment_rules();
  state().conf = resolve_all(routes);
}

std::string_view variant_for(const RoutedOperator& op, EntryPoint entry_point) {
  const std::lock_guard lock(state().mutex);
  for (auto layer = state().pushed.rbegin(); layer != state().pushed.rend(); ++layer) {
    if (const Rule* rule = last_match(layer->second, op, entry_point)) return rule->variant;
  }
  if (const Rule* rule = last_match(environment_rules(), op, entry_point)) return rule->variant;
  if (entry_point == EntryPoint::Library) return AUTO;
  const Rule* rule = last_match(state().conf, op, entry_point);
  return rule == nullptr ? STOCK : rule->variant;
}

void check_variant(const RoutedOperator& op, std::string_view variant) {
  if (!has_variant(op.name(), variant)) {
    throw std::invalid_argument(unknown_variant(op.name(), variant));
  }
}

int64_t push_routes(const std::vector<RouteText>& routes) {
  const std::lock_guard lock(state().mutex);
  Rules rules = resolve_all(routes);
  state().pushed[++state().last_token] = std::move(rules);
  return state().last_token;
}

void pop_routes(int64_t token) {
  const std::lock_guard lock(state().mutex);
  state().pushed.erase(token);
}

Declined::Declined(std::string_view op, std::string_view variant, const char* reason)
    : std::runtime_error(
          fmt::format("the {} kernel of {} declined: {}; unset FLAGOS_STRICT to fall back to stock",
                      variant, op, reason)),
      reason_(reason) {}

bool is_strict() {
  return state().strict_routes > 0 || env_is_on("FLAGOS_STRICT");
}

StrictRoute::StrictRoute(const std::string& variant)
    : token_(push_routes({{std::string(EVERY_OPERATOR), variant, ""}})) {
  ++state().strict_routes;
}

StrictRoute::~StrictRoute() {
  --state().strict_routes;
  pop_routes(token_);
}

}  // namespace flbench::routing

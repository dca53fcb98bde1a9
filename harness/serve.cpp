// SPDX-License-Identifier: Apache-2.0
#include "harness/serve.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/audit.h"
#include "harness/measure.h"
#include "harness/plan.h"
#include "harness/profile.h"
#include "harness/tuning.h"
#include "harness/variant.h"
#include "reports/run/run_json.h"

namespace flbench::harness {
namespace {

std::optional<Json> receive() {
  std::string line;
  while (!line.ends_with('\n')) {
    std::array<char, 4096> buffer{};
    const ssize_t count =
        TEMP_FAILURE_RETRY(read(protocol::SOCKET_FD, buffer.data(), buffer.size()));
    if (count <= 0) return std::nullopt;
    line.append(buffer.data(), count);
  }
  return Json::parse(line);
}

void reply(const Json& message) {
  std::fflush(stdout);
  const std::string line = dump(message) + "\n";
  for (size_t sent = 0; sent < line.size();) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        send(protocol::SOCKET_FD, &line[sent], line.size() - sent, MSG_NOSIGNAL));
    if (count < 0) return;
    sent += count;
  }
}

void leave_breadcrumb(const std::string& variant) {
  const size_t bytes = std::min(variant.size() + 1, protocol::BREADCRUMB_BYTES);
  // Without it, a crash is merely blamed on the whole case.
  [[maybe_unused]] const ssize_t written =
      pwrite(protocol::BREADCRUMB_FD, variant.c_str(), bytes, 0);
}

Words& notes() {
  static Words all;
  return all;
}

class Server {
 public:
  Server(Process process, Loader on_start, bool has_runner)
      : process_(process), on_start_(std::move(on_start)), has_runner_(has_runner) {}

  Json answer(const Json& request) {
    const std::string task = request.at("task");
    if (task == "start") {
      lab_ = std::make_unique<Lab>(request.at("settings").get<protocol::Settings>(), process_);
      if (has_runner_) lab_->on_variant = leave_breadcrumb;
      if (on_start_) new_sources_ = on_start_(*lab_);
      lab_->switches().restore();  // whatever a Python file has set as it loaded
      ceilings_ = std::make_unique<Ceilings>(*lab_);
      return {{"environment", lab_->environment()},
              {"kernel_variants", lab_->kernel_variants()},
              {"notes", notes()},
              {"sources", new_sources_()}};
    }
    if (!lab_) throw std::invalid_argument("the first request must be to start");
    if (task == "profile") {
      profile(*lab_, case_from_json(request), request.at("variant"));
      return Json::object();
    }
    if (task == "list") return {{"benchmarks", list_benchmarks(*lab_)}};
    if (task == "plan") return {{"cases", plan_cases(*lab_, request.at("selection"))}};
    if (task == "tuning") return {{"tuning", tuning_of(case_from_json(request), lab_->device())}};
    if (task == "audit") return {{"findings", audit(*lab_, request.at("benchmark"))}};

    const Run run = measure(*lab_, *ceilings_, case_from_json(request), request.at("variants"),
                            request.at("thorough"));
    Json results = Json::array();
    for (const Result& result : run.results) results.push_back(to_json(result));
    return {{"results", results},
            {"metric_info", to_json(run.metric_info)},
            {"sources", new_sources_()}};
  }

 private:
  Process process_;
  Loader on_start_;
  SourceLister new_sources_ = [] { return Json::array(); };
  bool has_runner_;
  std::unique_ptr<Lab> lab_;
  std::unique_ptr<Ceilings> ceilings_;
};

int carry_out(Server& server, const Words& requests) {
  try {
    for (const std::string& request : requests) server.answer(Json::parse(request));
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "flbench: {}\n", cause_of(error));
    return 1;
  }
}

}  // namespace

void add_note(std::string note) {
  notes().push_back(std::move(note));
}

int serve() {
  return serve({});
}

int serve(const Words& requests, Process process, const Loader& on_start) {
  Server server(process, on_start, requests.empty());
  if (!requests.empty()) return carry_out(server, requests);
  struct stat status{};
  if (fstat(protocol::SOCKET_FD, &status) != 0 || !S_ISSOCK(status.st_mode)) {
    fmt::print(stderr, "flbench starts this program itself; run `flbench --help`\n");
    return 2;
  }
  // A compiler that a benchmark starts must not keep the socket open after a crash.
  fcntl(protocol::SOCKET_FD, F_SETFD, FD_CLOEXEC);
  while (const auto request = receive()) {
    try {
      reply(server.answer(*request));
    } catch (const std::invalid_argument& error) {
      reply({{"bad_input", error.what()}});
    } catch (const std::exception& error) {
      reply({{"fatal", cause_of(error)}});
      return 1;
    }
  }
  return 0;
}

}  // namespace flbench::harness

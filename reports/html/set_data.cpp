// SPDX-License-Identifier: Apache-2.0
#include "reports/html/set_data.h"

#include "reports/sets/score.h"

namespace flbench {
namespace {

Json page_solution(const Run& run, const sets::Problem& problem, const sets::Solution& solution) {
  Json json = {{"problem", problem.name},
               {"name", solution.name},
               {"verdict", solution.verdict()},
               {"cause", solution.fault ? sets::cause_of(*solution.fault) : ""},
               {"suspicions", sets::suspicions(solution)},
               {"results", Json::array()}};
  if (solution.speedup) json["speedup"] = *solution.speedup;
  for (const auto& [result, stock] : solution.cases)
    json["results"].push_back(result - run.results.data());
  return json;
}

Json page_points(const std::vector<sets::FastP>& points) {
  Json json = Json::array();
  for (const auto& [p, mean, best] : points)
    json.push_back({{"p", p}, {"mean", mean}, {"best", best}});
  return json;
}

}  // namespace

Json page_sets(const Run& run) {
  Json all = Json::array();
  for (const sets::GradedSet& set : sets::grade(run)) {
    const sets::Score score = sets::score(run, set);
    Json verdicts = Json::array();
    for (const auto& [verdict, cause, count] : score.verdicts)
      verdicts.push_back({{"verdict", verdict}, {"cause", cause}, {"count", count}});
    Json solutions = Json::array();
    for (const sets::Problem& problem : set.problems) {
      for (const sets::Solution& solution : problem.solutions)
        solutions.push_back(page_solution(run, problem, solution));
    }
    all.push_back({{"device", set.device},
                   {"timer", set.timer},
                   {"problems", set.problems.size()},
                   {"correct", score.correct},
                   {"mostSolutions", score.most_solutions},
                   {"judgedBySet", score.judged_by_set},
                   {"onlySetPasses", score.only_set_passes},
                   {"onlySetRejects", score.only_set_rejects},
                   {"fastP", page_points(score.fast_p)},
                   {"curve", page_points(score.curve)},
                   {"caveats", score.caveats},
                   {"verdicts", std::move(verdicts)},
                   {"solutions", std::move(solutions)}});
  }
  return all;
}

}  // namespace flbench

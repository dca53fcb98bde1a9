// SPDX-License-Identifier: Apache-2.0
// The chapters' metric helpers, on figures that can be worked out in the head.
#include <gtest/gtest.h>

#include <fstream>

#include "metrics/derived.h"
#include "reports/chapters/figures.h"
#include "reports/counters/counter_set.h"

namespace flbench::chapters {
namespace {

constexpr const char* TIME = "time.median_us";
const Catalog CATALOG(CHAPTER_CATALOG);

void expect_figures(int chapter, const Metrics& own, const Metrics& baseline,
                    const Metrics& wanted) {
  SCOPED_TRACE(chapter);
  const Metrics found = CATALOG.chapters.at(chapter).derive(own, baseline);
  for (const auto& [key, value] : found) EXPECT_TRUE(wanted.contains(key)) << key;
  for (const auto& [key, value] : wanted) {
    EXPECT_NEAR(metrics::find(found, key).value_or(NAN), value, 1e-3 * std::abs(value)) << key;
  }
}

TEST(Chapters, EachHasItsFilesAndDescribesItsFigures) {
  EXPECT_EQ(CATALOG.chapters.size(), 20) << CATALOG.error;
  const Metrics none;
  for (const auto& [number, chapter] : CATALOG.chapters) {
    const auto folder = std::filesystem::path(TEST_DATA) / "../../../chapters" / chapter.name;
    EXPECT_TRUE(std::filesystem::exists(folder / "README.md")) << chapter.name;
    EXPECT_FALSE(ncu::load_counter_set(folder / "counters.txt").counters.empty());
    for (const Figure& figure : chapter.figures) {
      EXPECT_EQ(metrics::invalid_reason(figure.key, figure.info()), "") << figure.key;
    }
    if (chapter.judged_by != nullptr) {
      EXPECT_EQ(std::ranges::count(chapter.figures, std::string(chapter.judged_by), &Figure::key),
                1);
    }
    for (const auto& [key, value] : chapter.helper(Known(none), Known(none))) {
      EXPECT_EQ(std::ranges::count(chapter.figures, key, &Figure::key), 1) << key;
    }
  }
}

TEST(Chapters, NothingComesOfNothingOrOfZeros) {
  for (const auto& [number, chapter] : CATALOG.chapters) {
    EXPECT_EQ(chapter.derive({}), Metrics()) << chapter.name;
    Metrics zeros = {{TIME, 0}};
    for (const Figure& figure : chapter.figures) zeros[figure.key] = 0;
    for (const auto& [key, value] : chapter.derive(zeros, zeros)) EXPECT_EQ(value, 0) << key;
  }
}

TEST(Chapters, Goodput) {
  expect_figures(
      1, {{TIME, 200e3}, {"goodput.useful_ms", 150}, {"goodput.samples", 1000}}, {},
      {{"goodput.goodput_pct", 75}, {"goodput.lost_ms", 50}, {"goodput.samples_per_second", 5000}});
}

TEST(Chapters, HostTuning) {
  expect_figures(3, {{TIME, 2000}, {"host.lookups", 1e6}, {"host.threads", 64}, {"host.cores", 8}},
                 {}, {{"host.threads_per_core", 8}, {"host.lookups_per_second", 5e8}});
}

TEST(Chapters, InputPipeline) {
  expect_figures(5, {{TIME, 40e3}, {"storage.read_bytes", 20e6}}, {},
                 {{"storage.achieved_gbps", 0.5}});
}

TEST(Chapters, EndToEnd) {
  expect_figures(20, {{TIME, 4000}, {"training.tokens", 4096}}, {},
                 {{"training.tokens_per_second", 1.024e6}});
}

TEST(Chapters, Transfers) {
  Metrics own = {{TIME, 2000}, {"transfer.bytes", 64e6}};
  expect_figures(2, own, {}, {{"transfer.achieved_gbps", 32}});
  own["transfer.pcie_lanes"] = 16;
  for (const auto& [generation, peak] : {std::pair(2, 8.0), {3, 15.754}, {5, 63.015}, {6, 121}}) {
    own["transfer.pcie_generation"] = generation;
    expect_figures(2, own, {},
                   {{"transfer.achieved_gbps", 32},
                    {"transfer.theoretical_peak_gbps", peak},
                    {"transfer.efficiency_pct", 3200 / peak}});  // not clamped
  }
}

TEST(Chapters, Collectives) {
  Metrics own = {{TIME, 4000},
                 {"distributed.bytes_transferred", 8e6},
                 {"distributed.collectives", 2},
                 {"distributed.world_size", 4}};
  expect_figures(4, own, {},
                 {{"distributed.algo_bandwidth_gbps", 2},
                  {"distributed.bus_bandwidth_gbps", 3},
                  {"distributed.collective_us", 2000}});
  own["distributed.world_size"] = 1;
  expect_figures(4, own, {}, {{"distributed.collective_us", 2000}});
}

TEST(Chapters, KernelBasics) {
  expect_figures(6,
                 {{TIME, 2},
                  {"kernel.elements", 1000},
                  {"profile.shared_wavefronts", 320},
                  {"kernel.bank_conflicts", 310},
                  {"counter.smsp_inst_executed_sum", 10},
                  {"counter.smsp_thread_inst_executed_sum", 80}},
                 {},
                 {{"kernel.elements_per_second", 5e8},
                  {"kernel.shared_replay_ratio", 32},
                  {"kernel.active_lanes", 8}});
}

TEST(Chapters, MemoryAccess) {
  expect_figures(7,
                 {{"memory.bytes_requested", 256},
                  {"memory.bytes_transferred", 1152},
                  {"counter.l1tex_t_requests_pipe_lsu_mem_global_op_ld_sum", 1},
                  {"counter.l1tex_t_requests_pipe_lsu_mem_global_op_st_sum", 1},
                  {"counter.l1tex_t_sectors_pipe_lsu_mem_global_op_ld_sum", 4},
                  {"counter.l1tex_t_sectors_pipe_lsu_mem_global_op_st_sum", 32}},
                 {}, {{"memory.wasted_bytes", 896}, {"memory.sectors_per_request", 18}});
}

TEST(Chapters, Occupancy) {
  expect_figures(8,
                 {{"optimization.blocks_per_sm", 3},
                  {"optimization.threads_per_block", 256},
                  {"optimization.max_threads_per_sm", 2048}},
                 {}, {{"optimization.occupancy_pct", 37.5}});
}

TEST(Chapters, Roofline) {
  expect_figures(
      9, {{TIME, 100}, {"work.bytes", 4e6}, {"work.flops", 5e6}, {"roofline.moved_bytes", 1e7}}, {},
      {{"roofline.traffic_ratio", 2.5},
       {"roofline.moved_gbps", 100},
       {"roofline.moved_intensity", 0.5}});
}

TEST(Chapters, Pipelines) {
  expect_figures(10, {{TIME, 4000}, {"pipeline.load_ms", 1}, {"pipeline.compute_ms", 3}}, {},
                 {{"pipeline.max_stage_ms", 3},
                  {"pipeline.load_imbalance", 1.5},
                  {"pipeline.bubble_fraction", 0.25},
                  {"pipeline.efficiency_pct", 75}});
  expect_figures(10, {{TIME, 4000}, {"pipeline.load_ms", 1}}, {}, {});
}

TEST(Chapters, Streams) {
  const Metrics serial = {{TIME, 6000},
                          {"stream.num_streams", 1},
                          {"stream.upload_ms", 1},
                          {"stream.compute_ms", 2},
                          {"stream.download_ms", 2}};
  expect_figures(11, {{TIME, 3000}, {"stream.num_streams", 4}}, serial,
                 {{"stream.sequential_ms", 6},
                  {"stream.overlapped_ms", 3},
                  {"stream.actual_speedup", 2},
                  {"stream.overlap_efficiency_pct", 75}});
  expect_figures(11, serial, serial, {{"stream.sequential_ms", 6}});
}

TEST(Chapters, Graphs) {
  expect_figures(12, {{TIME, 300}, {"graph.num_nodes", 200}, {"graph.graph_launch_us", 6}},
                 {{"graph.baseline_launch_us", 600}},
                 {{"graph.overhead_reduction_pct", 99}, {"graph.node_us", 1.5}});
}

TEST(Chapters, Precision) {
  const Metrics fp32 = {{TIME, 8000}, {"accuracy.rel_rms_error", 0x1p-10}};
  expect_figures(
      13, {{TIME, 1000}, {"accuracy.rel_rms_error", 0x1p-8}, {"precision.mantissa_bits", 7}}, fp32,
      {{"precision.fp32_ms", 8},
       {"precision.reduced_ms", 1},
       {"precision.speedup", 8},
       {"precision.accuracy_delta", 3 * 0x1p-10},
       {"precision.right_bits", 8}});
  expect_figures(13, fp32, fp32, {{"precision.fp32_ms", 8}, {"precision.right_bits", 10}});
}

TEST(Chapters, Compilers) {
  const Metrics own = {
      {TIME, 1000}, {"work.bytes", 5e7}, {"roofline.peak_gbps", 100}, {"triton.compile_ms", 901}};
  Metrics wanted = {{"triton.achieved_gbps", 50}, {"triton.bandwidth_efficiency_pct", 50}};
  expect_figures(14, own, {{TIME, 900}}, wanted);  // what is slower never breaks even
  wanted["triton.break_even_calls"] = 301;
  expect_figures(14, own, {{TIME, 4000}}, wanted);
}

TEST(Chapters, KvCache) {
  expect_figures(
      15, {{TIME, 2e5}, {"inference.generated_tokens", 8}, {"inference.computed_tokens", 50}},
      {{"inference.computed_tokens", 400}},
      {{"inference.tokens_per_second", 40}, {"inference.tokens_saved_pct", 87.5}});
}

TEST(Chapters, Batching) {
  expect_figures(16,
                 {{TIME, 2e5},
                  {"inference.steps", 10},
                  {"inference.batch_size", 4},
                  {"inference.filled_slots", 30}},
                 {}, {{"inference.batch_utilization_pct", 75}, {"inference.step_ms", 20}});
}

TEST(Chapters, PrefillAndDecode) {
  expect_figures(17, {{"inference.max_tpot_ms", 10}, {"inference.ttft_ms", 60}},
                 {{"inference.max_tpot_ms", 40}, {"inference.ttft_ms", 40}},
                 {{"inference.stall_reduction_pct", 75}, {"inference.ttft_ratio", 1.5}});
}

TEST(Chapters, SpeculativeDecoding) {
  Metrics own = {{"speculative.rounds", 10},
                 {"speculative.draft_tokens", 30},
                 {"speculative.draft_ms", 5},
                 {"speculative.verify_ms", 20}};
  expect_figures(18, own, {}, {{"speculative.draft_verify_ratio", 0.25}});
  own["speculative.accepted_tokens"] = 18;
  expect_figures(18, own, {},
                 {{"speculative.draft_verify_ratio", 0.25},
                  {"speculative.acceptance_rate_pct", 60},
                  {"speculative.avg_accepted_per_round", 1.8}});
  // 25 ms are 12.5 plain passes, so 10 rounds must gain 2.5 of their 30 guesses.
  const Metrics found = CATALOG.chapters.at(18).derive(own, {{"inference.tpot_ms", 2}});
  EXPECT_DOUBLE_EQ(found.at("speculative.break_even_acceptance_pct"), 100 * 2.5 / 30);
}

TEST(Chapters, OneThatIsNotJudgedByItsTimeHasAGain) {
  const Case of{"ch17_prefill_decode", {}, "wall"};
  flbench::Run run;
  run.results = {
      {.of = of, .variant = "baseline", .metrics = {{TIME, 9}, {"inference.max_tpot_ms", 30}}},
      {.of = of, .variant = "optimized", .metrics = {{TIME, 10}, {"inference.max_tpot_ms", 12}}}};
  add_figures(run, CATALOG);
  EXPECT_DOUBLE_EQ(run.results[1].metrics.at("optimization.gain"), 2.5);
  EXPECT_EQ(run.results[1].extra["judged_by"], "inference.max_tpot_ms");
  run.results[0].reject(Status::Wrong, "in a later round");
  add_figures(run, CATALOG);
  EXPECT_FALSE(run.results[1].metrics.contains("optimization.gain"));
}

TEST(Chapters, Experts) {
  expect_figures(19,
                 {{TIME, 400},
                  {"moe.num_experts", 8},
                  {"moe.active_experts", 6},
                  {"moe.routed_tokens", 80},
                  {"moe.busiest_expert_tokens", 25},
                  {"moe.routing_us", 100}},
                 {},
                 {{"moe.load_imbalance", 2.5},
                  {"moe.expert_utilization_pct", 75},
                  {"moe.routing_overhead_pct", 25}});
}

TEST(Chapters, ABaselineThatTurnsOutWrongTakesTheSpeedupWithIt) {
  const Case of{"ch11_streams", {}, "wall"};
  flbench::Run run;
  run.results = {
      {.of = of, .variant = "baseline", .metrics = {{TIME, 6000}}},
      {.of = of, .variant = "optimized", .metrics = {{TIME, 3000}, {"stream.num_streams", 4}}}};
  add_figures(run, CATALOG);
  EXPECT_EQ(run.results[1].metrics.at("stream.actual_speedup"), 2);
  EXPECT_EQ(run.metric_info.at("stream.actual_speedup"), (metrics::Info{"", "higher", "derived"}));
  EXPECT_NE(figure_report(run, CATALOG).find("stream.actual_speedup"), std::string::npos);
  run.results[0].reject(Status::Wrong, "in a later round");
  add_figures(run, CATALOG);
  EXPECT_FALSE(run.results[1].metrics.contains("stream.actual_speedup"));
}

}  // namespace
}  // namespace flbench::chapters

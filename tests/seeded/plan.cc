#include "tests/seeded/plan.h"

#include <algorithm>
#include <initializer_list>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/seeded/draw.h"

namespace weft::seeded {
namespace {

using sim::Dice;
using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr size_t kKiB = 1024;

// The settings that the traffic is shaped around.
struct Limits {
  bool rdma;
  size_t largest_group;
  size_t eager;
  size_t stripe;
};

Limits DrawSettings(Dice& dice, bool rdma, std::map<std::string, std::string>& settings) {
  const auto set = [&](const char* name, std::initializer_list<size_t> choices) {
    const size_t value = OneOf(dice, choices);
    settings[name] = absl::StrCat(value);
    return value;
  };
  settings["WEFT_PROTOCOL"] = rdma ? "rdma" : "sendrecv";
  set("WEFT_UNEXPECTED_MAX_COUNT", {0, 1, 2, 5, 64, 64, 256});
  set("WEFT_CQ_SIZE", {1024, 1024, 12288});
  set("WEFT_CQ_READ_COUNT", {1, 4, 64, 64});
  set("WEFT_MR_CACHE_DISABLE", {0, 0, 1});
  if (!rdma) {
    const size_t eager = set("WEFT_UNEXPECTED_MAX_SIZE", {0, 64, 4 * kKiB, 16 * kKiB});
    return {rdma, 1, eager, 4 * kKiB};
  }
  const Limits limits{rdma, set("WEFT_MAX_RECVS", {1, 2, 3, 8, 8}),
                      set("WEFT_EAGER_MAX_SIZE", {0, 64, 256, kKiB, 8 * kKiB, 8 * kKiB}),
                      set("WEFT_MIN_STRIPE_SIZE", {0, 128, 1000, 4 * kKiB, 128 * kKiB})};
  if (dice.Chance(0.15)) settings["WEFT_EAGER_MAX_SIZE"] = "off";
  return limits;
}

size_t DrawSize(Dice& dice, const Limits& limits) {
  if (dice.Chance(0.6)) return AnyMagnitude(dice, 512);
  if (dice.Chance(0.3)) return std::max<size_t>(limits.eager + dice.UpTo(2), 1) - 1;
  // A packet's headers lower the largest limits a little.
  if (dice.Chance(0.1)) return 8 * kKiB - dice.UpTo(80);
  if (dice.Chance(0.02)) return dice.UpTo(4 * limits.stripe);
  return AnyMagnitude(dice, 32 * kKiB);
}

Habits DrawHabits(Dice& dice) {
  return {OneOf<size_t>(dice, {1, 2, 8, 8, 32}), OneOf(dice, {1.0, 1.0, 0.5, 0.1}),
          dice.Chance(0.3)};
}

void AddMessage(Dice& dice, Flow& flow, int tag, size_t source, size_t size) {
  // NCCL often posts a receive for a whole slot, larger than the message.
  const size_t room = size + (dice.Chance(0.5) ? 0 : AnyMagnitude(dice, 16 * kKiB));
  flow.messages.push_back({tag, source, size, room, dice.Word()});
}

Flow DrawFlow(Dice& dice, const Limits& limits, size_t ranks) {
  Flow flow{.from = dice.UpTo(ranks - 1), .sender = DrawHabits(dice), .receiver = DrawHabits(dice)};
  flow.to = dice.Chance(0.05) ? flow.from : (flow.from + 1 + dice.UpTo(ranks - 2)) % ranks;
  flow.sources = dice.Chance(0.5) ? 1 : 1 + dice.UpTo(limits.largest_group - 1);
  // NCCL's bootstrap tags each message with the number of its step.
  const size_t steps = flow.sources == 1 && dice.Chance(0.2) ? 1 + dice.UpTo(20) : 1;
  const size_t first_tag = AnyMagnitude(dice, 100'000);
  const size_t messages = dice.UpTo(dice.Chance(0.02) ? 600 : 32);
  while (flow.messages.size() < messages) {
    const size_t step = flow.groups.size() % steps;
    flow.groups.push_back(1 + dice.UpTo(flow.sources - 1));
    for (const int source : SomeOf(dice, flow.groups.back(), flow.sources)) {
      AddMessage(dice, flow, static_cast<int>(first_tag + step) + source,
                 static_cast<size_t>(source), DrawSize(dice, limits));
    }
  }
  if (dice.Chance(0.005)) {
    flow.groups.push_back(1);
    AddMessage(dice, flow, static_cast<int>(first_tag), 0,
               kLargestMessage - dice.UpTo(4096 * kKiB));
  }
  return flow;
}

// Full groups at full depth into rank 0. Two such flows exhaust a small CQ's budget.
Flow DrawFlood(Dice& dice, const Limits& limits) {
  constexpr size_t kDepth = 32;
  Flow flow{.from = 1, .to = 0, .sender = DrawHabits(dice), .receiver = {kDepth, 1.0, false}};
  flow.sources = limits.largest_group;
  flow.groups.assign(kDepth + dice.UpTo(8), flow.sources);
  for (size_t i = 0; i < flow.groups.size() * flow.sources; ++i) {
    const size_t source = i % flow.sources;
    AddMessage(dice, flow, static_cast<int>(source), source, limits.eager + dice.UpTo(300));
  }
  return flow;
}

size_t DrawRails(Dice& dice) { return 1 + dice.UpTo(dice.Chance(0.3) ? kNics - 1 : 2); }

// Long waits are rare, because the progress thread wakes every millisecond of them.
Duration DrawWait(Dice& dice) {
  if (dice.Chance(0.003)) return seconds(3);
  return OneOf<Duration>(dice, {microseconds(20), microseconds(300), milliseconds(4)});
}

RankPlan DrawRank(Dice& dice, size_t rails) {
  RankPlan rank{SomeOf(dice, rails, kNics),
                OneOf(dice, {0.0, 0.0, 0.01, 0.05}),
                DrawWait(dice),
                dice.Chance(0.3) ? Duration() : DrawWait(dice),
                dice.Chance(0.5),
                dice.Chance(0.8)};
  if (dice.Chance(0.5)) std::iota(rank.nics.begin(), rank.nics.end(), 0);
  return rank;
}

void DrawNetwork(Dice& dice, Plan& plan) {
  plan.faults = {.delay = OneOf(dice, {0.0, 0.1, 0.5, 0.9}),
                 .longest_delay_polls = OneOf<uint32_t>(dice, {2, 8, 64}),
                 .stall = OneOf(dice, {0.0, 0.0, 0.02, 0.3}),
                 .longest_stall = OneOf<Duration>(dice, {microseconds(30), milliseconds(2)}),
                 .busy = OneOf(dice, {0.0, 0.02, 0.2, 0.6}),
                 .longest_linger = OneOf<Duration>(dice, {microseconds(100), milliseconds(30)})};
  plan.rates.resize(kNics);
  if (dice.Chance(0.6)) return;
  for (uint64_t& rate : plan.rates) rate = uint64_t{200'000'000} << dice.UpTo(8);
}

void DrawSafeguards(Dice& dice, Plan& plan) {
  plan.standby = plan.rdma && dice.Chance(0.6);
  plan.checksums = plan.rdma && dice.Chance(0.3);
  plan.settings["WEFT_STANDBY"] = plan.standby ? "1" : "0";
  plan.settings["WEFT_CHECKSUM"] = plan.checksums ? "1" : "0";
  plan.settings["WEFT_PEER_TIMEOUT"] = absl::StrCat(plan.peer_timeout / milliseconds(1), "ms");
}

// The sender runs ahead from host memory, and only then does the receiver register GPU memory.
void RegisterGpuMemoryLate(Dice& dice, Flow& flow) {
  flow.sent_from = Layout::Draw(dice, flow, 0);
  for (Layout::Region& region : flow.received_into.regions) region.late = region.on_gpu();
  flow.sender.zeal = 1.0;
  flow.sender.depth = std::max<size_t>(flow.sender.depth, 8);
  flow.receiver.zeal = 0.1;
}

void DrawMemory(Dice& dice, Provider provider, Plan& plan) {
  plan.gpu_direct =
      (plan.rdma ? !plan.checksums : provider.sendrecv_reaches_gpus) && dice.Chance(0.7);
  plan.settings["WEFT_DISABLE_GDR"] = plan.gpu_direct ? "0" : "1";
  plan.settings["WEFT_CUDA_FLUSH_ENABLE"] = plan.gpu_direct && dice.Chance(0.1) ? "1" : "0";
  for (Flow& flow : plan.flows) {
    flow.sent_from = Layout::Draw(dice, flow, plan.gpu_direct ? 0.35 : 0);
    flow.received_into = Layout::Draw(dice, flow, plan.gpu_direct ? 0.6 : 0);
    flow.flushed = dice.Chance(0.8);
    if (plan.gpu_direct && plan.rdma && dice.Chance(0.3)) RegisterGpuMemoryLate(dice, flow);
  }
}

}  // namespace

Plan Plan::Draw(Dice& dice, Provider provider) {
  Plan plan;
  plan.rdma = !provider.has_tags || dice.Chance(0.85);
  const Limits limits = DrawSettings(dice, plan.rdma, plan.settings);
  DrawSafeguards(dice, plan);
  DrawNetwork(dice, plan);
  const size_t usual_rails = limits.rdma ? DrawRails(dice) : 1;
  for (size_t ranks = 2 + dice.UpTo(1); ranks != 0; --ranks) {
    const size_t rails = limits.rdma && dice.Chance(0.15) ? DrawRails(dice) : usual_rails;
    plan.ranks.push_back(DrawRank(dice, rails));
  }
  const bool flood = dice.Chance(0.04);
  for (size_t flows = 1 + dice.UpTo(5); flows != 0; --flows) {
    plan.flows.push_back(flood ? DrawFlood(dice, limits)
                               : DrawFlow(dice, limits, plan.ranks.size()));
  }
  DrawMemory(dice, provider, plan);
  plan.mishaps = Mishaps::Draw(dice, plan);
  return plan;
}

Plan Plan::DrawWithStreams(Dice& dice, Provider provider) {
  Plan plan{.rdma = !provider.has_tags || dice.Chance(0.5)};
  DrawSettings(dice, plan.rdma, plan.settings);
  DrawSafeguards(dice, plan);
  DrawNetwork(dice, plan);
  const size_t rails = plan.rdma ? 1 + dice.UpTo(1) : 1;
  for (size_t ranks = 2 + dice.UpTo(1); ranks != 0; --ranks)
    plan.ranks.push_back(DrawRank(dice, rails));
  constexpr Habits kEager = {8, 1.0, false};
  for (size_t from = 0; from < plan.ranks.size(); ++from) {
    Flow& flow = plan.flows.emplace_back(
        Flow{from, (from + 1) % plan.ranks.size(), kEager, kEager, /*sources=*/1});
    flow.groups.assign(16, 1);
    while (flow.messages.size() < flow.groups.size()) {
      AddMessage(dice, flow, 0, 0, 9 * kKiB + dice.UpTo(64 * kKiB));
    }
  }
  DrawMemory(dice, provider, plan);
  plan.mishaps = Mishaps::DrawDisruption(dice, plan);
  return plan;
}

Plan Plan::DrawWithLongDelay(Dice& dice, Provider provider) {
  Plan plan{.rdma = !provider.has_tags || dice.Chance(0.7), .peer_timeout = seconds(10)};
  const Limits limits = DrawSettings(dice, plan.rdma, plan.settings);
  // A send completes before its receive is posted only if it has a credit.
  plan.settings["WEFT_UNEXPECTED_MAX_COUNT"] = "64";
  plan.settings[plan.rdma ? "WEFT_EAGER_MAX_SIZE" : "WEFT_UNEXPECTED_MAX_SIZE"] = "4096";
  DrawSafeguards(dice, plan);
  DrawNetwork(dice, plan);
  const size_t rails = plan.rdma ? 1 + dice.UpTo(1) : 1;
  for (const int first_nic : {0, kNics / 2}) {
    RankPlan& rank = plan.ranks.emplace_back(DrawRank(dice, rails));
    std::iota(rank.nics.begin(), rank.nics.end(), first_nic);
    rank.leaves_early = true;
  }
  for (size_t flows = 1 + dice.UpTo(1); flows != 0; --flows) {
    Flow& flow = plan.flows.emplace_back(
        Flow{0, 1, {32, 1.0, dice.Chance(0.5)}, DrawHabits(dice), /*sources=*/1});
    flow.groups.assign(1 + dice.UpTo(11), 1);
    while (flow.messages.size() < flow.groups.size()) {
      AddMessage(dice, flow, 0, 0,
                 dice.Chance(0.95) ? AnyMagnitude(dice, 512) : DrawSize(dice, limits));
    }
  }
  DrawMemory(dice, provider, plan);
  plan.mishaps = Mishaps::DrawLongDelay(dice, plan);
  return plan;
}

std::vector<int> Plan::RailsOf(size_t rank) const {
  std::vector<int> nics = ranks[rank].nics;
  if (standby && nics.size() == 1) nics.push_back((nics[0] + 1) % kNics);
  return nics;
}

std::string Plan::Describe() const {
  std::string text =
      absl::StrCat(absl::StrJoin(settings, " ", absl::PairFormatter("=")), "\ndelay ", faults.delay,
                   ", stall ", faults.stall, ", busy ", faults.busy, ", ", mishaps.Describe());
  for (size_t i = 0; i < ranks.size(); ++i) {
    absl::StrAppend(&text, "\nrank ", i, ": NICs ", absl::StrJoin(ranks[i].nics, "+"),
                    ranks[i].leaves_early ? ", leaves early" : "",
                    ranks[i].shares_pool ? ", one pool" : "");
  }
  for (size_t i = 0; i < flows.size(); ++i) {
    const Flow& flow = flows[i];
    absl::StrAppend(&text, "\ncomm ", i, ": rank ", flow.from, " to ", flow.to, ", ",
                    flow.messages.size(), " messages in ", flow.groups.size(), " receives, from ",
                    flow.sent_from.Describe(), " into ", flow.received_into.Describe(),
                    flow.flushed ? ", flushed" : "");
  }
  return text;
}

}  // namespace weft::seeded

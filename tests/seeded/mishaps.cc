#include "tests/seeded/mishaps.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/seeded/draw.h"
#include "tests/seeded/plan.h"

namespace weft::seeded {
namespace {

using sim::Dice;
using sim::PathState;
using std::chrono::microseconds;
using std::chrono::milliseconds;

// Well under the peer timeout.
constexpr Duration kBrief = milliseconds(700);

Duration UpTo(Dice& dice, Duration most) {
  return Duration(dice.UpTo(static_cast<uint64_t>(most.count())));
}

std::set<Path> PathsOf(const std::vector<int>& nics) {
  std::set<Path> paths;
  for (const int nic : nics) {
    for (int other = 0; other < kNics; ++other) paths.insert(Between(nic, other));
  }
  return paths;
}

class Drawer {
 public:
  Drawer(Dice& dice, Plan& plan) : dice_(dice), plan_(plan) {
    for (const Flow& flow : plan.flows) {
      steps_ += 2 * (1 + flow.messages.size() + flow.groups.size());
    }
  }

  Mishaps Draw(double chance_of_disruption) {
    if (dice_.Chance(0.25)) mishaps_.abort_at_step = AnyStep();
    if (dice_.Chance(0.15)) {
      mishaps_.failure = OneOf(dice_, {0.005, 0.03, 0.2});
      mishaps_.failures_from_step = AnyStep();
    }
    if (dice_.Chance(chance_of_disruption)) Disrupt();
    if (plan_.checksums && dice_.Chance(0.1)) {
      mishaps_.corruption = {OneOf(dice_, plan_.ranks[plan_.flows[0].from].nics),
                             sim::Corruption::Of::kWrite, AnyMagnitude(dice_, 20'000)};
    }
    if (mishaps_.FailsWritesOnManyPaths()) {
      for (Outage& outage : mishaps_.outages) outage.harmful = true;
    }
    mishaps_.carries_on = dice_.Chance(0.5);
    mishaps_.heals_before_finalize = mishaps_.has_faults() && dice_.Chance(0.8);
    // Slows the job down. Otherwise most jobs would end before a rail recovers.
    if (!mishaps_.outages.empty() && dice_.Chance(0.15)) {
      plan_.ranks[0].pause = 8.0 / static_cast<double>(steps_);
      plan_.ranks[0].longest_pause = milliseconds(1500);
    }
    return mishaps_;
  }

 private:
  size_t AnyStep() { return dice_.Chance(0.15) ? dice_.UpTo(2) : dice_.UpTo(steps_); }

  void Disrupt() {
    const uint64_t choice = dice_.UpTo(8);
    if (choice < 4) return LoseRails();
    if (choice < 6) return Interrupt();
    choice == 6 ? LoseAnything() : HaltRank();
  }

  // Takes down one path that a comm may use, a NIC at either end of it, or all NICs at one end.
  Outage AnyOutage() {
    const Flow& flow = OneOf(dice_, plan_.flows);
    const std::array rails = {plan_.RailsOf(flow.from), plan_.RailsOf(flow.to)};
    const size_t rail = dice_.UpTo(std::min(rails[0].size(), rails[1].size()) - 1);
    const std::vector<int>& one_end = rails[dice_.UpTo(1)];
    Outage outage{AnyStep(),
                  UpTo(dice_, OneOf<Duration>(dice_, {{}, microseconds(20), microseconds(500)})),
                  OneOf(dice_, {std::set{Between(rails[0][rail], rails[1][rail])},
                                PathsOf({one_end[rail]}), PathsOf(one_end)}),
                  OneOf(dice_, {PathState::kSilent, PathState::kSilent, PathState::kBroken,
                                PathState::kBroken, PathState::kBrokenForWrites})};
    if (dice_.Chance(0.4)) return outage;
    const auto scale = OneOf<Duration>(dice_, {milliseconds(2), milliseconds(300), kPeerTimeout});
    outage.length = UpTo(dice_, scale);
    if (dice_.Chance(0.5)) return outage;
    outage.spells = 2 + dice_.UpTo(3);
    outage.gap = UpTo(dice_, scale / 2);
    return outage;
  }

  // Outages of any length that leave every pair of ranks a working path.
  void LoseRails() {
    std::set<Path> spared;
    // A connect handle may have room for only two rails.
    const size_t choice = dice_.UpTo(1);
    for (const Flow& flow : plan_.flows) {
      const std::vector<int> from = plan_.RailsOf(flow.from);
      const std::vector<int> to = plan_.RailsOf(flow.to);
      const size_t rail = std::min({choice, from.size() - 1, to.size() - 1});
      spared.insert(Between(from[rail], to[rail]));
    }
    for (size_t count = 1 + dice_.UpTo(2); count != 0; --count) {
      Outage outage = AnyOutage();
      std::erase_if(outage.paths, [&](const Path& path) { return spared.contains(path); });
      mishaps_.outages.push_back(outage);
    }
    if (dice_.Chance(0.15)) Interrupt();
  }

  void Interrupt() {
    Outage outage = AnyOutage();
    outage.length = UpTo(dice_, OneOf<Duration>(dice_, {milliseconds(2), kBrief}) / outage.spells);
    outage.gap = UpTo(dice_, *outage.length);
    mishaps_.outages.push_back(outage);
  }

  void LoseAnything() {
    for (size_t count = 1 + dice_.UpTo(2); count != 0; --count) {
      Outage& outage = mishaps_.outages.emplace_back(AnyOutage());
      // Near the timeout, so that one side may declare its peer lost while the other does not.
      if (dice_.Chance(0.3)) outage.length = kPeerTimeout - kBrief + UpTo(dice_, 2 * kBrief);
      outage.harmful = true;
    }
  }

  void HaltRank() {
    using enum Halt::Kind;
    const Halt halt{AnyStep(), dice_.UpTo(plan_.ranks.size() - 1),
                    OneOf(dice_, {kPaused, kFrozen, kKilled, kCutOff}), UpTo(dice_, 2 * kBrief)};
    mishaps_.halt = halt;
    if (halt.kind == kPaused || halt.kind == kFrozen) return;
    SetApart(halt.rank);
    if (halt.kind == kKilled) return;
    mishaps_.outages.push_back({.at_step = halt.at_step,
                                .paths = PathsOf(plan_.RailsOf(halt.rank)),
                                .state = OneOf(dice_, {PathState::kSilent, PathState::kBroken}),
                                .harmful = true});
  }

  // Gives the rank NICs that no other rank uses, even as a standby.
  void SetApart(size_t loner) {
    constexpr int kFirstOwn = 5;
    for (size_t rank = 0; rank < plan_.ranks.size(); ++rank) {
      std::vector<int>& nics = plan_.ranks[rank].nics;
      nics.resize(std::min<size_t>(nics.size(), rank == loner ? kNics - kFirstOwn : kFirstOwn));
      std::iota(nics.begin(), nics.end(), rank == loner ? kFirstOwn : 0);
    }
  }

  Dice& dice_;
  Plan& plan_;
  size_t steps_ = 0;
  Mishaps mishaps_;
};

std::string Microseconds(Duration duration) {
  return absl::StrCat(duration / microseconds(1), " us");
}

std::string DescribeOutage(const Outage& outage) {
  constexpr std::array kStates = {"open", "silent", "broken", "broken for writes"};
  return absl::StrCat(Microseconds(outage.delay), " after step ", outage.at_step, ", ",
                      kStates[static_cast<size_t>(outage.state)], " for ",
                      outage.length ? Microseconds(*outage.length) : "good", ", ", outage.spells,
                      " time(s), ", Microseconds(outage.gap), " apart",
                      outage.harmful ? ", harmful: " : ": ",
                      absl::StrJoin(outage.paths, " ", absl::PairFormatter("-")));
}

}  // namespace

Mishaps Mishaps::Draw(Dice& dice, Plan& plan) { return Drawer(dice, plan).Draw(0.35); }

Mishaps Mishaps::DrawDisruption(Dice& dice, Plan& plan) { return Drawer(dice, plan).Draw(1); }

Mishaps Mishaps::DrawLongDelay(Dice& dice, const Plan& plan) {
  const Flow& flow = plan.flows.front();
  // The later the delay begins, the more sends are done but have no delivery ack.
  const size_t step = 2 + dice.UpTo(3 * flow.messages.size());
  const Duration length = plan.peer_timeout * 6 / 10 + UpTo(dice, plan.peer_timeout / 5);
  if (dice.Chance(0.3)) return {.halt = Halt{step, flow.to, Halt::Kind::kPaused, length}};
  // sendrecv does not retry a failed message.
  const PathState state = plan.rdma && dice.Chance(0.5) ? PathState::kBroken : PathState::kSilent;
  std::set<Path> paths = PathsOf(plan.RailsOf(flow.to));
  // A NIC reads its own GPU by loopback, which the outage does not affect.
  std::erase_if(paths, [](const Path& path) { return path.first == path.second; });
  return {.outages = {{.at_step = step, .paths = paths, .state = state, .length = length}}};
}

bool Mishaps::FailsWritesOnManyPaths() const {
  return outages.size() > 1 &&
         (FailsOften() ||
          std::ranges::count(outages, PathState::kBrokenForWrites, &Outage::state) != 0);
}

std::string Mishaps::Describe() const {
  std::string text = absl::StrCat("failure ", failure, " from step ", failures_from_step,
                                  carries_on ? ", carries on after an error" : "",
                                  heals_before_finalize ? ", heals before finalize" : "");
  if (abort_at_step) absl::StrAppend(&text, ", abort at step ", *abort_at_step);
  if (corruption) absl::StrAppend(&text, ", NIC ", corruption->nic, " corrupts a write");
  if (halt) {
    constexpr std::array kKinds = {"paused", "frozen", "killed", "cut off"};
    absl::StrAppend(&text, "\nrank ", halt->rank, " is ", kKinds[static_cast<size_t>(halt->kind)],
                    " at step ", halt->at_step);
  }
  for (const Outage& outage : outages) absl::StrAppend(&text, "\n", DescribeOutage(outage));
  return text;
}

}  // namespace weft::seeded

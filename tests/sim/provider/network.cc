#include "tests/sim/provider/network.h"

#include <algorithm>
#include <utility>

#include "tests/sim/provider/delivery.h"
#include "tests/sim/provider/objects.h"
#include "tests/sim/provider/world.h"

namespace weft::sim {
namespace {

// A NIC serves its queues round-robin, so a transfer this small bypasses other queues' backlogs.
constexpr size_t kLargestOvertaker = 2048;

uint64_t Now() {
  return static_cast<uint64_t>(
      std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
}

std::pair<int, int> Between(int one_nic, int other_nic) { return std::minmax(one_nic, other_nic); }

Transfer::Fate DrawFate() {
  World& world = TheWorld();
  if (!world.dice.Chance(world.faults.failure)) return Transfer::Fate::kSucceeds;
  return world.dice.Chance(0.5) ? Transfer::Fate::kLost : Transfer::Fate::kUnconfirmed;
}

}  // namespace

void Network::SetRate(int nic, uint64_t bytes_per_second) {
  nics_.at(static_cast<size_t>(nic)).bytes_per_second = bytes_per_second;
}

void Network::SetPath(int one_nic, int other_nic, PathState state) {
  Path& path = paths_[Between(one_nic, other_nic)];
  path.state = state;
  Release(path);
  if (state == PathState::kOpen) paths_.erase(Between(one_nic, other_nic));
}

void Network::Corrupt(const Corruption& corruption) {
  nics_.at(static_cast<size_t>(corruption.nic)).corruption = corruption;
}

void Network::Repair() {
  for (auto& [ends, path] : paths_) Release(path);
  paths_.clear();
  std::ranges::fill(nics_, Nic{});
}

void Network::Clear() {
  transfers_.clear();
  last_in_lane_.clear();
  by_poll_ = {};
  by_clock_ = {};
  timeouts_ = {};
  polls_ = launched_ = 0;
  idle_.store(true, std::memory_order_relaxed);
}

Transfer& Network::Launch(Transfer transfer) {
  const TransferId id{++launched_};
  Transfer& launched = transfers_.emplace(id, std::move(transfer)).first->second;
  launched.id = id;
  launched.fate = DrawFate();
  launched.corrupt_at = TakeCorruption(launched);
  JoinLane(launched);
  if (const std::optional<uint64_t> departure = DepartureOf(launched)) {
    Enter(by_clock_, *departure, id);
  } else {
    Schedule(launched, Transfer::Stage::kTravelling);
  }
  return launched;
}

std::optional<size_t> Network::TakeCorruption(const Transfer& transfer) {
  std::optional<Corruption>& wanted = nics_[static_cast<size_t>(transfer.source.nic)].corruption;
  if (!wanted || transfer.buffer.size <= wanted->offset ||
      !(wanted->kind == Corruption::Of::kWrite ? transfer.is_write() : transfer.is_message())) {
    return std::nullopt;
  }
  const size_t offset = wanted->offset;
  wanted.reset();
  return offset;
}

std::optional<uint64_t> Network::DepartureOf(const Transfer& transfer) {
  World& world = TheWorld();
  Nic& nic = nics_[static_cast<size_t>(transfer.source.nic)];
  const bool stalls = world.dice.Chance(world.faults.stall);
  if (nic.bytes_per_second == 0 && !stalls) return std::nullopt;
  uint64_t departure = Now();
  if (nic.bytes_per_second != 0) {
    const double seconds =
        static_cast<double>(transfer.buffer.size) / static_cast<double>(nic.bytes_per_second);
    Endpoint& source = *FindEndpoint(transfer.source.endpoint);
    for (uint64_t* drained_at : {&nic.drained_at, &source.drained_at}) {
      *drained_at = std::max(*drained_at, departure) + static_cast<uint64_t>(seconds * 1e9);
    }
    departure = transfer.buffer.size <= kLargestOvertaker ? source.drained_at : nic.drained_at;
  }
  const auto longest_stall = static_cast<uint64_t>(world.faults.longest_stall.count());
  return departure + (stalls ? world.dice.UpTo(longest_stall) : 0);
}

void Network::Schedule(Transfer& transfer, Transfer::Stage stage) {
  if (TheWorld().dice.Chance(TheWorld().faults.delay)) return ScheduleLate(transfer, stage);
  transfer.stage = stage;
  Enter(by_poll_, polls_, transfer.id);
}

void Network::ScheduleLate(Transfer& transfer, Transfer::Stage stage) {
  transfer.stage = stage;
  const uint64_t delay = 1 + TheWorld().dice.UpTo(TheWorld().faults.longest_delay_polls);
  Enter(by_poll_, polls_ + delay, transfer.id);
}

void Network::Postpone(Transfer& transfer) {
  const auto longest = static_cast<uint64_t>(TheWorld().faults.longest_linger.count());
  Enter(by_clock_, Now() + TheWorld().dice.UpTo(longest), transfer.id);
}

bool Network::IsSilenced(const Transfer& transfer) {
  const Path* path = ObstacleTo(transfer);
  return path != nullptr && path->state == PathState::kSilent;
}

bool Network::CarriesSmallSends(int one_nic, int other_nic) {
  const Path* path = Find(paths_, Between(one_nic, other_nic));
  return path == nullptr ||
         (path->state != PathState::kSilent && path->state != PathState::kBroken);
}

Network::Path* Network::ObstacleTo(const Transfer& transfer) {
  Path* path = Find(paths_, Between(transfer.source.nic, transfer.target.nic));
  if (path == nullptr || transfer.stage == Transfer::Stage::kLanding ||
      transfer.acknowledged_early) {
    return nullptr;
  }
  if (path->state == PathState::kBrokenForLarge && transfer.buffer.size <= 2048) return nullptr;
  return path->state != PathState::kBrokenForWrites || transfer.is_write() ? path : nullptr;
}

void Network::Enter(Agenda& agenda, uint64_t when, TransferId id) {
  agenda.emplace(when, id);
  idle_.store(false, std::memory_order_relaxed);
}

void Network::Release(Path& path) {
  for (const TransferId id : std::exchange(path.held, {})) Schedule(at(id), at(id).stage);
}

void Network::JoinLane(Transfer& transfer) {
  if (transfer.lane == 0) return;
  TransferId& last =
      last_in_lane_[{transfer.source.endpoint, transfer.target.endpoint, transfer.lane}];
  if (last != TransferId{}) {
    at(last).follower = transfer.id;
    transfer.behind_another = true;
  }
  last = transfer.id;
}

void Network::LeaveLane(Transfer& transfer) {
  const int lane = std::exchange(transfer.lane, 0);
  if (lane == 0) return;
  if (transfer.follower == TransferId{}) {
    last_in_lane_.erase({transfer.source.endpoint, transfer.target.endpoint, lane});
    return;
  }
  Transfer& next = at(transfer.follower);
  next.behind_another = false;
  if (next.overdue) Enter(by_poll_, polls_, next.id);
}

void Network::Forget(Transfer& transfer) {
  LeaveLane(transfer);
  transfers_.erase(TransferId{transfer.id});
}

void Network::Advance() {
  if (idle()) return;
  ++polls_;
  const uint64_t now = by_clock_.empty() && timeouts_.empty() ? 0 : Now();
  for (; !timeouts_.empty() && timeouts_.top().first <= now; timeouts_.pop()) {
    TimeOut(timeouts_.top());
  }
  for (; !by_clock_.empty() && by_clock_.top().first <= now; by_clock_.pop()) {
    Schedule(at(by_clock_.top().second), Transfer::Stage::kTravelling);
  }
  while (!by_poll_.empty() && by_poll_.top().first <= polls_) {
    const TransferId id = by_poll_.top().second;
    by_poll_.pop();
    Step(at(id));
  }
  idle_.store(by_poll_.empty() && by_clock_.empty() && timeouts_.empty(),
              std::memory_order_relaxed);
}

void Network::Step(Transfer& transfer) {
  transfer.overdue = transfer.behind_another;
  if (transfer.overdue) return;
  Trace(Event::kStep,
        {polls_, static_cast<uint64_t>(transfer.id), static_cast<uint64_t>(transfer.stage)});
  Path* path = ObstacleTo(transfer);
  if (path == nullptr) return Proceed(transfer);
  const bool silent = path->state == PathState::kSilent;
  NoteHit(transfer, silent ? Hit::Cause::kSilentPath : Hit::Cause::kBrokenPath);
  if (silent || transfer.lingers || FailButLinger(transfer, Rules().unreachable_error)) {
    Hold(transfer, *path);
  } else {
    Fail(transfer, Rules().unreachable_error);
  }
}

void Network::Hold(Transfer& transfer, Path& path) {
  path.held.push_back(transfer.id);
  const auto timeout = TheWorld().limits.nic_timeout;
  if (!timeout || !transfer.owed) return;
  transfer.times_out_at = Now() + static_cast<uint64_t>(timeout->count());
  Enter(timeouts_, transfer.times_out_at, transfer.id);
}

void Network::TimeOut(Due due) {
  Transfer* transfer = Find(transfers_, due.second);
  if (transfer == nullptr || transfer->times_out_at != due.first) return;
  Path* path = Find(paths_, Between(transfer->source.nic, transfer->target.nic));
  if (path == nullptr || std::erase(path->held, transfer->id) == 0) return;
  Fail(*transfer, Rules().unreachable_error);
}

}  // namespace weft::sim

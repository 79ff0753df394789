#include "protocols/link/fence.h"

#include <algorithm>
#include <utility>

#include "protocols/link/link.h"

namespace weft::link {
namespace {

using std::chrono::milliseconds;

// How long a drain waits for peers. Longer than a progress thread's longest sleep, so a live peer
// answers in time. A peer that misses it only has to repeat its writes.
constexpr Duration kPatience = milliseconds(300);
// The wait between the end of a drain and the close. On verbs a write completes at the initiator
// before the target can see it.
constexpr Duration kQuietTime = milliseconds(10);
// On verbs, a peer that misses the deadline can therefore lose a completed write for good, so the
// deadline is extended this many times for peers that have not paused.
constexpr uint32_t kMostExtensions = 2;
// Bounds the wait for slow writes to about 5 s; see `grace_periods_`.
constexpr uint32_t kMostReprieves = 15;
// Between attempts to reopen an endpoint that has failed to open.
constexpr Duration kReopenSpacing = std::chrono::seconds(1);

// Returns how many posted writes to `peer` are still expected to complete. `side` says whether
// `rail` is a local or a remote rail.
size_t HealthyWrites(const Peer& peer, uint8_t RailPair::* side, uint32_t rail) {
  size_t writes = 0;
  for (const auto& path : peer.paths) {
    if (path->rails.*side == rail && !path->flow.abandoned) writes += path->flow.posted;
  }
  return peer.loss ? 0 : writes;
}

bool Precedes(Epoch a, Epoch b) {
  return link::Precedes(static_cast<uint32_t>(a), static_cast<uint32_t>(b));
}

}  // namespace

bool Fence::Request(Peer& peer, RailEpoch target) {
  RemoteRail& remote = peer.remote[target.rail];
  if (remote.epoch != target.epoch || std::exchange(remote.fence_requested, true)) return false;
  return hub_.link.Send(peer, {.type = RecordType::kFence, .body = BytesOf(target)});
}

void Fence::Abandon(Peer& peer, Path& path) {
  // Request the peer's reset right away, so that both ends drain in parallel.
  if (const Epoch epoch = peer.remote[path.rails.remote].epoch; IsOpen(epoch)) {
    Request(peer, {path.rails.remote, epoch});
  }
  path.flow.abandoned = path.flow.posted != 0;
  Begin(path.rails.local);
}

absl::Status Fence::OnRecord(Peer& peer, const Record& record) {
  auto body = record.body;
  if (record.type == RecordType::kEpoch) {
    const auto change = Consume<EpochChange>(body);
    return change && change->now.rail < peer.rails ? OnEpoch(peer, *change) : absl::OkStatus();
  }
  const auto own = Consume<RailEpoch>(body);
  if (!own || own->rail >= hub_.rails.size() || own->epoch != hub_.epochs[own->rail]) {
    return absl::OkStatus();
  }
  if (record.type == RecordType::kFence) {
    Begin(static_cast<uint8_t>(own->rail));
  } else {
    peer.epochs_seen[own->rail] = own->epoch;
  }
  return absl::OkStatus();
}

void Fence::Service(Observer& observer, Instant now) {
  std::erase_if(pauses_, [this](const Pause& pause) {
    if (HealthyWrites(*pause.peer, &RailPair::remote, pause.rail.rail) != 0) return false;
    hub_.link.Send(*pause.peer, {.type = RecordType::kEpochSeen, .body = BytesOf(pause.rail)});
    return true;
  });
  awaits_caller_ = false;
  for (uint8_t rail = 0; size_t{rail} < hub_.rails.size(); ++rail) {
    auto* state = std::get_if<Draining>(&states_[rail]);
    if (state != nullptr && Drained(rail, *state, now) && hub_.rails[rail]->CloseData()) {
      states_[rail] = Closing{};
    }
    if (std::holds_alternative<Closing>(states_[rail]) && hub_.rails[rail]->closed()) {
      states_[rail] = Closed{now};
      --draining_;
      observer.OnFenced(rail);
    }
    const auto* closed = std::get_if<Closed>(&states_[rail]);
    if (closed == nullptr || now < closed->retry_at) continue;
    // The progress thread must not call CUDA. If a request uses GPU memory, leave the reopening to
    // NCCL, which keeps calling while it has a request outstanding. Otherwise reopen here, as NCCL
    // may never call again and peers need the rail.
    if (!hub_.may_call_cuda && hub_.rails[rail]->reopening_calls_cuda() &&
        observer.UsesGpuMemory()) {
      awaits_caller_ = true;
    } else {
      Reopen(observer, rail, now);
    }
  }
}

void Fence::RebindGpuMemory() {
  for (uint8_t rail = 0; without_gpu_memory_ != 0; ++rail) {
    if ((without_gpu_memory_ & OnlyRail(rail)) == 0) continue;
    without_gpu_memory_ ^= OnlyRail(rail);
    // On failure, reset the rail again. That keeps writes away, and its reopening retries the
    // registration and reports the error.
    if (!hub_.rails[rail]->data().registrar().RebindGpuMemory().ok()) Begin(rail);
  }
}

void Fence::Begin(uint8_t rail) {
  if (!std::holds_alternative<Open>(states_[rail]) || !hub_.rails[rail]->can_fence()) return;
  const Instant now = Clock::now();
  Draining state{
      .deadline = now + kPatience, .writes_at_last_deadline = 0, .reprieves = reprieves_[rail]};
  for (const auto& [id, peer] : hub_.peers) {
    if (peer->loss) continue;
    const Wait wait = peer->Survey(now);
    const size_t writes = HealthyWrites(*peer, &RailPair::local, rail);
    const bool may_write = wait.receives != 0 || wait.exposed;
    if (may_write || writes != 0) state.awaited.push_back({peer, may_write});
    state.writes_at_last_deadline += writes;
  }
  hub_.meter.Note("fence begun", nullptr, hub_.NameOf(rail));
  states_[rail] = std::move(state);
  ++draining_;
  Announce(rail);
}

void Fence::Announce(uint8_t rail) {
  hub_.epochs[rail] = After(hub_.epochs[rail]);
  const EpochChange change{{rail, hub_.epochs[rail]},
                           WireAddress::From(hub_.rails[rail]->data().addresses().own().bytes)};
  for (const auto& [id, peer] : hub_.peers) {
    hub_.link.Send(*peer, {.type = RecordType::kEpoch, .body = BytesOf(change)});
  }
}

bool Fence::Drained(uint8_t rail, Draining& state, Instant now) {
  const auto writes_of = [rail](const Party& party) {
    return HealthyWrites(*party.peer, &RailPair::local, rail);
  };
  const auto finished = [&](const Party& party) {
    return writes_of(party) == 0 && HasPaused(party, rail);
  };
  while (!state.awaited.empty() && finished(state.awaited.back())) state.awaited.pop_back();
  if (state.awaited.empty() && !std::exchange(state.quiet, true)) state.deadline = now + kQuietTime;
  if (now < state.deadline) return false;
  const auto may_write_on = [&](const Party& party) { return !HasPaused(party, rail); };
  if (!hub_.rails[rail]->nic().profile.confirms_delivery && state.extensions < kMostExtensions &&
      std::ranges::any_of(state.awaited, may_write_on)) {
    ++state.extensions;
    state.deadline = now + kPatience;
    return false;
  }

  size_t writes = 0;
  for (const Party& party : state.awaited) writes += writes_of(party);
  if (writes == 0) {
    reprieves_[rail] = 0;
    return true;
  }
  // Keep waiting while writes complete. A deadline without a completion uses up a grace period, and
  // when none is left the remaining writes are cut off.
  if (writes < std::exchange(state.writes_at_last_deadline, writes)) {
    state.reprieves = reprieves_[rail];
  } else if (state.reprieves == 0) {
    reprieves_[rail] = std::min(2 * reprieves_[rail] + 1, kMostReprieves);
    return true;
  } else {
    --state.reprieves;
  }
  state.deadline = now + kPatience;
  return false;
}

bool Fence::HasPaused(const Party& party, uint8_t rail) const {
  const Peer& peer = *party.peer;
  return !party.must_pause || peer.loss || peer.epochs_seen[rail] == hub_.epochs[rail];
}

void Fence::Reopen(Observer& observer, uint8_t rail, Instant now) {
  fabric::Rail& own = *hub_.rails[rail];
  using enum fabric::Registrar::Regions;
  if (const absl::Status status = own.ReopenData(hub_.may_call_cuda ? kAll : kOfHost);
      !status.ok()) {
    const std::string text = absl::StrCat(
        "rail ", hub_.NameOf(rail), " carries no writes until it reopens: ", status.message());
    if (hub_.log.IsFirst(absl::StrCat("reopening ", hub_.NameOf(rail)))) hub_.log.Alert(text);
    states_[rail] = Closed{now + kReopenSpacing};
    return;
  }
  hub_.log.Info(absl::StrCat("fenced ", hub_.NameOf(rail), ": its data endpoint is a new one"));
  hub_.meter.Note("fence ended", nullptr, hub_.NameOf(rail));
  states_[rail] = Open{};
  if (own.data().registrar().binds_to_endpoint()) {
    if (!hub_.may_call_cuda) without_gpu_memory_ |= OnlyRail(rail);
    observer.OnRekeyed(rail);
  }
  Announce(rail);
}

absl::Status Fence::OnEpoch(Peer& peer, const EpochChange& change) {
  const auto [rail, epoch] = change.now;
  RemoteRail& remote = peer.remote[rail];
  // A hello may already have told us of this epoch or a later one.
  if (Precedes(remote.epoch, epoch)) {
    remote = {remote.control, {std::string(change.data.view())}, epoch};
    // The reset may have dropped a write that completed long ago, so idle comms must check too.
    peer.waiters.WakeAll();
    for (const auto& path : peer.paths) {
      if (path->rails.remote != rail || !path->data || !IsOpen(epoch)) continue;
      path->flow.shaken = path->flow.posted != 0;
      WEFT_RETURN_IF_ERROR(greeter_.RouteData(peer, *path));
    }
  }
  std::erase_if(pauses_, [&](const Pause& pause) {
    return pause.peer.get() == &peer && pause.rail.rail == change.now.rail;
  });
  if (IsOpen(epoch)) {
    hub_.link.Send(peer, {.type = RecordType::kEpochSeen, .body = BytesOf(change.now)});
  } else {
    pauses_.push_back({peer.shared_from_this(), change.now});
  }
  return absl::OkStatus();
}

}  // namespace weft::link

#include "protocols/control/endpoint_reset.h"

#include <algorithm>
#include <utility>

#include "protocols/control/control_plane.h"

namespace weft::control {
namespace {

using std::chrono::milliseconds;

// How long a drain waits for peers. Longer than a progress thread's longest sleep, so a live peer
// answers in time. A peer that misses it only has to repeat its writes.
constexpr Duration kDrainTimeout = milliseconds(300);
// The wait between the end of a drain and the close. On verbs a write completes at the initiator
// before the target can see it.
constexpr Duration kSettleTime = milliseconds(10);
// On verbs, a peer that misses the deadline can therefore lose a completed write for good, so the
// deadline is extended this many times for peers that have not paused.
constexpr uint32_t kMaxExtensions = 2;
// Bounds the wait for slow writes to about 5 s; see `grace_periods_`.
constexpr uint32_t kMaxGracePeriods = 15;
// Between attempts to reopen an endpoint that has failed to open.
constexpr Duration kReopenInterval = std::chrono::seconds(1);

// Returns how many posted writes to `peer` are still expected to complete. `side` says whether
// `rail` is a local or a remote rail.
size_t HealthyWrites(const Peer& peer, uint8_t RailPair::* side, uint32_t rail) {
  size_t writes = 0;
  for (const auto& path : peer.paths) {
    if (path->rails.*side == rail && !path->write_stats.abandoned)
      writes += path->write_stats.posted;
  }
  return peer.failure ? 0 : writes;
}

bool Precedes(Epoch a, Epoch b) {
  return control::Precedes(static_cast<uint32_t>(a), static_cast<uint32_t>(b));
}

}  // namespace

bool EndpointReset::RequestRemoteReset(Peer& peer, RailEpoch target) {
  RemoteRail& remote = peer.remote[target.rail];
  if (remote.epoch != target.epoch || std::exchange(remote.reset_requested, true)) return false;
  return hub_.control_plane.Send(peer,
                                 {.type = RecordType::kResetRequest, .body = BytesOf(target)});
}

void EndpointReset::AbandonWrites(Peer& peer, Path& path) {
  // Request the peer's reset right away, so that both ends drain in parallel.
  if (const Epoch epoch = peer.remote[path.rails.remote].epoch; IsOpen(epoch)) {
    RequestRemoteReset(peer, {path.rails.remote, epoch});
  }
  path.write_stats.abandoned = path.write_stats.posted != 0;
  Begin(path.rails.local);
}

absl::Status EndpointReset::OnRecord(Peer& peer, const Record& record) {
  auto body = record.body;
  if (record.type == RecordType::kEpochUpdate) {
    const auto update = ReadPod<EpochUpdate>(body);
    return update && update->current.rail < peer.rails ? OnEpochUpdate(peer, *update)
                                                       : absl::OkStatus();
  }
  const auto own = ReadPod<RailEpoch>(body);
  if (!own || own->rail >= hub_.rails.size() || own->epoch != hub_.epochs[own->rail]) {
    return absl::OkStatus();
  }
  if (record.type == RecordType::kResetRequest) {
    Begin(static_cast<uint8_t>(own->rail));
  } else {
    peer.epochs_seen[own->rail] = own->epoch;
  }
  return absl::OkStatus();
}

void EndpointReset::Progress(Observer& observer, Instant now) {
  std::erase_if(pending_acks_, [this](const PendingEpochAck& ack) {
    if (HealthyWrites(*ack.peer, &RailPair::remote, ack.rail.rail) != 0) return false;
    hub_.control_plane.Send(*ack.peer, {.type = RecordType::kEpochAck, .body = BytesOf(ack.rail)});
    return true;
  });
  needs_cuda_thread_ = false;
  for (uint8_t rail = 0; size_t{rail} < hub_.rails.size(); ++rail) {
    auto* state = std::get_if<Draining>(&states_[rail]);
    if (state != nullptr && CheckDrained(rail, *state, now) && hub_.rails[rail]->CloseData()) {
      states_[rail] = Closing{};
    }
    if (std::holds_alternative<Closing>(states_[rail]) && hub_.rails[rail]->closed()) {
      states_[rail] = Closed{now};
      --draining_;
      observer.OnEndpointReset(rail);
    }
    const auto* closed = std::get_if<Closed>(&states_[rail]);
    if (closed == nullptr || now < closed->retry_at) continue;
    // The progress thread must not call CUDA. If a request uses GPU memory, leave the reopening to
    // NCCL, which keeps calling while it has a request outstanding. Otherwise reopen here, as NCCL
    // may never call again and peers need the rail.
    if (!hub_.may_call_cuda && hub_.rails[rail]->reopening_calls_cuda() &&
        observer.UsesGpuMemory()) {
      needs_cuda_thread_ = true;
    } else {
      Reopen(observer, rail, now);
    }
  }
}

void EndpointReset::RebindGpuMemory() {
  for (uint8_t rail = 0; without_gpu_memory_ != 0; ++rail) {
    if ((without_gpu_memory_ & RailBit(rail)) == 0) continue;
    without_gpu_memory_ ^= RailBit(rail);
    // On failure, reset the rail again. That keeps writes away, and its reopening retries the
    // registration and reports the error.
    if (!hub_.rails[rail]->data().registrar().RebindGpuMemory().ok()) Begin(rail);
  }
}

void EndpointReset::Begin(uint8_t rail) {
  if (!std::holds_alternative<Open>(states_[rail]) || !hub_.rails[rail]->can_reset_endpoint())
    return;
  const Instant now = Clock::now();
  Draining state{.deadline = now + kDrainTimeout,
                 .writes_at_last_deadline = 0,
                 .grace_periods = grace_periods_[rail]};
  for (const auto& [id, peer] : hub_.peers) {
    if (peer->failure) continue;
    const PendingOps pending = peer->CollectPending(now);
    const size_t writes = HealthyWrites(*peer, &RailPair::local, rail);
    const bool may_write = pending.receives != 0 || pending.exposed;
    if (may_write || writes != 0) state.peers.push_back({peer, may_write});
    state.writes_at_last_deadline += writes;
  }
  hub_.stats.RecordEvent("fence begun", nullptr, hub_.RailName(rail));
  states_[rail] = std::move(state);
  ++draining_;
  AdvanceEpoch(rail);
}

void EndpointReset::AdvanceEpoch(uint8_t rail) {
  hub_.epochs[rail] = NextEpoch(hub_.epochs[rail]);
  const EpochUpdate update{{rail, hub_.epochs[rail]},
                           WireAddress::From(hub_.rails[rail]->data().av().local_address().bytes)};
  for (const auto& [id, peer] : hub_.peers) {
    hub_.control_plane.Send(*peer, {.type = RecordType::kEpochUpdate, .body = BytesOf(update)});
  }
}

bool EndpointReset::CheckDrained(uint8_t rail, Draining& state, Instant now) {
  const auto writes_of = [rail](const DrainingPeer& entry) {
    return HealthyWrites(*entry.peer, &RailPair::local, rail);
  };
  const auto finished = [&](const DrainingPeer& entry) {
    return writes_of(entry) == 0 && HasPaused(entry, rail);
  };
  while (!state.peers.empty() && finished(state.peers.back())) state.peers.pop_back();
  if (state.peers.empty() && !std::exchange(state.settling, true))
    state.deadline = now + kSettleTime;
  if (now < state.deadline) return false;
  const auto still_writing = [&](const DrainingPeer& entry) { return !HasPaused(entry, rail); };
  if (!hub_.rails[rail]->nic().profile.delivery_complete && state.extensions < kMaxExtensions &&
      std::ranges::any_of(state.peers, still_writing)) {
    ++state.extensions;
    state.deadline = now + kDrainTimeout;
    return false;
  }

  size_t writes = 0;
  for (const DrainingPeer& entry : state.peers) writes += writes_of(entry);
  if (writes == 0) {
    grace_periods_[rail] = 0;
    return true;
  }
  // Keep waiting while writes complete. A deadline without a completion uses up a grace period, and
  // when none is left the remaining writes are cut off.
  if (writes < std::exchange(state.writes_at_last_deadline, writes)) {
    state.grace_periods = grace_periods_[rail];
  } else if (state.grace_periods == 0) {
    grace_periods_[rail] = std::min(2 * grace_periods_[rail] + 1, kMaxGracePeriods);
    return true;
  } else {
    --state.grace_periods;
  }
  state.deadline = now + kDrainTimeout;
  return false;
}

bool EndpointReset::HasPaused(const DrainingPeer& entry, uint8_t rail) const {
  const Peer& peer = *entry.peer;
  return !entry.must_pause || peer.failure || peer.epochs_seen[rail] == hub_.epochs[rail];
}

void EndpointReset::Reopen(Observer& observer, uint8_t rail, Instant now) {
  fabric::Rail& own = *hub_.rails[rail];
  using enum fabric::MrRegistrar::RebindScope;
  if (const absl::Status status = own.ReopenData(hub_.may_call_cuda ? kAll : kHostOnly);
      !status.ok()) {
    const std::string text = absl::StrCat(
        "rail ", hub_.RailName(rail), " carries no writes until it reopens: ", status.message());
    if (hub_.log.IsFirstOccurrence(absl::StrCat("reopening ", hub_.RailName(rail))))
      hub_.log.WarnToStderr(text);
    states_[rail] = Closed{now + kReopenInterval};
    return;
  }
  hub_.log.Info(
      absl::StrCat("reset ", hub_.RailName(rail), ": its data endpoint was closed and reopened"));
  hub_.stats.RecordEvent("fence ended", nullptr, hub_.RailName(rail));
  states_[rail] = Open{};
  if (own.data().registrar().binds_to_endpoint()) {
    if (!hub_.may_call_cuda) without_gpu_memory_ |= RailBit(rail);
    observer.OnRkeysChanged(rail);
  }
  AdvanceEpoch(rail);
}

absl::Status EndpointReset::OnEpochUpdate(Peer& peer, const EpochUpdate& update) {
  const auto [rail, epoch] = update.current;
  RemoteRail& remote = peer.remote[rail];
  // A hello may already have told us of this epoch or a later one.
  if (Precedes(remote.epoch, epoch)) {
    remote = {remote.control, {std::string(update.data.view())}, epoch};
    // The reset may have dropped a write that completed long ago, so idle comms must check too.
    peer.pending_sources.MarkAllActive();
    for (const auto& path : peer.paths) {
      if (path->rails.remote != rail || !path->data || !IsOpen(epoch)) continue;
      path->write_stats.suspect = path->write_stats.posted != 0;
      WEFT_RETURN_IF_ERROR(prober_.ResolveDataAddress(peer, *path));
    }
  }
  std::erase_if(pending_acks_, [&](const PendingEpochAck& ack) {
    return ack.peer.get() == &peer && ack.rail.rail == update.current.rail;
  });
  if (IsOpen(epoch)) {
    hub_.control_plane.Send(peer, {.type = RecordType::kEpochAck, .body = BytesOf(update.current)});
  } else {
    pending_acks_.push_back({peer.shared_from_this(), update.current});
  }
  return absl::OkStatus();
}

}  // namespace weft::control

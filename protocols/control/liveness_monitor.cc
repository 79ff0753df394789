#include "protocols/control/liveness_monitor.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "protocols/control/control_plane.h"

namespace weft::control {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// A tick is this long, or a twentieth of the peer timeout if that is shorter.
constexpr Duration kMaxTick = milliseconds(100);
// A peer delays an acknowledgement until its next tick at most. With two ticks per round it usually
// arrives before the packet looks stuck and triggers a probe.
constexpr uint8_t kTicksPerRound = 2;
// A peer that operations wait on is probed after this much silence, even if nothing is stuck.
constexpr int kSilentTicksBeforeProbe = 7;
// Silence never fails a peer that no operation is waiting on. Probing just stops after this long,
// or after the peer timeout if that is longer.
constexpr Duration kIdleProbeTimeout = seconds(30);
// A peer is lost once its host has refused connections for this long. A shorter spell may come from
// a firewall that is being reloaded.
constexpr Duration kConnRefusedTimeout = seconds(5);

// How long a path may answer probes and complete no write before its endpoints are reset. A suspect
// path gets 1 s, as its connection is probably dead. Any other may just be slow, and gets 10 s plus
// 1 s per 100 KB of its largest stripe.
constexpr Duration kSuspectWriteTimeout = seconds(1);
constexpr Duration kWriteTimeout = seconds(10);
constexpr Duration kWriteTimeoutPerByte = std::chrono::microseconds(10);
// This many write timeouts in a row on an active path fail the peer.
constexpr uint8_t kMaxStalls = 3;
// A control path that answers probes but delivers no record for this long counts as failing. A path
// can pass probes and drop larger packets, as when its MTU is set too high.
constexpr Duration kRecordTimeout = seconds(2);
// A path counts as failing once a reset has blocked its writes for this many rounds. A reset whose
// endpoint reopens takes less, unless writes are very slow. On verbs the drain can take longer.
uint8_t MaxRoundsBlocked(const fabric::ProviderProfile& profile) {
  return profile.delivery_complete ? 5 : 8;
}

Duration TickFor(Duration timeout) {
  return timeout == Duration::zero() ? kMaxTick : std::min(kMaxTick, timeout / 20);
}

}  // namespace

LivenessMonitor::LivenessMonitor(Hub& hub, PathSelector& path_selector,
                                 EndpointReset& endpoint_reset)
    : hub_(hub),
      path_selector_(path_selector),
      endpoint_reset_(endpoint_reset),
      tick_(TickFor(hub.options.peer_timeout)) {}

void LivenessMonitor::Add(Peer& peer) {
  peer.monitored = true;
  // Wait two ticks for the first round, as the next tick may come at once.
  peer.liveness = {.index = static_cast<uint32_t>(monitored_.size()),
                   .ticks_to_round = kTicksPerRound};
  monitored_.push_back(peer.shared_from_this());
}

void LivenessMonitor::Remove(Peer& peer) {
  const uint32_t index = peer.liveness.index;
  if (index >= monitored_.size() || monitored_[index].get() != &peer) return;
  // A lost peer stays marked as monitored, so that it is never added again.
  peer.monitored = peer.failure.has_value();
  peer.sends_tracked = false;
  peer.liveness.pending = {};
  if (peer.stats != nullptr) peer.stats->backlogs = {};
  monitored_.back()->liveness.index = index;
  std::swap(monitored_[index], monitored_.back());
  monitored_.pop_back();
}

bool LivenessMonitor::Tick(Instant now) {
  if (now < next_tick_) return false;
  next_tick_ = now + tick_;
  // By index, since TickPeer may append to the list.
  for (size_t i = 0; i < monitored_.size();) {
    if (Peer& peer = *monitored_[i]; TickPeer(peer, now)) {
      ++i;
    } else {
      Remove(peer);
    }
  }
  return true;
}

bool LivenessMonitor::HasRequests(Instant now) {
  // By index, since CollectPending may append to the list.
  for (size_t i = 0; i < monitored_.size(); ++i) {  // NOLINT(modernize-loop-convert)
    const PendingOps pending = monitored_[i]->CollectPending(now);
    if (pending.sends != 0 || pending.receives != 0) return true;
  }
  return false;
}

bool LivenessMonitor::TickPeer(Peer& peer, Instant now) {
  if (peer.failure) return false;
  peer.channel.AcknowledgeNow();
  if (peer.channel.packet_due()) hub_.control_plane.ScheduleSend(peer);
  if (--peer.liveness.ticks_to_round != 0) return true;
  peer.liveness.ticks_to_round = kTicksPerRound;
  return RunRound(peer, now);
}

bool LivenessMonitor::RunRound(Peer& peer, Instant now) {
  LivenessTimers& timers = peer.liveness;
  // Cap the step, so that time in which this process was stopped does not count against the peer.
  const Duration nominal = kTicksPerRound * tick_;
  const Duration step = timers.last_round == Instant()
                            ? nominal
                            : std::min<Duration>(now - timers.last_round, nominal + 2 * kMaxTick);
  timers.last_round = now;
  const PendingOps pending = peer.CollectPending(now);
  const bool heard = std::exchange(peer.heard, false) || pending.arrived != timers.pending.arrived;
  UpdateTimers(peer, pending, heard, step);

  bool needs_probe = CheckRecordsStuck(peer) ||
                     (pending.any() && timers.silence >= kSilentTicksBeforeProbe * tick_);
  for (const auto& path : peer.paths) needs_probe |= CheckWritesStuck(peer, *path, heard, step);
  needs_probe |= CheckWritesBlocked(peer, heard, step);
  const bool answered = peer.control_path != nullptr && peer.control_path->health.answered;
  const bool needs_rounds = path_selector_.RunRound(peer, needs_probe, now);
  bool writing = false;
  for (const auto& path : peer.paths) {
    path->write_stats.delivered = false;
    writing |= path->write_stats.stripes != 0;
  }
  hub_.control_plane.AbandonStuckWrites(peer);
  Retransmit(peer, answered, step);
  CheckConnRefused(peer, step);
  if (const std::optional<std::string> reason = FailureReason(peer)) {
    hub_.control_plane.FailPeer(peer, absl::UnavailableError(*reason), now - timers.silence);
    return false;
  }
  ReportStall(peer, now);
  // Request delivery acks as we go, so that a close need not wait for a peer that received the
  // sends and died later.
  if (const DeliveryAck& ack = peer.delivery_ack;
      ack.requested != ack.sends && ack.pending_requests == 0) {
    hub_.control_plane.RequestDeliveryAck(peer, now);
  }
  if (pending.any() || pending.needs_next_round || writing) return true;
  return (heard || needs_rounds || !peer.channel.all_acked()) &&
         timers.silence < std::max(kIdleProbeTimeout, hub_.options.peer_timeout);
}

void LivenessMonitor::UpdateTimers(Peer& peer, const PendingOps& pending, bool heard,
                                   Duration step) {
  LivenessTimers& timers = peer.liveness;
  timers.pending = pending;
  timers.silence = heard ? Duration() : timers.silence + step;
  // A packet may have arrived at the very start of the round, so count the whole round. The timeout
  // then never fires late.
  timers.waited = pending.any() ? (heard ? Duration() : timers.waited) + step : Duration();
  const uint32_t progress = peer.channel.sent() + peer.channel.consumed() + pending.posted;
  if (std::exchange(timers.progress, progress) == progress && pending.has_operations()) {
    timers.stalled += step;
  } else {
    timers.stalled = {};
    timers.stall_logged = false;
  }
  if (heard && peer.channel.all_acked() && pending.sends == 0) peer.last_error = {};
}

bool LivenessMonitor::CheckRecordsStuck(Peer& peer) {
  LivenessTimers& timers = peer.liveness;
  const ReliableChannel& channel = peer.channel;
  const bool stuck = timers.had_unacked && channel.acknowledged() == timers.acknowledged;
  timers.had_unacked = !channel.all_acked();
  timers.acknowledged = channel.acknowledged();
  timers.stuck_rounds = stuck ? timers.stuck_rounds + 1 : 0;
  timers.fast_retransmits = 0;
  return stuck;
}

bool LivenessMonitor::CheckWritesStuck(Peer& peer, Path& path, bool heard, Duration step) {
  PathWriteStats& write_stats = path.write_stats;
  const bool stuck = write_stats.had_stripes && write_stats.stripes != 0 && !write_stats.delivered;
  write_stats.had_stripes = write_stats.stripes != 0;
  if (write_stats.delivered) write_stats.stalls = 0;
  if (!stuck) {
    write_stats.stalled_for = {};
    write_stats.suspect &= !write_stats.delivered;
    return false;
  }
  // Only time in which the path answers probes counts. A silent path is left to the path selector.
  if (!heard || !path.health.answered) return true;
  write_stats.stalled_for += step;
  const Duration timeout = write_stats.suspect
                               ? kSuspectWriteTimeout
                               : kWriteTimeout + write_stats.max_posted_size * kWriteTimeoutPerByte;
  if (write_stats.stalled_for < timeout) return true;
  write_stats.stalled_for = {};
  // The short timeout of a suspect path replaces its connection, but does not count against it.
  if (!std::exchange(write_stats.suspect, false)) {
    write_stats.stalls = std::min<uint8_t>(write_stats.stalls + 1, kMaxStalls);
    write_stats.MarkFailing();
  }
  endpoint_reset_.AbandonWrites(peer, path);
  return true;
}

bool LivenessMonitor::CheckWritesBlocked(Peer& peer, bool heard, Duration step) {
  size_t blocked = 0;
  for (Path* path : peer.active_paths) {
    uint8_t& rounds = path->write_stats.rounds_blocked;
    if (peer.liveness.pending.sends == 0 || endpoint_reset_.AllowsWrites(peer, *path)) {
      rounds = 0;
    } else if (rounds == MaxRoundsBlocked(hub_.rails.front()->nic().profile)) {
      path->write_stats.MarkFailing();
      ++blocked;
    } else if (heard) {
      ++rounds;
    }
  }
  const auto open = [](const Path* path) { return path->write_stats.rounds_blocked == 0; };
  Duration& time = peer.liveness.writes_blocked;
  time = std::ranges::any_of(peer.active_paths, open)
             ? Duration()
             : time + (blocked != 0 && heard ? step : Duration());
  return std::ranges::any_of(peer.active_paths, std::not_fn(open)) && (blocked != 0 || !heard);
}

void LivenessMonitor::Retransmit(Peer& peer, bool answered, Duration step) {
  LivenessTimers& timers = peer.liveness;
  if (timers.stuck_rounds == 0) {
    timers.records_stuck = {};
    return;
  }
  if (answered) timers.records_stuck += step;
  if (timers.records_stuck >= kRecordTimeout && hub_.rails.size() > 1) {
    peer.control_path->write_stats.MarkFailing();
  }
  // Retransmit only over a path that answers, and with backoff, as the packets may just be slow: in
  // rounds 1, 2 and 4, and then in every fourth.
  if (answered && (std::has_single_bit(timers.stuck_rounds) || timers.stuck_rounds % 4 == 0)) {
    peer.channel.MarkAllLost();
    hub_.control_plane.ScheduleSend(peer);
  }
}

void LivenessMonitor::CheckConnRefused(Peer& peer, Duration step) {
  if (!hub_.over_ip()) return;
  const bool silent = peer.liveness.pending.any() && peer.probe_state.silent_rounds != 0 &&
                      peer.liveness.silence != Duration::zero();
  bool refused = silent;
  for (const auto& path : peer.paths) {
    if (!peer.active_paths.empty() && !peer.IsActive(*path)) continue;
    refused &= path->tcp_probe != nullptr && path->tcp_probe->IsRefused();
    path->tcp_probe.reset();
    if (silent && path->backoff.active()) {
      path->tcp_probe =
          std::make_unique<fabric::TcpConnectProbe>(peer.remote[path->rails.remote].control);
    }
  }
  // A connect's result may take more than a round, so only a sign of life resets the timer.
  peer.liveness.refused =
      silent ? peer.liveness.refused + (refused ? step : Duration()) : Duration();
}

std::optional<std::string> LivenessMonitor::FailureReason(const Peer& peer) const {
  const LivenessTimers& timers = peer.liveness;
  const Duration timeout = hub_.options.peer_timeout;
  if (timeout == Duration::zero()) return std::nullopt;
  std::string text;
  if (timers.refused >= kConnRefusedTimeout) {
    text = "its host refuses connections to it, so its process has ended";
  } else if (timers.silence != Duration::zero() &&
             timers.waited + (kTicksPerRound + 1) * tick_ >= timeout) {
    text = absl::StrCat("it did not answer within ", FormatDuration(timeout),
                        " (WEFT_PEER_TIMEOUT); it has died or is stopped, or cannot be reached");
  } else if (std::ranges::any_of(peer.active_paths, [](auto* path) {
               return path->write_stats.stalls == kMaxStalls;
             })) {
    text = "it answers, but writes to it never end";
  } else if (timers.records_stuck >= std::max(timeout, kWriteTimeout)) {
    text = "it answers, but larger packets never reach it; is the MTU set too high for the path?";
  } else if (timers.writes_blocked >= std::max(timeout, kWriteTimeout)) {
    text = "it answers, but an endpoint for writes has not reopened, here or there";
  } else {
    return std::nullopt;
  }
  absl::StrAppend(&text, "; we were waiting for ", timers.pending.Describe());
  if (!peer.last_error.ok()) absl::StrAppend(&text, "; last error: ", peer.last_error.message());
  return text;
}

void LivenessMonitor::ReportStall(Peer& peer, Instant now) {
  LivenessTimers& timers = peer.liveness;
  const Duration limit = hub_.options.stall_warning;
  if (limit == Duration::zero() || timers.stalled < limit || timers.stall_logged) return;
  const bool alive =
      peer.hello_received() && timers.silence < std::min<Duration>(limit, seconds(5));
  // A silent peer is left to the peer timeout, whose message says more.
  if (!alive && hub_.options.peer_timeout != Duration::zero()) return;
  timers.stall_logged = true;
  const PendingOps theirs{.sends = peer.remote_pending_sends,
                          .receives = peer.remote_pending_receives};
  const std::string text = absl::StrCat(
      "for ", FormatDuration(limit), " (WEFT_STALL_WARNING) we have been waiting for ",
      timers.pending.Describe(), " with ", peer.name, " over ", hub_.options.device_name, "; ",
      !alive ? "it does not answer"
      : theirs.any()
          ? absl::StrCat("it is alive, and is waiting for ", theirs.Describe(), " with us")
          : "it is alive, and has posted nothing for us: it is late, or waits for others");
  hub_.stats.OnStall(&peer, text);
  // One late rank stalls many peers, so only one stall per warning period goes to stderr.
  if (now < next_stall_alert_) return hub_.log.Warn(text);
  next_stall_alert_ = now + limit;
  hub_.log.WarnToStderr(text);
}

}  // namespace weft::control

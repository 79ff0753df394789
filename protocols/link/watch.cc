#include "protocols/link/watch.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "protocols/link/link.h"

namespace weft::link {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// A tick is this long, or a twentieth of the peer timeout if that is shorter.
constexpr Duration kLongestTick = milliseconds(100);
// A peer delays an acknowledgement until its next tick at most. With two ticks per round it usually
// arrives before the packet looks stuck and triggers a probe.
constexpr uint8_t kTicksPerRound = 2;
// A peer that operations wait on is probed after this much silence, even if nothing is stuck.
constexpr int kTicksBeforeCall = 7;
// Silence never fails a peer that no operation is waiting on. Probing just stops after this long,
// or after the peer timeout if that is longer.
constexpr Duration kLongestCourtesy = seconds(30);
// A peer is lost once its host has refused connections for this long. A shorter spell may come from
// a firewall that is being reloaded.
constexpr Duration kRefusalsOfTheDead = seconds(5);

// How long a path may answer probes and complete no write before its endpoints are reset. A suspect
// path gets 1 s, as its connection is probably dead. Any other may just be slow, and gets 10 s plus
// 1 s per 100 KB of its largest stripe.
constexpr Duration kPatienceWhenShaken = seconds(1);
constexpr Duration kPatienceWithWrites = seconds(10);
constexpr Duration kPatiencePerByte = std::chrono::microseconds(10);
// This many write timeouts in a row on an active path fail the peer.
constexpr uint8_t kMostStalls = 3;
// A control path that answers probes but delivers no record for this long counts as failing. A path
// can pass probes and drop larger packets, as when its MTU is set too high.
constexpr Duration kPatienceWithRecords = seconds(2);
// A path counts as failing once a reset has blocked its writes for this many rounds. A reset whose
// endpoint reopens takes less, unless writes are very slow. On verbs the drain can take longer.
uint8_t MostRoundsBarred(const fabric::Profile& profile) {
  return profile.confirms_delivery ? 5 : 8;
}

Duration TickFor(Duration timeout) {
  return timeout == Duration::zero() ? kLongestTick : std::min(kLongestTick, timeout / 20);
}

}  // namespace

Watch::Watch(Hub& hub, Pathfinder& pathfinder, Fence& fence)
    : hub_(hub), pathfinder_(pathfinder), fence_(fence), tick_(TickFor(hub.options.peer_timeout)) {}

void Watch::Add(Peer& peer) {
  peer.watched = true;
  // Wait two ticks for the first round, as the next tick may come at once.
  peer.vigil = {.place = static_cast<uint32_t>(watched_.size()), .ticks_to_round = kTicksPerRound};
  watched_.push_back(peer.shared_from_this());
}

void Watch::Remove(Peer& peer) {
  const uint32_t place = peer.vigil.place;
  if (place >= watched_.size() || watched_[place].get() != &peer) return;
  // A lost peer stays marked as monitored, so that it is never added again.
  peer.watched = peer.loss.has_value();
  peer.noted = false;
  peer.vigil.wait = {};
  if (peer.dossier != nullptr) peer.dossier->backlogs = {};
  watched_.back()->vigil.place = place;
  std::swap(watched_[place], watched_.back());
  watched_.pop_back();
}

bool Watch::Tick(Instant now) {
  if (now < next_tick_) return false;
  next_tick_ = now + tick_;
  // By index, since TickPeer may append to the list.
  for (size_t i = 0; i < watched_.size();) {
    if (Peer& peer = *watched_[i]; Visit(peer, now)) {
      ++i;
    } else {
      Remove(peer);
    }
  }
  return true;
}

bool Watch::HasRequests(Instant now) {
  // By index, since CollectPending may append to the list.
  for (size_t i = 0; i < watched_.size(); ++i) {  // NOLINT(modernize-loop-convert)
    const Wait wait = watched_[i]->Survey(now);
    if (wait.sends != 0 || wait.receives != 0) return true;
  }
  return false;
}

bool Watch::Visit(Peer& peer, Instant now) {
  if (peer.loss) return false;
  peer.channel.AcknowledgeNow();
  if (peer.channel.packet_due()) hub_.link.ScheduleFlush(peer);
  if (--peer.vigil.ticks_to_round != 0) return true;
  peer.vigil.ticks_to_round = kTicksPerRound;
  return Round(peer, now);
}

bool Watch::Round(Peer& peer, Instant now) {
  Vigil& vigil = peer.vigil;
  // Cap the step, so that time in which this process was stopped does not count against the peer.
  const Duration usual = kTicksPerRound * tick_;
  const Duration step = vigil.last_round == Instant()
                            ? usual
                            : std::min<Duration>(now - vigil.last_round, usual + 2 * kLongestTick);
  vigil.last_round = now;
  const Wait wait = peer.Survey(now);
  const bool heard = std::exchange(peer.heard, false) || wait.arrived != vigil.wait.arrived;
  KeepTime(peer, wait, heard, step);

  bool doubt = RecordsAreStuck(peer) || (wait.any() && vigil.silence >= kTicksBeforeCall * tick_);
  for (const auto& path : peer.paths) doubt |= WritesAreStuck(peer, *path, heard, step);
  doubt |= WritesAreBarred(peer, heard, step);
  const bool answered = peer.control != nullptr && peer.control->health.answered;
  const bool unsettled = pathfinder_.Round(peer, doubt, now);
  bool writing = false;
  for (const auto& path : peer.paths) {
    path->flow.delivered = false;
    writing |= path->flow.pieces != 0;
  }
  hub_.link.AbandonHopelessWrites(peer);
  SendAgain(peer, answered, step);
  NoteRefusals(peer, step);
  if (const std::optional<std::string> verdict = Verdict(peer)) {
    hub_.link.Lose(peer, absl::UnavailableError(*verdict), now - vigil.silence);
    return false;
  }
  ReportStall(peer, now);
  // Request delivery acks as we go, so that a close need not wait for a peer that received the
  // sends and died later.
  if (const Confirmation& own = peer.confirmation; own.asked != own.sends && own.unanswered == 0) {
    hub_.link.SeekConfirmation(peer, now);
  }
  if (wait.any() || wait.unsettled || writing) return true;
  return (heard || unsettled || !peer.channel.delivered()) &&
         vigil.silence < std::max(kLongestCourtesy, hub_.options.peer_timeout);
}

void Watch::KeepTime(Peer& peer, const Wait& wait, bool heard, Duration step) {
  Vigil& vigil = peer.vigil;
  vigil.wait = wait;
  vigil.silence = heard ? Duration() : vigil.silence + step;
  // A packet may have arrived at the very start of the round, so count the whole round. The timeout
  // then never fires late.
  vigil.waited = wait.any() ? (heard ? Duration() : vigil.waited) + step : Duration();
  const uint32_t progress = peer.channel.sent() + peer.channel.consumed() + wait.posted;
  if (std::exchange(vigil.progress, progress) == progress && wait.for_progress()) {
    vigil.stalled += step;
  } else {
    vigil.stalled = {};
    vigil.stall_logged = false;
  }
  if (heard && peer.channel.delivered() && wait.sends == 0) peer.last_error = {};
}

bool Watch::RecordsAreStuck(Peer& peer) {
  Vigil& vigil = peer.vigil;
  const Channel& channel = peer.channel;
  const bool stuck = vigil.had_undelivered && channel.acknowledged() == vigil.acknowledged;
  vigil.had_undelivered = !channel.delivered();
  vigil.acknowledged = channel.acknowledged();
  vigil.stuck_rounds = stuck ? vigil.stuck_rounds + 1 : 0;
  vigil.prompt_resends = 0;
  return stuck;
}

bool Watch::WritesAreStuck(Peer& peer, Path& path, bool heard, Duration step) {
  Flow& flow = path.flow;
  const bool stuck = flow.had_pieces && flow.pieces != 0 && !flow.delivered;
  flow.had_pieces = flow.pieces != 0;
  if (flow.delivered) flow.stalls = 0;
  if (!stuck) {
    flow.stalled_for = {};
    flow.shaken &= !flow.delivered;
    return false;
  }
  // Only time in which the path answers probes counts. A silent path is left to the path selector.
  if (!heard || !path.health.answered) return true;
  flow.stalled_for += step;
  const Duration patience = flow.shaken
                                ? kPatienceWhenShaken
                                : kPatienceWithWrites + flow.largest_posted * kPatiencePerByte;
  if (flow.stalled_for < patience) return true;
  flow.stalled_for = {};
  // The short timeout of a suspect path replaces its connection, but does not count against it.
  if (!std::exchange(flow.shaken, false)) {
    flow.stalls = std::min<uint8_t>(flow.stalls + 1, kMostStalls);
    flow.MarkFailing();
  }
  fence_.Abandon(peer, path);
  return true;
}

bool Watch::WritesAreBarred(Peer& peer, bool heard, Duration step) {
  size_t barred = 0;
  for (Path* path : peer.paired) {
    uint8_t& rounds = path->flow.rounds_barred;
    if (peer.vigil.wait.sends == 0 || fence_.Allows(peer, *path)) {
      rounds = 0;
    } else if (rounds == MostRoundsBarred(hub_.rails.front()->nic().profile)) {
      path->flow.MarkFailing();
      ++barred;
    } else if (heard) {
      ++rounds;
    }
  }
  const auto open = [](const Path* path) { return path->flow.rounds_barred == 0; };
  Duration& time = peer.vigil.barred;
  time = std::ranges::any_of(peer.paired, open) ? Duration()
                                                : time + (barred != 0 && heard ? step : Duration());
  return std::ranges::any_of(peer.paired, std::not_fn(open)) && (barred != 0 || !heard);
}

void Watch::SendAgain(Peer& peer, bool answered, Duration step) {
  Vigil& vigil = peer.vigil;
  if (vigil.stuck_rounds == 0) {
    vigil.undelivered = {};
    return;
  }
  if (answered) vigil.undelivered += step;
  if (vigil.undelivered >= kPatienceWithRecords && hub_.rails.size() > 1) {
    peer.control->flow.MarkFailing();
  }
  // Retransmit only over a path that answers, and with backoff, as the packets may just be slow: in
  // rounds 1, 2 and 4, and then in every fourth.
  if (answered && (std::has_single_bit(vigil.stuck_rounds) || vigil.stuck_rounds % 4 == 0)) {
    peer.channel.MarkAllLost();
    hub_.link.ScheduleFlush(peer);
  }
}

void Watch::NoteRefusals(Peer& peer, Duration step) {
  if (!hub_.over_ip()) return;
  const bool suspect = peer.vigil.wait.any() && peer.search.silent_rounds != 0 &&
                       peer.vigil.silence != Duration::zero();
  bool refused = suspect;
  for (const auto& path : peer.paths) {
    if (!peer.paired.empty() && !peer.Uses(*path)) continue;
    refused &= path->knock != nullptr && path->knock->Refused();
    path->knock.reset();
    if (suspect && path->pacer.refused()) {
      path->knock = std::make_unique<fabric::Knock>(peer.remote[path->rails.remote].control);
    }
  }
  // A connect's result may take more than a round, so only a sign of life resets the timer.
  peer.vigil.refused = suspect ? peer.vigil.refused + (refused ? step : Duration()) : Duration();
}

std::optional<std::string> Watch::Verdict(const Peer& peer) const {
  const Vigil& vigil = peer.vigil;
  const Duration timeout = hub_.options.peer_timeout;
  if (timeout == Duration::zero()) return std::nullopt;
  std::string text;
  if (vigil.refused >= kRefusalsOfTheDead) {
    text = "its host refuses connections to it, so its process has ended";
  } else if (vigil.silence != Duration::zero() &&
             vigil.waited + (kTicksPerRound + 1) * tick_ >= timeout) {
    text = absl::StrCat("it did not answer within ", FormatDuration(timeout),
                        " (WEFT_PEER_TIMEOUT); it has died or is stopped, or cannot be reached");
  } else if (std::ranges::any_of(peer.paired,
                                 [](auto* path) { return path->flow.stalls == kMostStalls; })) {
    text = "it answers, but writes to it never end";
  } else if (vigil.undelivered >= std::max(timeout, kPatienceWithWrites)) {
    text = "it answers, but larger packets never reach it; is the MTU set too high for the path?";
  } else if (vigil.barred >= std::max(timeout, kPatienceWithWrites)) {
    text = "it answers, but an endpoint for writes has not reopened, here or there";
  } else {
    return std::nullopt;
  }
  absl::StrAppend(&text, "; we awaited ", vigil.wait.Describe());
  if (!peer.last_error.ok()) absl::StrAppend(&text, "; last error: ", peer.last_error.message());
  return text;
}

void Watch::ReportStall(Peer& peer, Instant now) {
  Vigil& vigil = peer.vigil;
  const Duration limit = hub_.options.stall_warning;
  if (limit == Duration::zero() || vigil.stalled < limit || vigil.stall_logged) return;
  const bool alive = peer.introduced() && vigil.silence < std::min<Duration>(limit, seconds(5));
  // A silent peer is left to the peer timeout, whose message says more.
  if (!alive && hub_.options.peer_timeout != Duration::zero()) return;
  vigil.stall_logged = true;
  const Wait theirs{.sends = peer.its_sends, .receives = peer.its_receives};
  const std::string text = absl::StrCat(
      "for ", FormatDuration(limit), " (WEFT_STALL_WARNING) we have awaited ",
      vigil.wait.Describe(), " with ", peer.name, " over ", hub_.options.device_name, "; ",
      !alive ? "it does not answer"
      : theirs.any()
          ? absl::StrCat("it is alive, and awaits ", theirs.Describe(), " with us")
          : "it is alive, and has posted nothing for us: it is late, or waits for others");
  hub_.meter.OnStall(&peer, text);
  // One late rank stalls many peers, so only one stall per warning period goes to stderr.
  if (now < next_stall_alert_) return hub_.log.Warn(text);
  next_stall_alert_ = now + limit;
  hub_.log.Alert(text);
}

}  // namespace weft::link

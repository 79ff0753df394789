#include "protocols/link/meter.h"

#include <exception>
#include <tuple>

#include "protocols/telemetry/reporter.h"

namespace weft::link {
namespace {

using telemetry::Cause;

std::string_view NameOfProtocol(ProtocolId protocol) {
  if (protocol == ProtocolId::kSendrecv) return "sendrecv";
  return protocol == ProtocolId::kRdma ? "rdma" : "onesided";
}

telemetry::PeerName PartsOfName(const Peer& peer) {
  return {peer.name.substr(0, peer.process != 0 ? peer.name.rfind(" (") : std::string::npos),
          peer.process};
}

}  // namespace

Peer::~Peer() {
  if (dossier != nullptr) dossier->meter.Discharge(*this);
}

Meter::Meter(const Subject& subject, const Settings& settings, telemetry::Reporter* reporter)
    : reporter_(reporter),
      recorder_(reporter != nullptr ? &reporter->RecorderOf(Printable(subject.device)) : nullptr),
      times_all_(reporter != nullptr && settings.trace_messages),
      aborts_(settings.abort_on_error),
      bypasses_link_(subject.protocol == ProtocolId::kSendrecv),
      sample_due_(reporter != nullptr ? Instant() : Instant::max()),
      reading_{.device = Printable(subject.device), .protocol = NameOfProtocol(subject.protocol)} {
  for (const std::string& name : subject.rails) reading_.rails.push_back({Printable(name)});
  reading_.rails.back().standby = subject.has_standby;
}

Meter::~Meter() {
  try {
    if (reporter_ != nullptr) reporter_->Enter(reading_);
  } catch (const std::exception& error) {
    std::ignore = Survive(error);
  }
}

void Meter::OnOpened(EndpointId endpoint) {
  reading_.endpoint = telemetry::AliasOf(static_cast<uint64_t>(endpoint));
  Note("endpoint opened", nullptr, telemetry::Format(reading_.endpoint));
}

void Meter::Enlist(Peer& peer) {
  if (reporter_ == nullptr) return;
  auto dossier = std::make_unique<Dossier>(Dossier{*this, peers_.size()});
  peers_.push_back(&peer);
  peer.dossier = std::move(dossier);
}

void Meter::Discharge(Peer& peer) try {
  peers_.back()->dossier->place = peer.dossier->place;
  peers_[peer.dossier->place] = peers_.back();
  peers_.pop_back();
  telemetry::PeerReading last = ReadPeer(peer);
  last.name = PartsOfName(peer);
  last.last = true;
  reporter_->Enter(reading_.device, last);
} catch (const std::exception& error) {
  std::ignore = Survive(error);
}

void Meter::OnTimed(Peer& peer, Kind kind, Instant start, size_t size) {
  const Instant now = Clock::now();
  reading_.latency.Add(now - start);
  ++CountsOf(&peer).timed;
  CountsOf(&peer).time += now - start;
  recorder_->Note(kind, start, now, size, peer.name);
}

void Meter::Note(std::string_view what, const Peer* peer, std::string_view detail) {
  if (recorder_ == nullptr) return;
  recorder_->Note({Clock::now(), what, peer != nullptr ? peer->name : "", std::string(detail)});
}

void Meter::OnRetry(Peer& peer, const Path& path, size_t size) {
  ++CountsOf(&peer).retries;
  ++rail(path.rails.local).counts.retries;
  if (recorder_ == nullptr) return;
  const Instant now = Clock::now();
  recorder_->Note(Kind::kRetry, now, now, size, peer.name);
}

void Meter::OnProviderError(const Peer& peer, size_t index, const absl::Status& error) {
  // A rail that is down may report thousands of errors a second.
  constexpr uint64_t kMostNotedInAReading = 8;
  if (++rail(index).counts.errors > kMostNotedInAReading) return;
  Note("provider error", &peer, absl::StrCat(rail(index).name, ": ", error.message()));
}

void Meter::OnRailOut(Peer& peer, const Path& path, std::string_view text) {
  ++CountsOf(&peer).failovers;
  ++rail(path.rails.local).counts.failovers;
  Note("rail out", &peer, text);
  AskForTrace(Cause::kFailover);
}

void Meter::OnStall(const Peer* peer, std::string_view text) {
  Note("stall", peer, text);
  AskForTrace(Cause::kStall);
}

void Meter::OnError(std::string_view what, Peer* peer, const absl::Status& error) {
  ++CountsOf(peer).errors;
  Note(what, peer, error.message());
  AskForTrace(Cause::kError);
}

telemetry::Counts& Meter::CountsOf(const Peer* peer) {
  return peer != nullptr && peer->dossier != nullptr ? peer->dossier->counts : reading_.counts;
}

void Meter::AskForTrace(Cause cause) {
  if (reporter_ != nullptr) reporter_->AskForTrace(cause, *recorder_);
}

void Meter::BeforeReturningError() {
  if (reporter_ != nullptr && aborts_) reporter_->Flush();
}

telemetry::Reading Meter::Read() {
  const Instant now = Clock::now();
  std::vector<telemetry::PeerReading> peers;
  std::array<telemetry::Backlog, kMostRails> backlogs;
  std::array<uint64_t, kMostRails> peers_out{};
  for (Peer* peer : peers_) {
    telemetry::PeerReading own = ReadPeer(*peer);
    for (const auto& path : peer->paths) {
      const Flow& flow = path->flow;
      if (flow.pieces != 0) backlogs[path->rails.local] += {flow.pieces, now - flow.moved_at};
      if (path->out()) own.state.rails_out |= OnlyRail(path->rails.local);
    }
    for (size_t i = 0; i < kMostRails; ++i) peers_out[i] += own.state.rails_out >> i & 1;
    if (bypasses_link_) backlogs.front() += own.state.backlogs[telemetry::Awaits::kDelivery];
    if (!own.first && !own.lost && !peer->watched && own.state.rails_out == 0 &&
        own.counts == telemetry::Counts()) {
      continue;
    }
    own.name = PartsOfName(*peer);
    peers.push_back(std::move(own));
  }
  telemetry::Reading reading = reading_;
  reading.peers = std::move(peers);
  reading_.counts = {};
  reading_.latency = {};
  for (size_t i = 0; i < reading.rails.size(); ++i) {
    reading.rails[i].backlog = backlogs[i];
    reading.rails[i].peers_out = peers_out[i];
    rail(i).counts = {};
    rail(i).latency = {};
  }
  reporter_->Enter(reading);
  return reading;
}

telemetry::PeerReading Meter::ReadPeer(Peer& peer) {
  Dossier& dossier = *peer.dossier;
  for (Waiter* waiter : peer.waiters) waiter->HandIn(dossier.counts);
  if (bypasses_link_) rail(0).counts.sent += dossier.counts.sent;
  telemetry::PeerReading reading{.alias = telemetry::AliasOf(static_cast<uint64_t>(peer.id)),
                                 .counts = std::exchange(dossier.counts, {}),
                                 .lost = peer.loss && !peer.said_goodbye,
                                 .first = !std::exchange(dossier.has_been_read, true)};
  if (peer.watched && !peer.loss && !shut_) reading.state = {dossier.backlogs, peer.vigil.silence};
  return reading;
}

}  // namespace weft::link

#include "protocols/link/link.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "core/random.h"

namespace weft::link {

absl::StatusOr<std::unique_ptr<Link>> Link::Create(const fabric::Rails& rails, Port::Limits limits,
                                                   Log& log) {
  for (const auto& rail : rails) {
    limits.packet_size = std::min(limits.packet_size, rail->control().LargestSend());
  }
  limits.packet_size = std::clamp(limits.packet_size, kSmallestPacket, kLargestPacket);
  auto link = absl::WrapUnique(new Link(rails, limits.packet_size, log));
  for (const auto& rail : rails) {
    const auto index = static_cast<uint8_t>(link->ports_.size());
    WEFT_ASSIGN_OR_RETURN(auto port, Port::Create(rail->control(), index, limits, *link, log));
    link->ports_.push_back(std::move(port));
  }
  return link;
}

Link::Link(const fabric::Rails& rails, size_t packet_size, Log& log)
    : rails_(rails),
      log_(log),
      id_(EndpointId{RandomWord()}),
      greeter_({rails, ports_, id_, packet_size, log}) {}

std::vector<std::string> Link::ControlAddresses() const {
  std::vector<std::string> addresses;
  addresses.reserve(rails_.size());
  for (const auto& rail : rails_) addresses.push_back(rail->control().addresses().own().bytes);
  return addresses;
}

std::shared_ptr<Peer> Link::Dial(const Handle& handle) {
  auto peer = Meet(handle.endpoint, std::min(handle.versions.newest, kWireVersions.newest));
  if (peer->name.empty()) {
    peer->name = rails_.front()->control().addresses().Describe({handle.addresses.front()});
  }
  greeter_.Dial(*peer, handle.addresses);
  has_chores_ |= greeter_.busy();
  return peer;
}

void Link::Hurry(Peer& peer) {
  if (!FlushTo(peer)) {
    ScheduleFlush(peer);
  } else if (!unflushed_.empty() && unflushed_.back() == &peer) {
    peer.awaits_flush = false;
    unflushed_.pop_back();
  }
}

void Link::Flush() {
  if (has_chores_) DoChores();
  // By index, since losing a peer may add to the list.
  for (size_t i = 0; i < unflushed_.size();) {
    if (!FlushTo(*unflushed_[i])) {
      ++i;
      continue;
    }
    unflushed_[i]->awaits_flush = false;
    unflushed_[i] = unflushed_.back();
    unflushed_.pop_back();
  }
}

void Link::ListUnconfirmed(Peer& peer) {
  unconfirmed_.push_back(peer.id);
  peer.confirmation.sent_since_last_round = true;
}

void Link::SeekConfirmations(Instant now) {
  for (const EndpointId id : unconfirmed_) {
    const auto known = peers_.find(id);
    if (known == peers_.end()) continue;
    Peer& peer = *known->second;
    Confirmation& confirmation = peer.confirmation;
    confirmation.sent_since_last_round = false;
    if (!AwaitingConfirmationSince(peer)) confirmation.awaited_since = now;
    Send(peer, {.type = RecordType::kConfirm, .value = ++confirmation.rounds_started});
  }
  unconfirmed_.clear();
}

std::optional<Instant> Link::AwaitingConfirmationSince(const Peer& peer) {
  const Confirmation& confirmation = peer.confirmation;
  if (peer.loss || confirmation.rounds_echoed == confirmation.rounds_started) return std::nullopt;
  return confirmation.awaited_since;
}

std::optional<Instant> Link::LatestAwaitedConfirmation() const {
  std::optional<Instant> latest;
  for (const auto& [id, peer] : peers_) latest = std::max(latest, AwaitingConfirmationSince(*peer));
  return latest;
}

void Link::SayGoodbye(bool writes_ended) {
  for (const auto& [id, peer] : peers_) {
    // One that has greeted us and said no more would still wait for an answer to its connect.
    if (peer->control == nullptr) peer->control = peer->GreetedPath();
    if (id == id_ || peer->control == nullptr) continue;
    Send(*peer, {.type = RecordType::kGoodbye, .value = writes_ended});
  }
  said_goodbye_ = true;
}

bool Link::drained() const {
  const auto backlogged = [](const auto& entry) {
    const Peer& peer = *entry.second;
    return !peer.loss && peer.control != nullptr && peer.channel.backlogged();
  };
  return std::ranges::none_of(peers_, backlogged) &&
         std::ranges::none_of(ports_, &Port::sending_records);
}

[[gnu::always_inline]] inline bool Link::OnRecords(Peer& peer, RailPair rails,
                                                   const Channel::Packet& packet) {
  if (peer.loss) return true;
  if (peer.control == nullptr) [[unlikely]] {
    Path* path = peer.PathOver(rails);
    if (path == nullptr) return false;
    // Otherwise this is a goodbye that has overtaken its Welcome.
    if (path->data) {
      peer.control = path;
      peer.paired = {path};
    }
  }
  const bool sound = peer.channel.Receive(packet, [this, &peer](const Record& record) {
    if (peer.loss) return;
    record.type < RecordType::kConnect ? OnOwnRecord(peer, record)
                                       : client_->OnRecord(peer, record);
  });
  if (peer.channel.packet_due()) ScheduleFlush(peer);
  return sound;
}

bool Link::OnPacket(const Port& port, std::span<const std::byte> bytes) {
  const auto header = Consume<PacketHeader>(bytes);
  if (!header || header->magic != kMagic || header->version < kWireVersions.oldest ||
      header->version > kWireVersions.newest) {
    return false;
  }
  // For an earlier endpoint at this address.
  if (header->to != id_) return true;
  const RailPair rails{port.rail(), header->from_rail};
  if (header->kind != PacketKind::kRecords) [[unlikely]] {
    return OnGreeting(rails, *header, bytes);
  }
  if (latest_sender_ == nullptr || latest_sender_->id != header->from) {
    const auto known = peers_.find(header->from);
    // An acknowledgement may be the last word of a peer that has left.
    if (known == peers_.end()) return bytes.empty();
    latest_sender_ = known->second.get();
  }
  Peer& peer = *latest_sender_;
  const bool sound = OnRecords(peer, rails, {header->sequence, header->acknowledged, bytes});
  if (peer.said_goodbye) {
    latest_sender_ = nullptr;
    std::erase(unflushed_, &peer);
    peers_.erase(header->from);
  }
  return sound;
}

void Link::OnUndelivered(Peer& peer, Path& path, PacketKind kind, const absl::Status& cause) {
  if (kind == PacketKind::kRecords) Lose(peer, cause);
  if (kind == PacketKind::kHello) greeter_.OnHelloFailed(peer, path.rails, cause);
}

std::shared_ptr<Peer> Link::Meet(EndpointId id, uint16_t version) {
  if (const auto known = peers_.find(id); known != peers_.end()) return known->second;
  return peers_.emplace(id, std::make_shared<Peer>(id, version, stock_)).first->second;
}

[[gnu::noinline]] bool Link::OnGreeting(RailPair rails, const PacketHeader& header,
                                        std::span<const std::byte> body) {
  const bool hello = header.kind == PacketKind::kHello;
  const std::optional<Greeting> greeting = Greeting::Parse(header, body);
  if (!greeting || (!hello && header.kind != PacketKind::kWelcome)) return false;
  const bool known = peers_.contains(header.from);
  if (said_goodbye_ || (!hello && !known)) return true;
  const std::shared_ptr<Peer> peer = Meet(header.from, header.version);
  if (peer->loss) return true;
  if (const auto status = greeter_.OnGreeting(*peer, rails, header.kind, *greeting); !status.ok()) {
    log_.Alert(absl::StrCat("cannot answer ", peer->name, ": ", status.message()));
    if (!known) peers_.erase(header.from);
  }
  has_chores_ = true;
  if (peer->control != nullptr && peer->channel.packet_due()) ScheduleFlush(*peer);
  return true;
}

[[gnu::noinline]] void Link::OnOwnRecord(Peer& peer, const Record& record) {
  switch (record.type) {
    case RecordType::kConfirm:
      Send(peer, {.type = RecordType::kConfirmed, .value = record.value});
      break;
    case RecordType::kConfirmed:
      peer.confirmation.rounds_echoed = record.value;
      peer.confirmation.awaited_since = Clock::now();
      break;
    case RecordType::kGoodbye:
      peer.said_goodbye = true;
      peer.writes_ended = record.value != 0;
      MarkLost(peer, absl::UnavailableError("the peer has closed its endpoint"));
      break;
    default:
      break;
  }
}

void Link::ListForFlush(Peer& peer) {
  if (peer.loss) return;
  unflushed_.push_back(&peer);
  peer.awaits_flush = true;
}

void Link::DoChores() {
  for (const auto& port : ports_) port->PostReceives();
  greeter_.Service([this](Peer& peer, const absl::Status& cause) { MarkLost(peer, cause); });
  has_chores_ = greeter_.busy() || std::ranges::any_of(ports_, &Port::has_unposted);
}

bool Link::FlushTo(Peer& peer) {
  // Finding a path schedules it again.
  if (peer.control == nullptr) return true;
  if (std::exchange(peer.has_riders, false)) client_->OnDeparture(peer);
  Path& path = *peer.control;
  while (!peer.loss && peer.channel.packet_due()) {
    const Channel::Packet content = peer.channel.NextPacket();
    const Port::Outcome outcome =
        ports_[path.rails.local]->Send(peer, path, HeaderFor(peer, path, content), content.records);
    if (outcome == Port::Outcome::kTryLater) return false;
    if (outcome == Port::Outcome::kSent) peer.channel.MarkSent(content);
  }
  return true;
}

const Loss& Link::MarkLost(Peer& peer, absl::Status status) {
  if (peer.loss) return *peer.loss;
  const Loss& loss = peer.loss.emplace(Loss{std::move(status), Clock::now()});
  greeter_.OnPeerLost(peer);
  client_->OnPeerLost(peer);
  return loss;
}

}  // namespace weft::link

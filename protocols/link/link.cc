#include "protocols/link/link.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/memory/memory.h"
#include "core/random.h"

namespace weft::link {
namespace {

// Each is posted again as soon as it is read, so a few peers' windows are enough. A packet that
// finds none waits in the provider only until the next poll.
constexpr size_t kPostedReceives = size_t{4} * Channel::kWindow;

static_assert(sizeof(WireAddress::bytes) == fabric::Address::kLongest);

Introduction IntroductionOf(fabric::Endpoint& endpoint) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return {WireAddress::From(endpoint.addresses().own().bytes),
          decltype(Introduction::host)::From(host.data()), static_cast<uint32_t>(getpid())};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> Link::Create(fabric::Endpoint& endpoint, Log& log) {
  WEFT_ASSIGN_OR_RETURN(auto pool,
                        PacketPool::Create(fabric::MessagePoolOptions(
                            endpoint.registrar(), {.initial = 2 * kPostedReceives, .step = 64})));
  return absl::WrapUnique(new Link(endpoint, log, std::move(pool)));
}

Link::Link(fabric::Endpoint& endpoint, Log& log, PacketPool pool)
    : endpoint_(endpoint),
      log_(log),
      id_(EndpointId{RandomWord()}),
      introduction_(IntroductionOf(endpoint)),
      pool_(std::move(pool)) {
  sends_.reserve(kPostedReceives);
}

Link::~Link() = default;

void Link::Start(Client& client) {
  client_ = &client;
  while (receives_.size() < kPostedReceives) {
    receives_.push_back(pool_.Allocate(&OnReceived, *this));
    unposted_.push_back(receives_.back().get());
  }
}

absl::StatusOr<std::shared_ptr<Peer>> Link::Meet(EndpointId id, const fabric::Address& address) {
  if (const auto known = peers_.find(id); known != peers_.end()) return known->second;
  WEFT_ASSIGN_OR_RETURN(auto route, endpoint_.addresses().Resolve(address));
  auto peer = std::make_shared<Peer>(id, std::move(route), endpoint_.addresses().Describe(address));
  peers_.emplace(id, peer);
  return peer;
}

void Link::Send(Peer& peer, const Record& record) {
  if (peer.loss || said_goodbye_) return;
  peer.channel.Queue(record);
  ScheduleFlush(peer);
}

const Loss& Link::Lose(Peer& peer, const absl::Status& cause) {
  const std::string text = absl::StrCat("the peer is lost: ", cause.message());
  return MarkLost(peer, MarkAlarming(absl::UnavailableError(text)));
}

void Link::Flush(Instant now) {
  for (Packet* packet : std::exchange(unposted_, {})) PostReceive(*packet);
  // By index, since losing a peer may add to the list.
  for (size_t i = 0; i < unflushed_.size();) {
    if (!FlushTo(*unflushed_[i], now)) {
      ++i;
      continue;
    }
    unflushed_[i]->awaits_flush = false;
    std::swap(unflushed_[i], unflushed_.back());
    unflushed_.pop_back();
  }
}

void Link::SeekConfirmations(Instant now) {
  for (const auto& [id, peer] : peers_) {
    Confirmation& confirmation = peer->confirmation;
    if (!std::exchange(confirmation.sent_since_last_round, false)) continue;
    if (!AwaitingConfirmationSince(*peer)) confirmation.awaited_since = now;
    Send(*peer, {.type = RecordType::kConfirm, .value = ++confirmation.rounds_started});
  }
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

void Link::SayGoodbye() {
  for (const auto& [id, peer] : peers_) {
    if (id != id_) Send(*peer, {.type = RecordType::kGoodbye});
  }
  said_goodbye_ = true;
}

bool Link::drained() const {
  const auto backlogged = [](const auto& entry) {
    return !entry.second->loss && entry.second->channel.backlogged();
  };
  const auto awaited = [](const auto& packet) { return !packet->addressee->loss; };
  return std::ranges::none_of(peers_, backlogged) && std::ranges::none_of(sends_, awaited);
}

void Link::OnSent(fabric::Operation& operation, size_t, const fabric::OperationError* error) {
  auto& packet = static_cast<Packet&>(operation);
  Link& link = packet.link;
  if (error != nullptr) link.Lose(*packet.addressee, error->status);
  link.sends_.erase(std::ranges::find(link.sends_, &packet, &PacketPool::Handle::get));
}

void Link::OnReceived(fabric::Operation& operation, size_t length,
                      const fabric::OperationError* error) {
  auto& packet = static_cast<Packet&>(operation);
  Link& link = packet.link;
  if (error != nullptr || length > kPacketSize ||
      !link.Unpack(std::span(packet.bytes).first(length))) {
    link.log_.WarnOnce(absl::StrCat("dropped a stray or damaged control message on ",
                                    link.endpoint_.device().name));
  }
  link.PostReceive(packet);
}

void Link::PostReceive(Packet& packet) {
  // Every packet posted here comes from the pool's first block.
  const fabric::PostResult result =
      endpoint_.Receive({packet.bytes, fabric::DescriptorOf(receives_.front())}, packet);
  if (result.posted()) return;
  unposted_.push_back(&packet);
  if (!result.busy()) {
    log_.WarnOnce(absl::StrCat("cannot receive control messages on ", endpoint_.device().name, ": ",
                               endpoint_.Error("fi_recv", result).message()));
  }
}

bool Link::Unpack(std::span<const std::byte> bytes) {
  const auto header = Consume<PacketHeader>(bytes);
  if (!header || header->magic != kMagic || header->version != kWireVersion) return false;
  std::optional<Introduction> introduction;
  if (header->has_introduction != 0) {
    introduction = Consume<Introduction>(bytes);
    if (!introduction) return false;
  }
  // For an earlier endpoint at this address, or the last word of a peer that has left.
  if (header->to != id_ || (bytes.empty() && !peers_.contains(header->from))) return true;

  const std::shared_ptr<Peer> peer = SenderOf(*header, introduction ? &*introduction : nullptr);
  if (peer == nullptr) return false;
  if (peer->loss) return true;
  if (!peer->channel.Receive({header->sequence, header->acknowledged, bytes},
                             [&](const Record& record) { Dispatch(*peer, record); })) {
    return false;
  }
  if (peer->channel.NextPacket()) ScheduleFlush(*peer);
  return true;
}

std::shared_ptr<Peer> Link::SenderOf(const PacketHeader& header, const Introduction* introduction) {
  if (introduction == nullptr) {
    const auto known = peers_.find(header.from);
    return known == peers_.end() ? nullptr : known->second;
  }
  const std::string name =
      absl::StrCat(Printable(introduction->host.view()), " (process ", introduction->process, ")");
  auto peer = Meet(header.from, {std::string(introduction->address.view())});
  if (!peer.ok()) {
    log_.Alert(absl::StrCat("cannot answer ", name, ": ", peer.status().message()));
    return nullptr;
  }
  (*peer)->name = name;
  return *std::move(peer);
}

void Link::Dispatch(Peer& peer, const Record& record) {
  if (peer.loss) return;
  switch (record.type) {
    case RecordType::kConfirm:
      Send(peer, {.type = RecordType::kConfirmed, .value = record.value});
      break;
    case RecordType::kConfirmed:
      peer.confirmation.rounds_echoed = record.value;
      peer.confirmation.awaited_since = Clock::now();
      break;
    case RecordType::kGoodbye:
      MarkLost(peer, absl::UnavailableError("the peer has closed its endpoint"));
      peers_.erase(peer.id);
      break;
    default:
      client_->OnRecord(peer, record);
  }
}

void Link::ScheduleFlush(Peer& peer) {
  if (!std::exchange(peer.awaits_flush, true)) unflushed_.push_back(peer.shared_from_this());
}

bool Link::FlushTo(Peer& peer, Instant now) {
  while (!peer.loss) {
    const std::optional<Channel::Packet> content = peer.channel.NextPacket();
    if (!content) break;
    if (!peer.control_pacer.Allows(now)) return false;
    PacketPool::Handle packet = pool_.Allocate(&OnSent, *this);
    if (!packet) {
      log_.WarnOnce(
          absl::StrCat("control messages are delayed: ", pool_.growth_failure().message()));
      return false;
    }
    const fabric::PostResult result = endpoint_.Send(
        {Pack(peer, *content, *packet), fabric::DescriptorOf(packet)}, peer.route.index(), *packet);
    if (result.busy()) {
      peer.control_pacer.Refused(now);
      return false;
    }
    if (!result.posted()) {
      Lose(peer, endpoint_.Error("fi_send", result));
      break;
    }
    peer.control_pacer.Accepted();
    peer.channel.MarkSent(*content);
    packet->addressee = peer.shared_from_this();
    sends_.push_back(std::move(packet));
  }
  return true;
}

std::span<std::byte> Link::Pack(const Peer& peer, const Channel::Packet& content,
                                Packet& packet) const {
  // Any packet may arrive first, so each introduces us until one is known to have.
  const bool introduce = !peer.channel.ever_acknowledged();
  const PacketHeader header{kMagic,  kWireVersion,     introduce,           id_,
                            peer.id, content.sequence, content.acknowledged};
  auto end = std::ranges::copy(BytesOf(header), packet.bytes.begin()).out;
  if (introduce) end = std::ranges::copy(BytesOf(introduction_), end).out;
  end = std::ranges::copy(content.records, end).out;
  return {packet.bytes.begin(), end};
}

const Loss& Link::MarkLost(Peer& peer, absl::Status status) {
  if (peer.loss) return *peer.loss;
  const Loss& loss = peer.loss.emplace(Loss{std::move(status), Clock::now()});
  client_->OnPeerLost(peer);
  return loss;
}

}  // namespace weft::link

#include "protocols/control/prober.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <utility>

namespace weft::control {
namespace {

static_assert(sizeof(WireAddress::bytes) == fabric::Address::kMaxSize);
constexpr size_t kMaxHelloSize = sizeof(HelloBody) + kMaxRails * sizeof(RailAddresses);
static_assert(sizeof(PacketHeader) + kMaxHelloSize <= kMinPacketSize);

// A hello or reply that the provider refuses for this long is dropped. A side that still needs an
// answer probes again.
constexpr Duration kPendingHelloTimeout = std::chrono::seconds(1);

HelloBody MakeHelloBody(const Hub& hub) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return {.host = decltype(HelloBody::host)::From(host.data()),
          .process = static_cast<uint32_t>(getpid()),
          .packet_size = static_cast<uint32_t>(hub.options.limits.packet_size),
          .rails = static_cast<uint8_t>(hub.rails.size()),
          .has_standby = hub.options.has_standby};
}

fabric::Address AddressIn(const WireAddress& wire) { return {std::string(wire.view())}; }

}  // namespace

std::optional<HelloMessage> HelloMessage::Parse(const PacketHeader& header,
                                                std::span<const std::byte> body) {
  const auto hello_body = ReadPod<HelloBody>(body);
  if (!hello_body || hello_body->rails > kMaxRails || header.from_rail >= hello_body->rails ||
      hello_body->packet_size < kMinPacketSize ||
      hello_body->has_standby > (hello_body->rails > 1 ? 1 : 0)) {
    return std::nullopt;
  }
  HelloMessage message{*hello_body, {}};
  while (message.rails.size() < hello_body->rails) {
    const auto rail = ReadPod<RailAddresses>(body);
    if (!rail) return std::nullopt;
    message.rails.push_back(*rail);
  }
  return message;
}

Prober::Prober(Hub& hub) : hub_(hub), local_body_(MakeHelloBody(hub)) {}

absl::StatusOr<Path*> Prober::ProcessHello(Peer& peer, RailPair pair, const HelloMessage& message) {
  if (!peer.hello_received()) InitPeer(peer, message);
  if (peer.rails != message.rails.size())
    return absl::UnavailableError("its hello packets disagree on the number of rails");
  peer.remote_pending_sends = message.body.sends;
  peer.remote_pending_receives = message.body.receives;
  WEFT_ASSIGN_OR_RETURN(Path * path, GetOrCreatePath(peer, pair));
  if (!path->data) WEFT_RETURN_IF_ERROR(ResolveDataAddress(peer, *path));
  return path;
}

absl::StatusOr<Path*> Prober::GetOrCreatePath(Peer& peer, RailPair pair) {
  if (Path* known = peer.FindPath(pair)) return known;
  fabric::AddressVector& addresses = hub_.rails[pair.local]->control().av();
  WEFT_ASSIGN_OR_RETURN(auto av_entry, addresses.Resolve(peer.remote[pair.remote].control));
  return peer.paths.emplace_back(std::make_unique<Path>(pair, std::move(av_entry))).get();
}

absl::Status Prober::ResolveDataAddress(const Peer& peer, Path& path) {
  fabric::AddressVector& addresses = hub_.rails[path.rails.local]->data().av();
  WEFT_ASSIGN_OR_RETURN(auto av_entry, addresses.Resolve(peer.remote[path.rails.remote].data));
  path.data.emplace(std::move(av_entry));
  return absl::OkStatus();
}

void Prober::SendProbe(Peer& peer, Path& path) {
  if (std::exchange(path.hello_pending, true)) return;
  pending_.push_back({peer.shared_from_this(), &path, true, Clock::now()});
}

void Prober::SendReply(Peer& peer, Path& path) {
  if (std::exchange(path.reply_pending, true)) return;
  pending_.push_back({peer.shared_from_this(), &path, false, Clock::now()});
}

void Prober::Progress(Instant now) {
  std::erase_if(pending_, [&](const PendingHello& pending) {
    const bool obsolete = now - pending.queued_at > kPendingHelloTimeout ||
                          (pending.is_probe && pending.peer->failure);
    if (!obsolete && !TrySend(pending)) return false;
    if (!pending.is_probe) pending.path->reply_pending = false;
    if (pending.is_probe && obsolete) pending.path->hello_pending = false;
    return true;
  });
}

// Only a peer's first hello sets its addresses and epochs. Changes arrive as kEpochUpdate records,
// in order with the records that depend on them.
void Prober::InitPeer(Peer& peer, const HelloMessage& message) {
  const HelloBody& hello_body = message.body;
  peer.rails = hello_body.rails;
  peer.has_standby = hello_body.has_standby != 0;
  peer.name =
      absl::StrCat(Printable(hello_body.host.view()), " (process ", hello_body.process, ")");
  peer.process = hello_body.process;
  hub_.stats.RecordEvent("peer met", &peer);
  peer.remote.clear();
  peer.remote.reserve(peer.rails);
  for (const RailAddresses& rail : message.rails) {
    peer.remote.push_back({AddressIn(rail.control), AddressIn(rail.data), rail.epoch});
  }
  peer.channel.RaisePacketSize(std::min(hello_body.packet_size, local_body_.packet_size));
  ReportRailCount(peer);
}

void Prober::ReportRailCount(const Peer& peer) {
  const size_t rails = peer.rails - (peer.has_standby ? 1 : 0);
  const auto own = static_cast<size_t>(local_body_.rails - local_body_.has_standby);
  if (rails == own || !hub_.log.IsFirstOccurrence(absl::StrCat("rail counts ", rails, ", ", own)))
    return;
  hub_.log.WarnToStderr(absl::StrCat("rail counts differ: ", peer.name, " has ", rails,
                                     " and we have ", own, "; connections with such peers use ",
                                     std::min(rails, own)));
}

bool Prober::TrySend(const PendingHello& pending) {
  Peer& peer = *pending.peer;
  Path& path = *pending.path;
  if (!path.backoff.AllowsNow()) return false;
  HelloBody hello_body = local_body_;
  hello_body.reconnects = path.health.reconnects;
  if (peer.channel.consumed() == 0) hello_body.listener = peer.probe_state.listener;
  hello_body.sends = peer.liveness.pending.sends;
  hello_body.receives = peer.liveness.pending.receives;
  std::array<std::byte, kMaxHelloSize> body;
  std::byte* end = WriteBytes(BytesOf(hello_body), body.data());
  for (size_t i = 0; i < hub_.rails.size(); ++i) {
    fabric::Rail& rail = *hub_.rails[i];
    end =
        WriteBytes(BytesOf(RailAddresses{
                       WireAddress::From(rail.control().av().local_address().bytes),
                       WireAddress::From(rail.data().av().local_address().bytes), hub_.epochs[i]}),
                   end);
  }
  const PacketKind reply = peer.failure ? PacketKind::kReset : PacketKind::kHelloAck;
  const PacketHeader header{kMagic,
                            peer.version,
                            pending.is_probe ? PacketKind::kHello : reply,
                            path.rails.local,
                            hub_.id,
                            peer.id,
                            pending.is_probe ? peer.probe_state.round : path.round_to_echo,
                            peer.channel.consumed()};
  return hub_.endpoints[path.rails.local]->Send(peer, path, header, {body.data(), end});
}

}  // namespace weft::control

#include "protocols/link/greeter.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <utility>

namespace weft::link {
namespace {

static_assert(sizeof(WireAddress::bytes) == fabric::Address::kLongest);
constexpr size_t kLargestGreeting = sizeof(Introduction) + kMostRails * sizeof(RailIntroduction);
static_assert(sizeof(PacketHeader) + kLargestGreeting <= kSmallestPacket);

// A hello or reply that the provider refuses for this long is dropped. A side that still needs an
// answer probes again.
constexpr Duration kErrandLife = std::chrono::seconds(1);

Introduction IntroductionOf(const Hub& hub) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return {.host = decltype(Introduction::host)::From(host.data()),
          .process = static_cast<uint32_t>(getpid()),
          .packet_size = static_cast<uint32_t>(hub.options.limits.packet_size),
          .rails = static_cast<uint8_t>(hub.rails.size()),
          .has_standby = hub.options.has_standby};
}

fabric::Address AddressIn(const WireAddress& wire) { return {std::string(wire.view())}; }

}  // namespace

std::optional<Greeting> Greeting::Parse(const PacketHeader& header,
                                        std::span<const std::byte> body) {
  const auto introduction = Consume<Introduction>(body);
  if (!introduction || introduction->rails > kMostRails ||
      header.from_rail >= introduction->rails || introduction->packet_size < kSmallestPacket ||
      introduction->has_standby > (introduction->rails > 1 ? 1 : 0)) {
    return std::nullopt;
  }
  Greeting greeting{*introduction, {}};
  while (greeting.rails.size() < introduction->rails) {
    const auto rail = Consume<RailIntroduction>(body);
    if (!rail) return std::nullopt;
    greeting.rails.push_back(*rail);
  }
  return greeting;
}

Greeter::Greeter(Hub& hub) : hub_(hub), own_(IntroductionOf(hub)) {}

absl::StatusOr<Path*> Greeter::Read(Peer& peer, RailPair pair, const Greeting& greeting) {
  if (!peer.introduced()) Introduce(peer, greeting);
  if (peer.rails != greeting.rails.size()) return absl::UnavailableError("its greetings disagree");
  peer.its_sends = greeting.introduction.sends;
  peer.its_receives = greeting.introduction.receives;
  WEFT_ASSIGN_OR_RETURN(Path * path, PathTo(peer, pair));
  if (!path->data) WEFT_RETURN_IF_ERROR(RouteData(peer, *path));
  return path;
}

absl::StatusOr<Path*> Greeter::PathTo(Peer& peer, RailPair pair) {
  if (Path* known = peer.PathOver(pair)) return known;
  fabric::AddressBook& addresses = hub_.rails[pair.local]->control().addresses();
  WEFT_ASSIGN_OR_RETURN(auto route, addresses.Resolve(peer.remote[pair.remote].control));
  return peer.paths.emplace_back(std::make_unique<Path>(pair, std::move(route))).get();
}

absl::Status Greeter::RouteData(const Peer& peer, Path& path) {
  fabric::AddressBook& addresses = hub_.rails[path.rails.local]->data().addresses();
  WEFT_ASSIGN_OR_RETURN(auto route, addresses.Resolve(peer.remote[path.rails.remote].data));
  path.data.emplace(std::move(route));
  return absl::OkStatus();
}

void Greeter::Call(Peer& peer, Path& path) {
  if (std::exchange(path.hello_pending, true)) return;
  errands_.push_back({peer.shared_from_this(), &path, true, Clock::now()});
}

void Greeter::Reply(Peer& peer, Path& path) {
  if (std::exchange(path.reply_pending, true)) return;
  errands_.push_back({peer.shared_from_this(), &path, false, Clock::now()});
}

void Greeter::Service(Instant now) {
  std::erase_if(errands_, [&](const Errand& errand) {
    const bool moot = now - errand.since > kErrandLife || (errand.hello && errand.peer->loss);
    if (!moot && !Run(errand)) return false;
    if (!errand.hello) errand.path->reply_pending = false;
    if (errand.hello && moot) errand.path->hello_pending = false;
    return true;
  });
}

// Only a peer's first hello sets its addresses and epochs. Changes arrive as kEpochUpdate records,
// in order with the records that depend on them.
void Greeter::Introduce(Peer& peer, const Greeting& greeting) {
  const Introduction& introduction = greeting.introduction;
  peer.rails = introduction.rails;
  peer.has_standby = introduction.has_standby != 0;
  peer.name =
      absl::StrCat(Printable(introduction.host.view()), " (process ", introduction.process, ")");
  peer.process = introduction.process;
  hub_.meter.Note("peer met", &peer);
  peer.remote.clear();
  peer.remote.reserve(peer.rails);
  for (const RailIntroduction& rail : greeting.rails) {
    peer.remote.push_back({AddressIn(rail.control), AddressIn(rail.data), rail.epoch});
  }
  peer.channel.AllowPacketsOf(std::min(introduction.packet_size, own_.packet_size));
  ReportRailCount(peer);
}

void Greeter::ReportRailCount(const Peer& peer) {
  const size_t rails = peer.rails - (peer.has_standby ? 1 : 0);
  const auto own = static_cast<size_t>(own_.rails - own_.has_standby);
  if (rails == own || !hub_.log.IsFirst(absl::StrCat("rail counts ", rails, ", ", own))) return;
  hub_.log.Alert(absl::StrCat("rail counts differ: ", peer.name, " has ", rails, " and we have ",
                              own, "; connections with such peers use ", std::min(rails, own)));
}

bool Greeter::Run(const Errand& errand) {
  Peer& peer = *errand.peer;
  Path& path = *errand.path;
  if (!path.pacer.AllowsNow()) return false;
  Introduction introduction = own_;
  introduction.renewals = path.health.renewals;
  if (peer.channel.consumed() == 0) introduction.listener = peer.search.listener;
  introduction.sends = peer.vigil.wait.sends;
  introduction.receives = peer.vigil.wait.receives;
  std::array<std::byte, kLargestGreeting> body;
  std::byte* end = Emit(BytesOf(introduction), body.data());
  for (size_t i = 0; i < hub_.rails.size(); ++i) {
    fabric::Rail& rail = *hub_.rails[i];
    end = Emit(BytesOf(RailIntroduction{WireAddress::From(rail.control().addresses().own().bytes),
                                        WireAddress::From(rail.data().addresses().own().bytes),
                                        hub_.epochs[i]}),
               end);
  }
  const PacketKind reply = peer.loss ? PacketKind::kFarewell : PacketKind::kWelcome;
  const PacketHeader header{kMagic,
                            peer.version,
                            errand.hello ? PacketKind::kHello : reply,
                            path.rails.local,
                            hub_.id,
                            peer.id,
                            errand.hello ? peer.search.round : path.round_to_echo,
                            peer.channel.consumed()};
  return hub_.ports[path.rails.local]->Send(peer, path, header, {body.data(), end});
}

}  // namespace weft::link

#include "protocols/link/greeter.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/strings/str_join.h"

namespace weft::link {
namespace {

static_assert(sizeof(WireAddress::bytes) == fabric::Address::kLongest);
static_assert(sizeof(PacketHeader) + sizeof(Introduction) + kMostRails * sizeof(RailIntroduction) <=
              kSmallestPacket);

std::vector<std::byte> GreetingFrom(const fabric::Rails& rails, size_t packet_size) {
  std::vector<std::byte> greeting;
  const auto append = [&greeting](const auto& part) {
    std::ranges::copy(BytesOf(part), std::back_inserter(greeting));
  };
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  append(Introduction{decltype(Introduction::host)::From(host.data()),
                      static_cast<uint32_t>(getpid()), static_cast<uint32_t>(packet_size),
                      static_cast<uint32_t>(rails.size())});
  for (const auto& rail : rails) {
    append(RailIntroduction{WireAddress::From(rail->control().addresses().own().bytes),
                            WireAddress::From(rail->data().addresses().own().bytes)});
  }
  return greeting;
}

fabric::Address AddressIn(const WireAddress& wire) { return {std::string(wire.view())}; }

}  // namespace

std::optional<Greeting> Greeting::Parse(const PacketHeader& header,
                                        std::span<const std::byte> body) {
  const auto introduction = Consume<Introduction>(body);
  if (!introduction || introduction->rails > kMostRails ||
      header.from_rail >= introduction->rails || introduction->packet_size < kSmallestPacket) {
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

Greeter::Greeter(const Needs& needs)
    : needs_(needs), own_greeting_(GreetingFrom(needs.rails, needs.packet_size)) {}

void Greeter::Dial(Peer& peer, std::span<const std::string> addresses) {
  if (std::exchange(peer.dialed, true)) return;
  Dialing& dial = dials_[peer.id];
  dial.peer = peer.shared_from_this();
  for (const std::string& address : addresses) dial.addresses.push_back({address});
  Aim(dial);
}

absl::Status Greeter::OnGreeting(Peer& peer, RailPair pair, PacketKind kind,
                                 const Greeting& greeting) {
  const Introduction& introduction = greeting.introduction;
  if (peer.rails == 0) {
    peer.rails = introduction.rails;
    peer.name =
        absl::StrCat(Printable(introduction.host.view()), " (process ", introduction.process, ")");
    peer.channel.AllowPacketsOf(std::min<size_t>(introduction.packet_size, needs_.packet_size));
    ReportRailCount(peer);
  }
  if (peer.rails != introduction.rails) return absl::UnavailableError("its greetings disagree");
  const RailIntroduction& rail = greeting.rails[pair.remote];
  WEFT_ASSIGN_OR_RETURN(Path * path, PathTo(peer, pair, AddressIn(rail.control)));
  if (!path->data) {
    WEFT_ASSIGN_OR_RETURN(
        auto route, needs_.rails[pair.local]->data().addresses().Resolve(AddressIn(rail.data)));
    path->data.emplace(std::move(route));
  }

  if (kind == PacketKind::kHello) {
    errands_.push_back({peer.shared_from_this(), path, PacketKind::kWelcome});
  } else if (const auto dial = dials_.find(peer.id); dial != dials_.end()) {
    OnWelcome(dial->second, pair, greeting);
    if (peer.control == nullptr) peer.control = path;
  }
  return absl::OkStatus();
}

void Greeter::OnHelloFailed(Peer& peer, RailPair pair, const absl::Status& cause) {
  if (const auto dial = dials_.find(peer.id); dial != dials_.end()) {
    NoteFailure(dial->second, pair, AsLoss(cause));
  }
}

void Greeter::OnPeerLost(const Peer& peer) {
  if (dials_.contains(peer.id)) next_review_ = Instant();
}

void Greeter::Service(absl::FunctionRef<void(Peer&, const absl::Status&)> give_up) {
  if (const Instant now = Clock::now(); now >= next_review_) {
    next_review_ = Instant::max();
    for (auto entry = dials_.begin(); entry != dials_.end();) {
      Dialing& dial = entry->second;
      if (dial.peer->loss || (now >= dial.review_at && Review(dial, now))) {
        if (dial.peer->paired.empty()) give_up(*dial.peer, dial.first_failure);
        entry = dials_.erase(entry);
      } else {
        next_review_ = std::min(next_review_, dial.review_at);
        ++entry;
      }
    }
  }
  std::erase_if(errands_, [this](const Errand& errand) { return Run(errand); });
}

absl::StatusOr<Path*> Greeter::PathTo(Peer& peer, RailPair pair, const fabric::Address& control) {
  if (Path* known = peer.PathOver(pair)) return known;
  WEFT_ASSIGN_OR_RETURN(auto route,
                        needs_.rails[pair.local]->control().addresses().Resolve(control));
  return peer.paths.emplace_back(std::make_unique<Path>(pair, std::move(route))).get();
}

void Greeter::Aim(Dialing& dial) {
  const auto on_one_subnet = [&](RailPair pair) {
    const std::string& address = dial.addresses[pair.remote].bytes;
    return needs_.rails[pair.local]->nic().subnet.Holds(std::as_bytes(std::span(address)));
  };
  dial.search.Aim(RankPairs(needs_.rails.size(), dial.addresses.size(), on_one_subnet),
                  std::min(needs_.rails.size(), dial.addresses.size()), Clock::now());
  next_review_ = dial.review_at = Instant();
}

void Greeter::OnWelcome(Dialing& dial, RailPair pair, const Greeting& greeting) {
  if (!std::exchange(dial.introduced, true)) {
    dial.addresses.clear();
    for (const auto& rail : greeting.rails) dial.addresses.push_back(AddressIn(rail.control));
    Aim(dial);
  }
  dial.search.OnAnswer(pair);
  next_review_ = dial.review_at = Instant();
  Peer& peer = *dial.peer;
  peer.paired.clear();
  for (const RailPair found : dial.search.Found()) peer.paired.push_back(peer.PathOver(found));
}

void Greeter::NoteFailure(Dialing& dial, RailPair pair, const absl::Status& cause) {
  dial.search.OnFailure(pair);
  dial.first_failure.Update(cause);
  next_review_ = dial.review_at = Instant();
}

bool Greeter::Review(Dialing& dial, Instant now) {
  // A call that fails at once may make others due.
  for (auto calls = dial.search.TakeCalls(now); !calls.empty();
       calls = dial.search.TakeCalls(now)) {
    for (const RailPair pair : calls) {
      if (const auto path = PathTo(*dial.peer, pair, dial.addresses[pair.remote]); path.ok()) {
        errands_.push_back({dial.peer, *path, PacketKind::kHello});
      } else {
        NoteFailure(dial, pair, path.status());
      }
    }
  }
  dial.review_at = dial.search.NextDeadline();
  if (!dial.search.Over(now)) return false;
  ReportShortfall(dial);
  return true;
}

void Greeter::ReportShortfall(const Dialing& dial) {
  const std::vector<Path*>& paired = dial.peer->paired;
  if (paired.empty() || paired.size() == dial.search.pairs_wanted()) return;
  std::vector<std::string_view> silent;
  for (size_t rail = 0; rail < needs_.rails.size(); ++rail) {
    const auto starts_here = [rail](const Path* path) { return path->rails.local == rail; };
    if (std::ranges::none_of(paired, starts_here)) silent.push_back(needs_.rails[rail]->nic().name);
  }
  needs_.log.Alert(absl::StrCat("using only ", paired.size(), " of ", dial.search.pairs_wanted(),
                                " rails to ", dial.peer->name, ": it gave no answer over ",
                                absl::StrJoin(silent, ", ")));
}

void Greeter::ReportRailCount(const Peer& peer) {
  const size_t rails = peer.rails;
  const size_t own = needs_.rails.size();
  if (rails == own || !needs_.log.IsFirst(absl::StrCat("rail counts ", rails, ", ", own))) return;
  needs_.log.Alert(absl::StrCat("rail counts differ: ", peer.name, " has ", rails, " and we have ",
                                own, "; connections with such peers use ", std::min(rails, own)));
}

bool Greeter::Run(const Errand& errand) {
  Peer& peer = *errand.peer;
  if (peer.loss || (errand.kind == PacketKind::kHello && !dials_.contains(peer.id))) return true;
  const uint8_t rail = errand.path->rails.local;
  const PacketHeader header{kMagic, peer.version, errand.kind, rail, needs_.id, peer.id, 0, 0};
  return needs_.ports[rail]->Send(peer, *errand.path, header, own_greeting_) !=
         Port::Outcome::kTryLater;
}

}  // namespace weft::link

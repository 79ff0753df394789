#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/status.h"
#include "protocols/link/channel.h"
#include "protocols/link/path.h"
#include "protocols/link/waiter.h"

namespace weft::link {

class Meter;

// Why nothing more will be heard from a peer.
struct Loss {
  absl::Status status;
  // Since when nothing has been.
  Instant when;
};

inline absl::Status AsLoss(const absl::Status& cause) {
  return MarkAlarming(absl::UnavailableError(absl::StrCat("the peer is lost: ", cause.message())));
}

// Whether the sends to a peer have arrived, which their being done does not show. A question
// follows them in order, and its echo confirms them.
struct Confirmation {
  // Those that a question covers, and no echo yet.
  bool owes_delivery() const { return asked != confirmed; }

  // Counts of sends: all, and as of the latest question and the latest echo.
  uint32_t sends = 0;
  uint32_t asked = 0;
  uint32_t confirmed = 0;
  uint32_t unanswered = 0;
  // Since when an echo has been awaited without any coming.
  Instant awaited_since;
  // It is on the link's list of those that may need a question.
  bool listed = false;
  // It has been sent something other than data, for which leaving waits briefly.
  bool due_on_leaving = false;
  // A close waits for the echo, so a peer that stays silent is lost.
  bool awaited = false;
};

struct RemoteRail {
  fabric::Address control;
  fabric::Address data;
  Epoch epoch{};
  // We have asked it to close this epoch's endpoint.
  bool fence_requested = false;
  // Its NIC has said that there is no such control endpoint.
  bool gone = false;
};

// The pathfinder's notes on a peer.
struct Search {
  uint32_t round = 0;
  // In a row, in which calls were made and no path in use answered.
  uint32_t silent_rounds = 0;
  // Set once we have dialed it, which makes us want every rail.
  std::optional<Instant> dialed_at;
  bool shortfall_checked = false;
  Token listener{};
};

// The watch's notes on a peer, since it was last put under watch.
struct Vigil {
  Instant last_round;
  uint32_t place = 0;
  uint8_t ticks_to_round = 0;
  bool had_undelivered = false;
  bool stall_logged = false;
  uint32_t acknowledged = 0;
  uint32_t stuck_rounds = 0;
  uint32_t prompt_resends = 0;
  uint32_t progress = 0;
  Wait wait;
  // How long it has been silent; the part of that in which something waited; the part in which its
  // host refused connections; and how long something has waited with no message moving.
  Duration silence{};
  Duration waited{};
  Duration refused{};
  Duration stalled{};
  // How long it has answered calls while no record reached it, and while no path took writes.
  Duration undelivered{};
  Duration barred{};
};

// The meter's notes on a peer.
struct Dossier {
  Meter& meter;
  size_t place;
  // Since they were last read.
  telemetry::Counts counts;
  // As of the last survey.
  telemetry::Backlogs backlogs;
  bool has_been_read = false;
};

// A remote station. Shared, because its addresses must stay resolved until the last comm and the
// last packet for it are gone, in whatever order they go.
struct Peer : Pinned, std::enable_shared_from_this<Peer> {
  Peer(EndpointId peer_id, uint16_t wire_version, BufferStock& stock)
      : id(peer_id), version(wire_version), channel(stock) {}
  ~Peer();

  // Asks its waiters.
  Wait Survey(Instant now);

  // These give null if there is none.
  Path* PathOver(RailPair pair) const {
    return Find([pair](const auto& path) { return path->rails == pair; });
  }
  Path* GreetedPath() const {
    return Find([](const auto& path) { return path->data.has_value(); });
  }
  bool introduced() const { return rails != 0; }
  bool Uses(const Path& path) const { return std::ranges::count(paired, &path) != 0; }

  const EndpointId id;
  const uint16_t version;
  bool has_standby = false;
  uint32_t process = 0;
  // Its address at first; its host and process once it has introduced itself.
  std::string name;
  // How many it has, with any standby; 0 until it has introduced itself.
  size_t rails = 0;
  // Until then, only the control addresses from its handle.
  std::vector<RemoteRail> remote;
  // By our rail: the epoch that it is known to know.
  std::array<Epoch, kMostRails> epochs_seen{};
  std::optional<Loss> loss;
  Confirmation confirmation;
  Channel channel;

  // Every path that either side has tried.
  std::vector<std::unique_ptr<Path>> paths;
  // Those for our data, and the one of them that carries the channel. Once there are any, there
  // always are: a path is given up only for one that works.
  std::vector<Path*> paired;
  Path* control = nullptr;
  Search search;

  Waiters waiters;
  Vigil vigil;
  // The sends and receives that it waits for, as of its latest greeting.
  uint32_t its_sends = 0;
  uint32_t its_receives = 0;
  // The provider's latest complaint about it.
  absl::Status last_error;

  // Null unless metrics are kept.
  std::unique_ptr<Dossier> dossier;

  bool watched = false;
  // A packet has come since the last round.
  bool heard = false;
  // It is watched, and listed as unconfirmed: sending it data calls for no further note.
  bool noted = false;
  bool said_goodbye = false;
  // It said so with its goodbye: nothing more of its will land in our memory.
  bool writes_ended = false;
  bool awaits_flush = false;
  // Set by the protocol: it has records that are worth a place in a packet, if not a packet.
  bool has_riders = false;

 private:
  template <typename Predicate>
  Path* Find(Predicate wanted) const {
    const auto found = std::ranges::find_if(paths, wanted);
    return found == paths.end() ? nullptr : found->get();
  }
};

}  // namespace weft::link

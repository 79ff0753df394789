#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "core/check.h"
#include "core/pinned.h"
#include "fabric/address_book.h"
#include "fabric/knock.h"
#include "protocols/link/retry_pacer.h"
#include "protocols/link/wire.h"

namespace weft::link {

struct Scout;

// What the probes over one path have shown. PathSelector maintains it.
struct Health {
  enum class State : uint8_t { kUnproven, kUp, kOut };

  State state = State::kUnproven;
  // The path has answered since the last round.
  bool answered = false;
  // The path was last marked down for failing writes. Probes cannot tell which NIC is at fault, so
  // pairs that share either one rank lower.
  bool writes_failed = false;
  // Rounds in which a better path answered, since this one last worked.
  uint8_t missed = 0;
  // Our count of reconnects for unanswered probes, and the last count of the peer's that we
  // followed.
  uint16_t renewals = 0;
  uint16_t peers_renewals = 0;
  uint16_t outages = 0;
  // Hello-acks for earlier rounds predate the last outage, and are ignored.
  uint32_t first_valid_round = 0;
  // When the oldest unanswered probe was sent.
  std::optional<Instant> unanswered_since;
  Instant called_at;
  Instant renewed_at;
  // When the path last went down or came back, and how long after going down it is not probed.
  Instant changed_at;
  Duration hold{};
};

// The RMA writes over one path. StripeScheduler keeps the counts, and the control plane uses them
// to detect a path that answers probes but carries no data.
struct Flow {
  // A failing path is treated like a silent one, even if it answers probes.
  static constexpr uint8_t kFailuresOfAFailingPath = 3;
  bool failing() const { return failures >= kFailuresOfAFailingPath; }

  void MarkFailing() { failures = std::max(failures, kFailuresOfAFailingPath); }
  void OnDelivered() {
    delivered = true;
    failures = 0;
  }

  // Unfinished stripes assigned to the path, and how many of them are posted.
  uint32_t pieces = 0;
  uint32_t posted = 0;
  // The largest stripe posted since `posted` was last 0. It scales the write timeout.
  uint32_t largest_posted = 0;
  // Whether a stripe was delivered since the last round, and whether that round saw any assigned.
  bool delivered = false;
  bool had_pieces = false;
  // The posted stripes are not expected to complete. An endpoint reset will take them back.
  bool abandoned = false;
  // The path had an outage or a reset and has delivered nothing since, so a stall probably means
  // that its connection has not recovered. The short write timeout applies.
  bool shaken = false;
  // Consecutive write errors, write timeouts, rounds spent failing, and rounds blocked by a reset.
  uint8_t failures = 0;
  uint8_t stalls = 0;
  uint8_t rounds_failing = 0;
  uint8_t rounds_barred = 0;
  Duration stalled_for{};
  // After a write error, no stripe is posted before this time.
  Instant rests_until;
  // When a stripe was last delivered, or the idle path was assigned one.
  Instant moved_at;
};

// A pair of one local rail and one of a peer's rails.
struct Path : Pinned {
  // Replaces `control` for sending once the control endpoint's own connection has been stuck.
  struct Detour {
    std::shared_ptr<Scout> scout;
    fi_addr_t index;
  };

  Path(RailPair pair, fabric::AddressBook::Route route) : rails(pair), control(std::move(route)) {}

  // Every path that is up has a data address.
  const fabric::AddressBook::Route& data_route() const {
    if (!data) [[unlikely]] {
      DieOfBrokenInvariant("a path in use has been greeted", std::source_location::current());
    }
    return *data;
  }
  bool up() const { return health.state == Health::State::kUp; }
  bool out() const { return health.state == Health::State::kOut; }

  const RailPair rails;
  // Limit the path to one hello that is queued or posted, and one queued reply.
  bool hello_pending = false;
  bool reply_pending = false;
  uint32_t round_to_echo = 0;

  const fabric::AddressBook::Route control;
  // Set once a hello or hello-ack has arrived over this path.
  std::optional<fabric::AddressBook::Route> data;
  Detour detour{};
  // Applies to control packets only.
  RetryPacer pacer;
  Health health;
  Flow flow;
  std::unique_ptr<fabric::Knock> knock;
};

}  // namespace weft::link

#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "core/check.h"
#include "core/non_movable.h"
#include "fabric/ofi/address_vector.h"
#include "fabric/ofi/tcp_connect_probe.h"
#include "protocols/control/post_backoff.h"
#include "protocols/control/wire.h"

namespace weft::control {

struct AuxEndpoint;

// What the probes over one path have shown. PathSelector maintains it.
struct PathHealth {
  enum class State : uint8_t { kUnknown, kUp, kDown };

  State state = State::kUnknown;
  // The path has answered since the last round.
  bool answered = false;
  // The path was last marked down for failing writes. Probes cannot tell which NIC is at fault, so
  // pairs that share either one rank lower.
  bool writes_failed = false;
  // Rounds in which a better path answered, since this one last worked.
  uint8_t missed_rounds = 0;
  // Our count of reconnects for unanswered probes, and the last count of the peer's that we
  // followed.
  uint16_t reconnects = 0;
  uint16_t peer_reconnects = 0;
  uint16_t outages = 0;
  // Hello-acks for earlier rounds predate the last outage, and are ignored.
  uint32_t first_valid_round = 0;
  // When the oldest unanswered probe was sent.
  std::optional<Instant> unanswered_since;
  Instant probed_at;
  Instant reconnected_at;
  // When the path last went down or came back, and how long after going down it is not probed.
  Instant changed_at;
  Duration hold_down{};
};

// The RMA writes over one path. StripeScheduler keeps the counts, and the control plane uses them
// to detect a path that answers probes but carries no data.
struct PathWriteStats {
  // A failing path is treated like a silent one, even if it answers probes.
  static constexpr uint8_t kFailingThreshold = 3;
  bool failing() const { return failures >= kFailingThreshold; }

  void MarkFailing() { failures = std::max(failures, kFailingThreshold); }
  void OnDelivered() {
    delivered = true;
    failures = 0;
  }

  // Unfinished stripes assigned to the path, and how many of them are posted.
  uint32_t stripes = 0;
  uint32_t posted = 0;
  // The largest stripe posted since `posted` was last 0. It scales the write timeout.
  uint32_t max_posted_size = 0;
  // Whether a stripe was delivered since the last round, and whether that round saw any assigned.
  bool delivered = false;
  bool had_stripes = false;
  // The posted stripes are not expected to complete. An endpoint reset will take them back.
  bool abandoned = false;
  // The path had an outage or a reset and has delivered nothing since, so a stall probably means
  // that its connection has not recovered. The short write timeout applies.
  bool suspect = false;
  // Consecutive write errors, write timeouts, rounds spent failing, and rounds blocked by a reset.
  uint8_t failures = 0;
  uint8_t stalls = 0;
  uint8_t rounds_failing = 0;
  uint8_t rounds_blocked = 0;
  Duration stalled_for{};
  // After a write error, no stripe is posted before this time.
  Instant retry_at;
  // When a stripe was last delivered, or the idle path was assigned one.
  Instant last_progress;
};

// A pair of one local rail and one of a peer's rails.
struct Path : NonMovable {
  // Replaces `control` for sending once the control endpoint's own connection has been stuck.
  struct AuxRoute {
    std::shared_ptr<AuxEndpoint> aux;
    fi_addr_t index;
  };

  Path(RailPair pair, fabric::AddressVector::AvEntry av_entry)
      : rails(pair), control(std::move(av_entry)) {}

  // Every path that is up has a data address.
  const fabric::AddressVector::AvEntry& data_av_entry() const {
    if (!data) [[unlikely]] {
      CheckFailed("an active path has a data address", std::source_location::current());
    }
    return *data;
  }
  bool up() const { return health.state == PathHealth::State::kUp; }
  bool down() const { return health.state == PathHealth::State::kDown; }

  const RailPair rails;
  // Limit the path to one hello that is queued or posted, and one queued reply.
  bool hello_pending = false;
  bool reply_pending = false;
  uint32_t round_to_echo = 0;

  const fabric::AddressVector::AvEntry control;
  // Set once a hello or hello-ack has arrived over this path.
  std::optional<fabric::AddressVector::AvEntry> data;
  AuxRoute aux_route{};
  // Applies to control packets only.
  PostBackoff backoff;
  PathHealth health;
  PathWriteStats write_stats;
  std::unique_ptr<fabric::TcpConnectProbe> tcp_probe;
};

}  // namespace weft::control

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

// What the calls over one path have shown. The pathfinder's.
struct Health {
  enum class State : uint8_t { kUnproven, kUp, kOut };

  State state = State::kUnproven;
  bool answered = false;
  // Why it last went out. No call can show which of its ends is to blame for that.
  bool writes_failed = false;
  // Rounds in which another path has answered, since this one last did.
  uint8_t missed = 0;
  uint16_t renewals = 0;
  uint16_t peers_renewals = 0;
  uint16_t outages = 0;
  // Answers to earlier rounds say nothing about today.
  uint32_t first_valid_round = 0;
  std::optional<Instant> unanswered_since;
  Instant called_at;
  Instant renewed_at;
  // When it last went out or came back, and how long it has to stay out.
  Instant changed_at;
  Duration hold{};
};

// The writes over one path. Its writer keeps the counts, and the link draws the conclusions.
struct Flow {
  // Such a path counts as silent, though it may answer calls.
  static constexpr uint8_t kFailuresOfAFailingPath = 3;
  bool failing() const { return failures >= kFailuresOfAFailingPath; }

  void MarkFailing() { failures = std::max(failures, kFailuresOfAFailingPath); }
  void OnDelivered() {
    delivered = true;
    failures = 0;
  }

  // Given to the path and not ended; and those of them that are with the provider.
  uint32_t pieces = 0;
  uint32_t posted = 0;
  // Since there were none.
  uint32_t largest_posted = 0;
  // Since the last round.
  bool delivered = false;
  bool had_pieces = false;
  // Those that are posted are waited for no more, and a fence will take them back.
  bool abandoned = false;
  // The path has been cut, so a stall probably means that its connection has not recovered.
  bool shaken = false;
  // In a row.
  uint8_t failures = 0;
  uint8_t stalls = 0;
  uint8_t rounds_failing = 0;
  uint8_t rounds_barred = 0;
  Duration stalled_for{};
  Instant rests_until;
  // When a piece last ended, or the first was given.
  Instant moved_at;
};

// The way from one of our rails to one of a peer's.
struct Path : Pinned {
  // Control packets leave by a scout once the rail's own connection has been stuck.
  struct Detour {
    std::shared_ptr<Scout> scout;
    fi_addr_t index;
  };

  Path(RailPair pair, fabric::AddressBook::Route route) : rails(pair), control(std::move(route)) {}

  // Any path that is up has one.
  const fabric::AddressBook::Route& data_route() const {
    if (!data) [[unlikely]] {
      DieOfBrokenInvariant("a path in use has been greeted", std::source_location::current());
    }
    return *data;
  }
  bool up() const { return health.state == Health::State::kUp; }
  bool out() const { return health.state == Health::State::kOut; }

  const RailPair rails;
  // At most one greeting of each kind waits for the provider, and one Hello is with it.
  bool hello_pending = false;
  bool reply_pending = false;
  uint32_t round_to_echo = 0;

  const fabric::AddressBook::Route control;
  // Known once the peer has introduced itself.
  std::optional<fabric::AddressBook::Route> data;
  Detour detour{};
  // Of control packets.
  RetryPacer pacer;
  Health health;
  Flow flow;
  std::unique_ptr<fabric::Knock> knock;
};

}  // namespace weft::link

#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "protocols/onesided/transport.h"

namespace weft::team {

// What a round is for. All ranks must come to it for the same.
enum class Topic : uint8_t { kConnect, kContext, kRegister };

// An all-gather over active messages, in rounds. Each rank tells every other directly, so each
// learns of a death by itself. Not thread-safe, and neither is the transport's Progress beside it.
class Exchange : Pinned {
 public:
  using Shares = std::vector<std::string>;

  // `digest` is the same for all who were given the same ranks.
  Exchange(onesided::Transport& transport, std::span<onesided::Peer* const> peers, uint32_t rank,
           uint64_t digest, Duration stall_warning, Log& log);

  // A rank that has failed takes part too, and so fails the round for all.
  void Begin(Topic topic, const absl::StatusOr<std::string>& share);
  // To be called between polls. Nothing until the round is over; then every rank's share.
  std::optional<absl::StatusOr<Shares>> Step(Instant now);

 private:
  enum class Kind : uint8_t { kNothing, kShare, kFailure, kNudge, kResignation };
  struct Header {
    uint64_t digest;
    uint64_t round;
    uint32_t rank;
    Kind kind;
    Topic topic;
    uint16_t reserved;
  };
  struct Entry {
    bool present() const { return kind != Kind::kNothing; }

    Kind kind = Kind::kNothing;
    Topic topic{};
    std::string bytes;
  };
  struct Member {
    onesided::Peer* peer;
    // By the round's parity: a rank cannot end a round without us, so is at most one ahead.
    std::array<Entry, 2> entries;
    bool told = false;
    // Why no more will come from it.
    absl::Status gone;
  };

  void OnMessage(std::span<const std::byte> message);
  // True if it has left, or never will.
  bool Send(Member& member, Kind kind, std::string_view bytes);
  absl::StatusOr<Shares> Conclude();
  absl::Status Resign(const absl::Status& reason);
  void WarnOfStall();

  onesided::Transport& transport_;
  const uint32_t rank_;
  const uint64_t digest_;
  const Duration stall_warning_;
  Log& log_;
  std::vector<Member> members_;
  // Once a round has not been completed, no later one can be.
  absl::Status broken_;

  uint64_t round_ = 0;
  Entry own_;
  absl::Status own_failure_;
  Instant next_nudge_;
  std::optional<Instant> stall_at_;
};

}  // namespace weft::team

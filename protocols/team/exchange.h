#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "protocols/onesided/transport.h"

namespace weft::team {

// The collective call that a round belongs to. It must be the same on all ranks.
enum class Topic : uint8_t { kConnect, kContext, kRegister };

// An all-gather over active messages, in rounds. Each rank sends directly to every other, so each
// detects a dead rank by itself. Not thread-safe: calls must also exclude the transport's Progress.
class Exchange : Pinned {
 public:
  using Shares = std::vector<std::string>;

  // `handles_hash` is equal on all ranks that were given the same list of handles.
  Exchange(onesided::Transport& transport, std::span<onesided::Peer* const> peers, uint32_t rank,
           uint64_t digest, Duration stall_warning, Log& log);

  // Starts a round. A failed rank contributes its error, which fails the round on all ranks.
  void Begin(Topic topic, const absl::StatusOr<std::string>& share);
  // Call between polls. Returns every rank's contribution, or nullopt until the round completes.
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
    // Indexed by round parity: no rank can finish a round without us, so none is two ahead.
    std::array<Entry, 2> entries;
    bool told = false;
    // Set once the rank has aborted or become unreachable.
    absl::Status gone;
  };

  void OnMessage(std::span<const std::byte> message);
  // Returns false if the transport is busy and the send must be retried.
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
  // Set once a round cannot complete. Every later round fails too.
  absl::Status broken_;

  uint64_t round_ = 0;
  Entry own_;
  absl::Status own_failure_;
  Instant next_nudge_;
  std::optional<Instant> stall_at_;
};

}  // namespace weft::team

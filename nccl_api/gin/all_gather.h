#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/transport.h"

namespace weft::gin {

// The collective call that a round belongs to. It must be the same on all ranks.
enum class CollectiveOp : uint8_t { kConnect, kContext, kRegister };

// An all-gather over active messages, in rounds. Each rank sends directly to every other, so each
// detects a dead rank by itself. Not thread-safe: calls must also exclude the transport's Progress.
class AllGather : NonMovable {
 public:
  using Contributions = std::vector<std::string>;

  // `handles_hash` is equal on all ranks that were given the same list of handles.
  AllGather(onesided::Transport& transport, std::span<onesided::Peer* const> peers, uint32_t rank,
            uint64_t handles_hash, Duration stall_warning, Log& log);

  // Starts a round. A failed rank contributes its error, which fails the round on all ranks.
  void Begin(CollectiveOp op, const absl::StatusOr<std::string>& contribution);
  // Call between polls. Returns every rank's contribution, or nullopt until the round completes.
  std::optional<absl::StatusOr<Contributions>> Step(Instant now);

 private:
  enum class Kind : uint8_t { kNone, kContribution, kFailure, kPing, kAbort };
  struct Header {
    uint64_t handles_hash;
    uint64_t round;
    uint32_t rank;
    Kind kind;
    CollectiveOp op;
    uint16_t reserved;
  };
  struct Entry {
    bool present() const { return kind != Kind::kNone; }

    Kind kind = Kind::kNone;
    CollectiveOp op{};
    std::string bytes;
  };
  struct RankSlot {
    onesided::Peer* peer;
    // Indexed by round parity: no rank can finish a round without us, so none is two ahead.
    std::array<Entry, 2> entries;
    bool sent = false;
    // Set once the rank has aborted or become unreachable.
    absl::Status error;
  };

  void OnMessage(std::span<const std::byte> message);
  // Returns false if the transport is busy and the send must be retried.
  bool Send(RankSlot& slot, Kind kind, std::string_view bytes);
  absl::StatusOr<Contributions> FinishRound();
  absl::Status Abort(const absl::Status& reason);
  void WarnOfStall();

  onesided::Transport& transport_;
  const uint32_t rank_;
  const uint64_t handles_hash_;
  const Duration stall_warning_;
  Log& log_;
  std::vector<RankSlot> ranks_;
  // Set once a round cannot complete. Every later round fails too.
  absl::Status fatal_error_;

  uint64_t round_ = 0;
  Entry local_;
  absl::Status local_error_;
  Instant next_ping_;
  std::optional<Instant> stall_deadline_;
};

}  // namespace weft::gin

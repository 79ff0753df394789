#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "tests/onesided/fixture.h"
#include "tests/seeded/expected_errors.h"
#include "tests/seeded/plan.h"

namespace weft::seeded {

// Runs one flow of a plan as one-sided traffic. Each message becomes an operation of a random kind,
// with its own buffers and atomic word. Any broken guarantee fails the test.
class OpStream : NonMovable {
 public:
  // State shared by the streams from one rank to another, since they use one connection.
  struct Shared {
    bool used_stale_key = false;
    // A put used a stale key, or exhausted its retries.
    bool failed_put = false;
  };

  struct Params {
    // The flow's index, which is also the stream's active message tag.
    size_t index;
    const Flow& flow;
    onesided::Transport& from;
    onesided::Transport& to;
    const ExpectedErrors& expected_errors;
    Shared& shared;
    // The shared state of the streams in the other direction.
    const Shared& reverse;
    bool with_stale_keys;
  };

  OpStream(const Params& params, sim::Rng& rng);

  // Returns false if no operation can start now.
  bool StartNext();
  // Call only once connected, and without stale keys or faults: a flush spins through any wait.
  void Flush();
  void CheckSignals();
  // From now on, nothing may change at the target.
  void OnTargetClosed();
  void VerifyFinalState();

  bool finished() const;
  size_t successes() const { return successes_; }
  size_t failures() const { return failures_; }
  std::string Describe() const;

 private:
  enum class Kind { kPut, kWeakPut, kStrongPut, kStrongSignal, kGet, kAdd, kFetchAdd, kSend };
  enum class Stage { kWaiting, kStarted, kSucceeded, kFailed };
  struct Op {
    bool puts() const { return kind <= Kind::kStrongPut; }
    bool signals() const { return kind >= Kind::kWeakPut && kind <= Kind::kStrongSignal; }
    bool strong() const { return kind == Kind::kStrongPut || kind == Kind::kStrongSignal; }
    bool increments_word() const { return signals() || kind == Kind::kAdd; }

    size_t index;
    Kind kind;
    bool stale;
    uint64_t pattern_id;
    // Host views of the operation's two buffers.
    std::span<std::byte> local;
    std::span<std::byte> remote;
    Stage stage = Stage::kWaiting;
    uint64_t fetched = 0;
    size_t arrivals = 0;
    bool signal_seen = false;
    // The remote buffer's contents when the target closed, or when the put exhausted its retries.
    std::optional<std::vector<std::byte>> remote_snapshot;
  };

  static void OnCompletion(const onesided::Callback::Args& report);
  static void OnMessage(void* stream, onesided::Peer*, onesided::Tag, std::span<std::byte> message);

  absl::StatusOr<onesided::Outcome> Start(Op& op);
  void Complete(Op& op, const absl::Status& status);
  // Returns false if no injected fault explains the failure.
  bool AcceptFailure(Op& op, absl::StatusCode code);
  bool MayBeUnconfirmed(const Op& op) const;
  bool MayHaveLostPeer() const {
    return expected_errors_.ForPeerLoss(tag_, Clock::now()).has_value();
  }
  bool HasLanded(const Op& op) const;
  void VerifyBuffers(const Op& op) const;
  uint64_t WordOf(const Op& op) const { return atomic_words_.word(1 + op.index); }

  const Flow& flow_;
  onesided::Transport& from_;
  onesided::Peer& peer_;
  const onesided::Tag tag_;
  const ExpectedErrors& expected_errors_;
  Shared& shared_;
  const Shared& reverse_;
  std::deque<onesided::TestRegion> local_regions_;
  std::deque<onesided::TestRegion> remote_regions_;
  // Word 0 is shared by all fetch-adds. Operation i has word i + 1.
  onesided::TestRegion atomic_words_;
  // Deregistered, so that its key is stale.
  onesided::TestRegion stale_region_;
  std::vector<Op> ops_;
  size_t started_ = 0;
  size_t successes_ = 0;
  size_t failures_ = 0;
  size_t undelivered_ = 0;
  std::optional<std::vector<std::byte>> words_snapshot_;
};

}  // namespace weft::seeded

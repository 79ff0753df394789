#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "tests/onesided/rig.h"
#include "tests/seeded/excuses.h"
#include "tests/seeded/plan.h"

namespace weft::seeded {

// Runs one flow of a plan as one-sided traffic. Each message becomes an operation of a random kind,
// with its own buffers and atomic word. Any broken guarantee fails the test.
class Stream : Pinned {
 public:
  // State shared by the streams from one rank to another, since they use one connection.
  struct Shared {
    bool used_stale_key = false;
    // A put used a stale key, or exhausted its retries.
    bool failed_put = false;
  };

  struct Needs {
    // The flow's index, which is also the stream's active message tag.
    size_t index;
    const Flow& flow;
    onesided::Transport& from;
    onesided::Transport& to;
    const Excuses& excuses;
    Shared& shared;
    // The shared state of the streams in the other direction.
    const Shared& opposite;
    bool with_stale_keys;
  };

  Stream(const Needs& needs, sim::Dice& dice);

  // Returns false if no operation can start now.
  bool StartNext();
  // Call only once connected, and without stale keys or faults: a flush spins through any wait.
  void Flush();
  void CheckSignals();
  // From now on, nothing may change at the target.
  void OnTargetClosed();
  void Audit();

  bool finished() const;
  size_t successes() const { return successes_; }
  size_t failures() const { return failures_; }
  std::string Describe() const;

 private:
  enum class Kind { kPut, kWeakPut, kStrongPut, kStrongSignal, kGet, kAdd, kFetchAdd, kSend };
  enum class Stage { kWaiting, kStarted, kSucceeded, kFailed };
  struct Step {
    bool puts() const { return kind <= Kind::kStrongPut; }
    bool signals() const { return kind >= Kind::kWeakPut && kind <= Kind::kStrongSignal; }
    bool strong() const { return kind == Kind::kStrongPut || kind == Kind::kStrongSignal; }
    bool raises_its_word() const { return signals() || kind == Kind::kAdd; }

    size_t index;
    Kind kind;
    bool stale;
    uint64_t content;
    // Host views of the operation's two buffers.
    std::span<std::byte> near;
    std::span<std::byte> far;
    Stage stage = Stage::kWaiting;
    uint64_t fetched = 0;
    size_t arrivals = 0;
    bool signal_seen = false;
    // The remote buffer's contents when the target closed, or when the put exhausted its retries.
    std::optional<std::vector<std::byte>> last_seen;
  };

  static void OnEnd(const onesided::Callback::Report& report);
  static void OnMessage(void* stream, onesided::Peer*, onesided::Tag, std::span<std::byte> message);

  absl::StatusOr<onesided::Outcome> Start(Step& step);
  void End(Step& step, const absl::Status& status);
  // Returns false if no injected fault explains the failure.
  bool OnFailure(Step& step, absl::StatusCode code);
  bool MayBeInDoubt(const Step& step) const;
  bool MayHaveLostPeer() const { return excuses_.ForLosingPeer(tag_, Clock::now()).has_value(); }
  bool Landed(const Step& step) const;
  void AuditPlaces(const Step& step) const;
  uint64_t WordOf(const Step& step) const { return words_.word(1 + step.index); }

  const Flow& flow_;
  onesided::Transport& from_;
  onesided::Peer& peer_;
  const onesided::Tag tag_;
  const Excuses& excuses_;
  Shared& shared_;
  const Shared& opposite_;
  std::deque<onesided::Area> near_;
  std::deque<onesided::Area> far_;
  // Word 0 is shared by all fetch-adds. Operation i has word i + 1.
  onesided::Area words_;
  // Deregistered, so that its key is stale.
  onesided::Area stale_;
  std::vector<Step> steps_;
  size_t started_ = 0;
  size_t successes_ = 0;
  size_t failures_ = 0;
  size_t undelivered_ = 0;
  std::optional<std::vector<std::byte>> last_words_;
};

}  // namespace weft::seeded

#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "tests/onesided/rig.h"
#include "tests/seeded/plan.h"

namespace weft::seeded {

// One flow of a plan as one-sided traffic: each message becomes an operation of any kind, with
// places and a word of its own. Whatever must not happen to one fails the test.
class Stream : Pinned {
 public:
  // Why an operation may fail.
  struct Excuses {
    // Something has happened that Weft does not promise to survive.
    bool any = false;
    // An atomic that a NIC applies may be in doubt.
    bool doubt = false;
    // Every fifth operation fails, and so may every attempt at one transfer within the timeout.
    bool frequent_failures = false;
    // A put has had a stale key, or has run out of attempts.
    bool failed_put = false;
  };

  // The tag is its own.
  Stream(const Flow& flow, onesided::Transport& from, onesided::Transport& to, onesided::Tag tag,
         bool with_stale_keys, Excuses& excuses, sim::Dice& dice);

  // False if it has nothing to start now.
  bool StartNext();
  // For use once it is connected, as a flush spins through any wait.
  void Flush();
  void CheckSignals();
  // One of its ranks has died or closed, so anything may fail.
  void Sever() { severed_ = true; }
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
    // Where the test reaches its two places.
    std::span<std::byte> near;
    std::span<std::byte> far;
    Stage stage = Stage::kWaiting;
    uint64_t fetched = 0;
    size_t arrivals = 0;
    bool signal_seen = false;
    // What was at the target when that closed, or when the put ran out of attempts.
    std::optional<std::vector<std::byte>> last_seen;
  };

  static void OnEnd(const onesided::Callback::Report& report);
  static void OnMessage(void* stream, onesided::Peer*, onesided::Tag, std::span<std::byte> message);

  absl::StatusOr<onesided::Outcome> Start(Step& step);
  void End(Step& step, const absl::Status& status);
  bool MayFail(const Step& step, const absl::Status& status) const;
  bool harmed() const { return severed_ || excuses_.any; }
  bool Landed(const Step& step) const;
  void AuditPlaces(const Step& step) const;
  uint64_t WordOf(const Step& step) const { return words_.word(1 + step.index); }

  const Flow& flow_;
  onesided::Transport& from_;
  onesided::Peer& peer_;
  const onesided::Tag tag_;
  Excuses& excuses_;
  std::deque<onesided::Area> near_;
  std::deque<onesided::Area> far_;
  // The first is shared by all fetching additions.
  onesided::Area words_;
  // It has been deregistered.
  onesided::Area stale_;
  std::vector<Step> steps_;
  bool severed_ = false;
  size_t started_ = 0;
  size_t successes_ = 0;
  size_t failures_ = 0;
  size_t undelivered_ = 0;
  std::optional<std::vector<std::byte>> last_words_;
};

}  // namespace weft::seeded

#pragma once

#include <deque>

#include "tests/onesided/fixture.h"
#include "tests/seeded/pattern.h"
#include "tests/sim/control.h"

namespace weft::onesided {

using absl::StatusCode;
using seeded::FillPattern;
using seeded::MatchesPattern;
using testing::HasSubstr;

// The small size travels in a record wherever RMA is emulated at all; the large size never does.
inline constexpr std::array<size_t, 2> kSmallAndLarge = {64, 200 * kKiB};

inline bool IsSimulated() { return test::EnvEquals("FI_PROVIDER_PATH", "tests/sim"); }
inline bool IsCxi() { return test::EnvEquals("SIM_PERSONALITY", "cxi"); }
inline bool IsZero(std::span<const std::byte> bytes) { return seeded::IsPoisoned(bytes, {}); }

template <typename T>
StatusCode CodeOf(const absl::StatusOr<T>& result) {
  return result.status().code();
}

template <typename T>
Local AsLocal(T& value) {
  return {std::as_writable_bytes(std::span(&value, 1))};
}

// Collects the active messages of one tag.
struct Inbox : NonMovable {
  struct Message {
    Peer* from;
    std::vector<std::byte> bytes;
  };

  Inbox(Transport& transport, Tag tag) {
    const auto keep = [](void* inbox, Peer* from, Tag, std::span<std::byte> message) {
      EXPECT_EQ(reinterpret_cast<uintptr_t>(message.data()) % 16, 0U);
      static_cast<Inbox*>(inbox)->messages.push_back({from, {message.begin(), message.end()}});
    };
    Must(transport.SetHandler(tag, {keep, this}));
  }

  std::vector<Message> messages;
};

// Two transports in one process; Alice has added Bob as a peer. A warning that the test does not
// consume fails the test.
class TransportPair : public testing::Test {
 protected:
  explicit TransportPair(const Environment& settings = {}, const std::vector<int>& nics = {0})
      : runtime(settings), alice(runtime.Open({}, nics)), bob(runtime.Open({}, nics)) {}

  void TearDown() override {
    EXPECT_THAT(runtime.TakeWarnings(), testing::IsEmpty());
    alice->Abort();
    bob->Abort();
    if (IsSimulated()) sim::Simulator().Reset(1, {});
  }

  // The regions and completion records stay valid until both transports are aborted.
  TestRegion& MakeRegion(Transport& owner, size_t size, AccessFlags flags = kAllAccess,
                         std::optional<int> gpu = {}) {
    return regions_.emplace_back(owner, size, flags, gpu);
  }
  CompletionRecord& NewCompletion() { return completions_.emplace_back(); }

  void ProgressUntil(absl::FunctionRef<bool()> condition) {
    Eventually([&] {
      alice->Progress();
      bob->Progress();
      return condition();
    });
  }
  void ProgressRounds(int rounds) {
    ProgressUntil([&] { return --rounds == 0; });
  }
  // Calls `start` with a callback, progresses until the operation completes, and returns its
  // status.
  absl::Status RunToCompletion(absl::FunctionRef<absl::StatusOr<Outcome>(const Callback&)> start) {
    CompletionRecord& completion = NewCompletion();
    EXPECT_EQ(Must(start(completion.callback())), Outcome::kQueued);
    EXPECT_FALSE(completion.completed());
    ProgressUntil([&] { return completion.completed(); });
    return completion.status;
  }
  absl::Status Put(Local source, Remote target) {
    return RunToCompletion(
        [&](const Callback& done) { return alice->Put(to_bob, source, target, done); });
  }
  absl::Status Get(Local destination, Remote source) {
    return RunToCompletion(
        [&](const Callback& done) { return alice->Get(to_bob, destination, source, done); });
  }
  absl::Status RunAtomic(Remote word, const Atomic& atomic, Local old = {}) {
    return RunToCompletion(
        [&](const Callback& done) { return alice->PostAtomic(to_bob, word, atomic, old, done); });
  }

  // Checks that puts, gets and atomics all work.
  void ExpectUsable() {
    TestRegion& here = MakeRegion(*alice, kSmallAndLarge.back());
    TestRegion& there = MakeRegion(*bob, kSmallAndLarge.back());
    for (const size_t size : kSmallAndLarge) {
      FillPattern(here.bytes(), size);
      Must(Put(here.part(0, size), there.at()));
      seeded::Poison(here.bytes(), {});
      Must(Get(here.part(0, size), there.at()));
      EXPECT_TRUE(MatchesPattern(here.bytes().first(size), size));
    }
    Must(RunAtomic(there.at(), {Atomic::Kind::kSwap, 8, 5}));
    EXPECT_EQ(there.word(0), 5U);
  }

  TestRuntime runtime;
  const std::unique_ptr<Transport> alice;
  const std::unique_ptr<Transport> bob;
  Peer& to_bob = AddPeer(*alice, bob->worker_address());

 private:
  std::deque<TestRegion> regions_;
  std::deque<CompletionRecord> completions_;
};

}  // namespace weft::onesided

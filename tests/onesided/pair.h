#pragma once

#include <deque>

#include "tests/onesided/rig.h"
#include "tests/seeded/contents.h"
#include "tests/sim/control.h"

namespace weft::onesided {

using absl::StatusCode;
using seeded::Fill;
using seeded::Holds;
using testing::HasSubstr;

// The small size travels in a record wherever RMA is emulated at all; the large size never does.
inline constexpr std::array<size_t, 2> kSmallAndLarge = {64, 200 * kKiB};

inline bool Simulated() { return test::IsSetTo("FI_PROVIDER_PATH", "tests/sim"); }
inline bool OnCxi() { return test::IsSetTo("SIM_PERSONALITY", "cxi"); }
inline bool IsZero(std::span<const std::byte> bytes) { return seeded::IsPoisoned(bytes, {}); }

template <typename T>
StatusCode CodeOf(const absl::StatusOr<T>& result) {
  return result.status().code();
}

template <typename T>
Local Into(T& value) {
  return {std::as_writable_bytes(std::span(&value, 1))};
}

// Collects the active messages of one tag.
struct Inbox : Pinned {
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
class Pair : public testing::Test {
 protected:
  explicit Pair(const Environment& settings = {}, const std::vector<int>& nics = {0})
      : site(settings), alice(site.Open({}, nics)), bob(site.Open({}, nics)) {}

  void TearDown() override {
    EXPECT_THAT(site.TakeWarnings(), testing::IsEmpty());
    alice->Abort();
    bob->Abort();
    if (Simulated()) sim::Simulator().Reset(1, {});
  }

  // The regions and completion records stay valid until both transports are aborted.
  Area& Make(Transport& owner, size_t size, Rights rights = kAllRights,
             std::optional<int> gpu = {}) {
    return areas_.emplace_back(owner, size, rights, gpu);
  }
  Ending& Expect() { return endings_.emplace_back(); }

  void Until(absl::FunctionRef<bool()> condition) {
    Eventually([&] {
      alice->Progress();
      bob->Progress();
      return condition();
    });
  }
  void Idle(int rounds) {
    Until([&] { return --rounds == 0; });
  }
  // Calls `start` with a callback, progresses until the operation completes, and returns its
  // status.
  absl::Status Do(absl::FunctionRef<absl::StatusOr<Outcome>(const Callback&)> start) {
    Ending& ending = Expect();
    EXPECT_EQ(Must(start(ending.callback())), Outcome::kQueued);
    EXPECT_FALSE(ending.came());
    Until([&] { return ending.came(); });
    return ending.status;
  }
  absl::Status Put(Local source, Remote target) {
    return Do([&](const Callback& done) { return alice->Put(to_bob, source, target, done); });
  }
  absl::Status Get(Local destination, Remote source) {
    return Do([&](const Callback& done) { return alice->Get(to_bob, destination, source, done); });
  }
  absl::Status Apply(Remote word, const Atomic& atomic, Local old = {}) {
    return Do([&](const Callback& done) { return alice->Apply(to_bob, word, atomic, old, done); });
  }

  // Checks that puts, gets and atomics all work.
  void ExpectUsable() {
    Area& here = Make(*alice, kSmallAndLarge.back());
    Area& there = Make(*bob, kSmallAndLarge.back());
    for (const size_t size : kSmallAndLarge) {
      Fill(here.bytes(), size);
      Must(Put(here.part(0, size), there.at()));
      seeded::Poison(here.bytes(), {});
      Must(Get(here.part(0, size), there.at()));
      EXPECT_TRUE(Holds(here.bytes().first(size), size));
    }
    Must(Apply(there.at(), {Atomic::Kind::kSwap, 8, 5}));
    EXPECT_EQ(there.word(0), 5U);
  }

  Site site;
  const std::unique_ptr<Transport> alice;
  const std::unique_ptr<Transport> bob;
  Peer& to_bob = Add(*alice, bob->card());

 private:
  std::deque<Area> areas_;
  std::deque<Ending> endings_;
};

}  // namespace weft::onesided

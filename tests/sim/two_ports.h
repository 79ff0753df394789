#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>
#include <utility>

#include "tests/sim/control.h"
#include "tests/sim/port.h"

namespace weft::sim {

inline constexpr std::byte kMark{0x6d};

inline bool Plays(std::string_view personality) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment
  const char* chosen = std::getenv("SIM_PERSONALITY");
  return chosen != nullptr && personality == chosen;
}

inline bool PlaysEfaWithProtocols() { return Plays("efa") || Plays("efa-emulated"); }

// Retries a post up to 100 times while it returns -FI_EAGAIN.
template <typename Post>
ssize_t Insist(Post post) {
  ssize_t code = post();
  for (int tries = 0; code == -FI_EAGAIN && tries < 100; ++tries) code = post();
  return code;
}

// Takes the violations, and expects exactly one, with these words in it.
inline testing::AssertionResult Violated(std::string_view words) {
  const std::vector<std::string> violations = Simulator().TakeViolations();
  if (violations.size() == 1 && violations[0].find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the violations: " << testing::PrintToString(violations);
}

// Alice on NIC 0 and Bob on NIC 1, each in the other's AV. Resets the simulator, with no hazards.
struct TwoPorts {
  explicit TwoPorts(Needs needs = {}, const Faults& faults = kNoFaults, uint64_t seed = 1)
      : alice((Simulator().Reset(seed, faults), needs)), bob((needs.nic = 1, needs)) {
    for (int hazard = 0; hazard <= static_cast<int>(Hazard::kStallAfterLoss); ++hazard) {
      Simulator().SetHazard(static_cast<Hazard>(hazard), false);
    }
    // On verbs the first post to a peer only starts the connection, so make that post here.
    EXPECT_TRUE(!Plays("verbs") || alice.Send(to_bob, 0, 0) == -FI_EAGAIN);
  }

  // Polls both CQs for longer than any injected delay, and stores the completions.
  void Settle() {
    for (int quiet = 0; quiet < 50; ++quiet) {
      for (auto [port, done] : {std::pair(&alice, &at_alice), std::pair(&bob, &at_bob)}) {
        if (const auto entry = port->Poll()) {
          done->push_back(*entry);
          quiet = 0;
        }
      }
    }
  }

  // Returns the error code of Alice's completion, or -1 unless exactly one has arrived since the
  // last call.
  int Outcome() {
    Settle();
    const auto done = std::exchange(at_alice, {});
    return done.size() == 1 ? done[0].err : -1;
  }

  int OutcomeOfWrite(size_t size, uint64_t address, uint64_t key) {
    EXPECT_EQ(alice.Write(to_bob, size, address, key), 0);
    return Outcome();
  }

  Port alice;
  Port bob;
  fi_addr_t to_bob = alice.Insert(*bob.endpoint);
  fi_addr_t to_alice = bob.Insert(*alice.endpoint);
  std::vector<fi_cq_err_entry> at_alice;
  std::vector<fi_cq_err_entry> at_bob;
};

}  // namespace weft::sim

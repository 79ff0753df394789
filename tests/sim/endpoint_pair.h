#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>
#include <utility>

#include "tests/sim/control.h"
#include "tests/sim/test_endpoint.h"

namespace weft::sim {

inline constexpr std::byte kMark{0x6d};

inline bool IsModel(std::string_view model) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment
  const char* chosen = std::getenv("SIM_PERSONALITY");
  return chosen != nullptr && model == chosen;
}

inline bool IsEfaWithProtocols() { return IsModel("efa") || IsModel("efa-emulated"); }

// Retries a post up to 100 times while it returns -FI_EAGAIN.
template <typename Post>
ssize_t RetryOnEagain(Post post) {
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
struct EndpointPair {
  explicit EndpointPair(EndpointConfig config = {}, const Faults& faults = kNoFaults,
                        uint64_t seed = 1)
      : alice((Simulator().Reset(seed, faults), config)), bob((config.nic = 1, config)) {
    for (int hazard = 0; hazard <= static_cast<int>(Hazard::kStallAfterLoss); ++hazard) {
      Simulator().SetHazard(static_cast<Hazard>(hazard), false);
    }
    // On verbs the first post to a peer only starts the connection, so make that post here.
    EXPECT_TRUE(!IsModel("verbs") || alice.Send(to_bob, 0, 0) == -FI_EAGAIN);
  }

  // Polls both CQs for longer than any injected delay, and stores the completions.
  void Drain() {
    for (int quiet = 0; quiet < 50; ++quiet) {
      for (auto [ep, done] :
           {std::pair(&alice, &alice_completions), std::pair(&bob, &bob_completions)}) {
        if (const auto entry = ep->Poll()) {
          done->push_back(*entry);
          quiet = 0;
        }
      }
    }
  }

  // Returns the error code of Alice's completion, or -1 unless exactly one has arrived since the
  // last call.
  int AwaitResult() {
    Drain();
    const auto done = std::exchange(alice_completions, {});
    return done.size() == 1 ? done[0].err : -1;
  }

  int WriteAndAwait(size_t size, uint64_t address, uint64_t key) {
    EXPECT_EQ(alice.Write(to_bob, size, address, key), 0);
    return AwaitResult();
  }

  TestEndpoint alice;
  TestEndpoint bob;
  fi_addr_t to_bob = alice.InsertAddress(*bob.endpoint);
  fi_addr_t to_alice = bob.InsertAddress(*alice.endpoint);
  std::vector<fi_cq_err_entry> alice_completions;
  std::vector<fi_cq_err_entry> bob_completions;
};

}  // namespace weft::sim

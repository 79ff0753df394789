#pragma once

#include <deque>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tests/support/test_rank.h"

namespace weft::seeded {

// Ranks that connect all to all, driven from one thread. Only the constructor allocates, so that
// all later memory growth is the plugin's. A failed plugin call ends the test.
class Mesh : Pinned {
 public:
  struct Shape {
    size_t ranks;
    int rails;
    // Comms from each rank to each other.
    size_t channels;
    size_t largest_message;
  };

  // The comms of one channel from each rank r to ranks r + min_distance through r + max_distance.
  struct Part {
    size_t channel;
    size_t nearest;
    size_t farthest;
  };

  explicit Mesh(const Shape& shape);

  Part All(size_t channel) const { return {channel, 1, ranks_.size() - 1}; }

  void OpenStations();
  // Each of these works on all comms of the range concurrently.
  void Connect(const Part& part);
  // Sends and verifies one message on each comm.
  void Exchange(const Part& part, size_t size);
  void CloseSenders(const Part& part);
  void CloseReceivers(const Part& part);

 private:
  struct Side {
    test::TestRank* rank;
    std::span<std::byte> buffer;
    void* comm;
    void* memory;
    void* request;
  };

  struct Pair {
    Side sender;
    Side receiver;
    test::Listening listening;
    uint64_t content;
  };

  std::span<Pair> PairsIn(const Part& part);
  // Loops over the pairs until `step` has returned true for each.
  void UntilAll(const Part& part, absl::FunctionRef<bool(Pair&)> step);
  static void Register(Side& side);
  // Returns false while the side's request is in flight.
  static bool Finish(Side& side, size_t size);

  Pages buffers_;
  std::deque<test::TestRank> ranks_;
  // Ordered by channel, distance and sending rank.
  std::vector<Pair> pairs_;
  std::vector<Pair*> pending_;
  uint64_t messages_ = 0;
};

}  // namespace weft::seeded

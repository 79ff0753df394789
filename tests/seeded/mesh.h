#pragma once

#include <deque>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tests/support/test_rank.h"

namespace weft::seeded {

// Ranks that connect all to all, driven from one thread. Only the constructor allocates, so that
// all later memory growth is the plugin's. A failed plugin call ends the test.
class Mesh : NonMovable {
 public:
  struct Shape {
    size_t ranks;
    int rails;
    // Comms from each rank to each other.
    size_t channels;
    size_t max_message_size;
  };

  // The comms of one channel from each rank r to ranks r + min_distance through r + max_distance.
  struct CommRange {
    size_t channel;
    size_t min_distance;
    size_t max_distance;
  };

  explicit Mesh(const Shape& shape);

  CommRange All(size_t channel) const { return {channel, 1, ranks_.size() - 1}; }

  void OpenWorkers();
  // Each of these works on all comms of the range concurrently.
  void Connect(const CommRange& range);
  // Sends and verifies one message on each comm.
  void Exchange(const CommRange& range, size_t size);
  void CloseSenders(const CommRange& range);
  void CloseReceivers(const CommRange& range);

 private:
  struct Side {
    test::TestRank* rank;
    std::span<std::byte> buffer;
    void* comm;
    void* mr_handle;
    void* request;
  };

  struct Pair {
    Side sender;
    Side receiver;
    test::ListenResult listening;
    uint64_t pattern_id;
  };

  std::span<Pair> PairsIn(const CommRange& range);
  // Loops over the pairs until `step` has returned true for each.
  void PollUntilAll(const CommRange& range, absl::FunctionRef<bool(Pair&)> step);
  static void Register(Side& side);
  // Returns false while the side's request is in flight.
  static bool TestRequest(Side& side, size_t size);

  MappedPages buffers_;
  std::deque<test::TestRank> ranks_;
  // Ordered by channel, distance and sending rank.
  std::vector<Pair> pairs_;
  std::vector<Pair*> pending_;
  uint64_t messages_ = 0;
};

}  // namespace weft::seeded

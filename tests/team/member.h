#pragma once

#include <optional>
#include <ostream>
#include <vector>

#include "nccl_api/rma_abi.h"
#include "tests/support/test_rank.h"

namespace weft::test {

// One of the exported tables.
struct Edition {
  const char* symbol;
  int version;

  friend void PrintTo(const Edition& edition, std::ostream* out) { *out << edition.symbol; }
};
inline constexpr Edition kNewest = {"ncclRmaPlugin_v14", 14};
// The communicator id that TestRank passes to the network's init.
inline constexpr uint64_t kCommunicator = 1;

struct Spot {
  void* window = nullptr;
  uint64_t offset = 0;
};

struct Signal {
  Spot word;
  uint64_t value = 1;
  bool strong = true;
  nccl::SignalOperation operation = nccl::SignalOperation::kAdd;
};

// A put or a get.
struct Move {
  uint32_t rank = 0;
  Spot from;
  Spot to;
  size_t size = 0;
  std::optional<Signal> signal;
  int index = 0;
};

// One rank's calls of a one-sided table, made as the NCCL releases of that version make them.
class Member : Pinned {
 public:
  explicit Member(Edition edition = kNewest);
  ~Member();

  // Runs `call` with the table, for the calls that are the same in all versions.
  template <typename Call>
  Result With(Call call) const {
    if (version_ == 11) return call(*static_cast<const nccl::RmaTable<11>*>(table_));
    if (version_ == 12) return call(*static_cast<const nccl::RmaTable<12>*>(table_));
    if (version_ == 13) return call(*static_cast<const nccl::RmaTable<13>*>(table_));
    return call(*static_cast<const nccl::RmaTable<14>*>(table_));
  }

  Result Init();
  int Devices() const;
  nccl::Properties<12> Properties(int device) const;
  Result Listen(int device);
  // Leaves the listener open if it fails.
  Result Connect(std::vector<Handle> handles, int rank);
  Result CreateContext(int count = 1, int traffic_class = -1);
  // A descriptor of -1 means no dma-buf.
  Result Register(void* data, size_t size, int kind, int descriptor, uint64_t flags, void** window);
  Result Register(const Block& block, size_t size, uint64_t flags, void** window);
  Result Deregister(void* window) const;
  void CloseGroup();
  void Finalize();

  Result TryPut(const Move& move, void** request) const;
  Result TryGet(const Move& move, void** request) const;
  void* Put(const Move& move) const;
  void* Get(const Move& move) const;
  // Returns null if the flush is already done.
  void* Flush() const;
  Result Test(void* request, bool& done) const;
  // Waits by calling only test, never progress.
  Result Await(void* request) const;
  void Progress() const;
  bool HasFailed() const;

  void* context = nullptr;
  Handle handle{};
  void* listener = nullptr;
  void* group = nullptr;
  // Before version 13, this is the group.
  void* lane = nullptr;

 private:
  const void* const table_;
  const int version_;
};

}  // namespace weft::test

#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "tests/team/member.h"

namespace weft::test {

// Returns `on_gpu` if TEST_MEMORY=gpu, and otherwise host memory.
Memory MemoryFor(Memory on_gpu);

// Several ranks in this process, each with the network plugin beside its one-sided table. On the
// simulated provider, rank r has device 2r.
class Squad : Pinned {
 public:
  enum class Stage { kInitialised, kListening, kReady };

  explicit Squad(size_t size, Stage stage = Stage::kReady, Edition edition = kNewest);

  uint32_t size() const { return static_cast<uint32_t>(members_.size()); }
  Member& operator[](size_t rank) { return members_[rank]; }
  TestRank& network() { return networks_.front(); }
  std::vector<Handle> Handles() const;

  void Listen();
  // Also creates two contexts, in the ABI versions where NCCL creates any.
  void Connect();
  // Runs a collective call, with a thread for each of the first `count` ranks.
  std::vector<Result> Each(const std::function<Result(Member&, uint32_t rank)>& call,
                           uint32_t count = UINT32_MAX);

 private:
  const Edition edition_;
  std::deque<TestRank> networks_;
  std::deque<Member> members_;
};

// Zeroed memory on every rank.
class Window : Pinned {
 public:
  Window(Squad& squad, size_t size, Memory memory = MemoryFor(Memory::kDmaBuf), uint64_t flags = 0);
  ~Window();

  // Returns a location in the window, with the handle of rank `caller`.
  Spot At(uint32_t caller, uint64_t offset = 0) const { return {handles_[caller], offset}; }
  Block& block(uint32_t rank) { return blocks_[rank]; }
  void Fill(uint32_t rank, size_t offset, size_t size, uint64_t seed);
  bool Holds(uint32_t rank, size_t offset, size_t size, uint64_t seed) const;
  bool IsBlank(uint32_t rank, size_t offset, size_t size) const;
  // Loads a word atomically, as a kernel reads a signal.
  uint64_t Word(uint32_t rank, size_t offset = 0) const;
  Result Deregister(uint32_t rank);

 private:
  Squad& squad_;
  std::deque<Block> blocks_;
  std::vector<void*> handles_;
};

struct Signals : Window {
  explicit Signals(Squad& squad) : Window(squad, 64, MemoryFor(Memory::kGpu), nccl::kStrictOrder) {}
};

// A warning that the test does not consume fails the test, and so does any object left open.
class OneSided : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;
};

inline auto AnyWith(const std::string& words) {
  return testing::Contains(testing::HasSubstr(words));
}

}  // namespace weft::test

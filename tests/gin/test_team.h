#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "tests/gin/team_member.h"

namespace weft::test {

// Returns `on_gpu` if TEST_MEMORY=gpu, and otherwise host memory.
Memory MemoryFor(Memory on_gpu);

// Several ranks in this process, each with the network plugin beside its one-sided table. On the
// simulated provider, rank r has device 2r.
class TestTeam : NonMovable {
 public:
  enum class Stage { kInitialised, kListening, kReady };

  explicit TestTeam(size_t size, Stage stage = Stage::kReady, AbiVersion abi = kNewestAbi);

  uint32_t size() const { return static_cast<uint32_t>(members_.size()); }
  TeamMember& operator[](size_t rank) { return members_[rank]; }
  TestRank& network() { return networks_.front(); }
  std::vector<Handle> Handles() const;

  void Listen();
  // Also creates two contexts, in the ABI versions where NCCL creates any.
  void Connect();
  // Runs a collective call, with a thread for each of the first `count` ranks.
  std::vector<Result> OnEachRank(const std::function<Result(TeamMember&, uint32_t rank)>& call,
                                 uint32_t count = UINT32_MAX);

 private:
  const AbiVersion abi_;
  std::deque<TestRank> networks_;
  std::deque<TeamMember> members_;
};

// Zeroed memory on every rank.
class Window : NonMovable {
 public:
  Window(TestTeam& team, size_t size, Memory memory = MemoryFor(Memory::kDmaBuf),
         uint64_t flags = 0);
  ~Window();

  // Returns a location in the window, with the handle of rank `caller`.
  WindowOffset At(uint32_t caller, uint64_t offset = 0) const { return {handles_[caller], offset}; }
  MemoryBuffer& block(uint32_t rank) { return blocks_[rank]; }
  void Fill(uint32_t rank, size_t offset, size_t size, uint64_t seed);
  bool Holds(uint32_t rank, size_t offset, size_t size, uint64_t seed) const;
  bool IsBlank(uint32_t rank, size_t offset, size_t size) const;
  // Loads a word atomically, as a kernel reads a signal.
  uint64_t Word(uint32_t rank, size_t offset = 0) const;
  Result Deregister(uint32_t rank);

 private:
  TestTeam& team_;
  std::deque<MemoryBuffer> blocks_;
  std::vector<void*> handles_;
};

struct Signals : Window {
  explicit Signals(TestTeam& team)
      : Window(team, 64, MemoryFor(Memory::kGpu), nccl::kMrFlagForceSo) {}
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

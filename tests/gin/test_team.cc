#include "tests/gin/test_team.h"

#include <atomic>
#include <cstring>
#include <future>
#include <utility>

#include "tests/cuda/control.h"
#include "tests/sim/control.h"

namespace weft::test {
namespace {

bool HasSimulatedGpus() { return EnvEquals("TEST_MEMORY", "gpu"); }

// The pattern repeats after a prime number of bytes, so that no misplaced stripe matches.
template <typename Visitor>
bool ForEachChunk(std::span<std::byte> bytes, uint64_t seed, Visitor visit) {
  std::array<std::byte, 509> pattern{};
  for (std::byte& byte : pattern) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    byte = static_cast<std::byte>(seed >> 56 | 1);
  }
  for (size_t at = 0; at < bytes.size(); at += pattern.size()) {
    if (!visit(&bytes[at], pattern.data(), std::min(pattern.size(), bytes.size() - at)))
      return false;
  }
  return true;
}

}  // namespace

Memory MemoryFor(Memory on_gpu) { return HasSimulatedGpus() ? on_gpu : Memory::kHost; }

TestTeam::TestTeam(size_t size, Stage stage, AbiVersion abi) : abi_(abi) {
  for (size_t rank = 0; rank < size; ++rank) {
    networks_.emplace_back();
    Must(members_.emplace_back(abi).Init());
  }
  if (stage >= Stage::kListening) Listen();
  if (stage >= Stage::kReady) Connect();
}

std::vector<Handle> TestTeam::Handles() const {
  std::vector<Handle> handles;
  handles.reserve(members_.size());
  for (const TeamMember& member : members_) handles.push_back(member.handle);
  return handles;
}

void TestTeam::Listen() {
  for (int device = 0; TeamMember& member : members_) {
    Must(member.Listen(device % member.Devices()));
    device += 2;
  }
}

void TestTeam::Connect() {
  const auto connect = [this](TeamMember& member, uint32_t rank) {
    const Result result = member.Connect(Handles(), static_cast<int>(rank));
    return result != Result::kSuccess || abi_.version < 13 ? result : member.CreateContext(2);
  };
  for (const Result result : OnEachRank(connect)) Must(result);
}

std::vector<Result> TestTeam::OnEachRank(
    const std::function<Result(TeamMember&, uint32_t rank)>& call, uint32_t count) {
  std::vector<std::future<Result>> calls;
  for (uint32_t rank = 0; rank < std::min(count, size()); ++rank) {
    calls.push_back(std::async(std::launch::async, call, std::ref(members_[rank]), rank));
  }
  std::vector<Result> results;
  results.reserve(calls.size());
  for (auto& each : calls) results.push_back(each.get());
  return results;
}

Window::Window(TestTeam& team, size_t size, Memory memory, uint64_t flags)
    : team_(team), handles_(team.size()) {
  for (uint32_t rank = 0; rank < team.size(); ++rank) blocks_.emplace_back(size, memory);
  const auto register_window = [&](TeamMember& member, uint32_t rank) {
    return member.Register(blocks_[rank], size, flags, &handles_[rank]);
  };
  for (const Result result : team.OnEachRank(register_window)) Must(result);
}

Window::~Window() {
  for (uint32_t rank = 0; rank < team_.size(); ++rank) {
    EXPECT_EQ(Deregister(rank), Result::kSuccess);
  }
}

void Window::Fill(uint32_t rank, size_t offset, size_t size, uint64_t seed) {
  ForEachChunk(blocks_[rank].bytes().subspan(offset, size), seed,
               [](auto... range) { return std::memcpy(range...) != nullptr; });
}

bool Window::Holds(uint32_t rank, size_t offset, size_t size, uint64_t seed) const {
  return ForEachChunk(blocks_[rank].bytes().subspan(offset, size), seed,
                      [](auto... range) { return std::memcmp(range...) == 0; });
}

bool Window::IsBlank(uint32_t rank, size_t offset, size_t size) const {
  return std::ranges::all_of(blocks_[rank].bytes().subspan(offset, size),
                             [](std::byte byte) { return byte == std::byte{0}; });
}

uint64_t Window::Word(uint32_t rank, size_t offset) const {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(&blocks_[rank].bytes()[offset])).load();
}

Result Window::Deregister(uint32_t rank) {
  return team_[rank].Deregister(std::exchange(handles_[rank], nullptr));
}

void OneSided::SetUp() {
  TakeWarnings();
  TakeInfoLogs();
  if (!HasSimulatedGpus()) return;
  cuda::LoadGdrCopy();
  cuda::Driver().Reset({});
  // Otherwise a signal would hardly ever overtake a write of rank 0's.
  sim::Simulator().Reset(1, {.stall = 0.2});
  sim::Simulator().SetRate(0, 200'000'000);
}

void OneSided::TearDown() {
  EXPECT_THAT(TakeWarnings(), testing::IsEmpty());
  if (!HasSimulatedGpus()) return;
  EXPECT_THAT(sim::Simulator().TakeViolations(), testing::IsEmpty());
  EXPECT_EQ(sim::Simulator().OpenObjects(), 0);
  EXPECT_EQ(cuda::Driver().OpenObjects(), 0);
}

}  // namespace weft::test

#pragma once

#include <memory>
#include <source_location>
#include <string>
#include <vector>

#include "cli/driver/plugin.h"
#include "tests/support/memory.h"
#include "tests/support/must.h"
#include "tests/support/process.h"

// The built plugin, driven through its ABI. A step that should work and does not ends the test.

namespace weft::test {

using driver::Handle;
using driver::Plugin;
using nccl::Result;

inline constexpr const char* kPluginPath = "nccl_api/libnccl-net-weft.so";
inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

void Must(Result result, std::source_location where = std::source_location::current());

// A logger for init, and the warnings that it has been given since the last look.
void CaptureLog(nccl::LogLevel level, unsigned long, const char*, int, const char* format, ...);
std::vector<std::string> TakeWarnings();
// The same for its other messages, of which only the latest are kept.
std::vector<std::string> TakeRemarks();

// Matches exactly one warning, which contains all the words.
template <typename... Words>
auto OneWarningWith(const Words&... words) {
  return testing::ElementsAre(testing::AllOf(testing::HasSubstr(std::string(words))...));
}

struct Finished {
  Result result;
  size_t size;
};

// One buffer of a grouped receive.
struct Place {
  size_t offset;
  size_t size;
  int tag;
};

// A comm with a registered buffer. Messages lie at an offset in it, and hold a seeded pattern.
class End : Pinned {
 public:
  End(Plugin& plugin, void* comm, bool sending, size_t buffer_size, Memory memory = Memory::kHost);
  ~End() { Close(); }

  Plugin& plugin() const { return plugin_; }
  void* comm() const { return comm_; }
  void* memory() const { return memory_; }
  std::byte* address() const { return block_.address(); }
  std::span<std::byte> bytes() const { return block_.bytes(); }

  void Fill(size_t offset, size_t size, uint64_t seed);
  bool Holds(size_t offset, size_t size, uint64_t seed) const;

  // The request may be null.
  Result TryPost(size_t offset, size_t size, void** request, int tag = 0);
  void* Post(size_t offset, size_t size, int tag = 0);
  void* Send(size_t offset, size_t size, uint64_t seed, int tag = 0);
  Result TryPostGroup(const std::vector<Place>& group, void** request);
  void* PostGroup(const std::vector<Place>& group);

  std::optional<Finished> Test(void* request);
  Finished Await(void* request);
  // The size of a request that must succeed.
  size_t Complete(void* request, std::source_location where = std::source_location::current());
  // The same for a group of `count`.
  std::vector<size_t> CompleteGroup(void* request, size_t count);

  // The request is null if the flush is done.
  Result TryFlush(const std::vector<Place>& group, void** request);
  // Waits for it.
  void Flush(const std::vector<Place>& group);

  void Deregister();
  // In NCCL's order: deregisters, takes the buffer away, and closes.
  void Close();

 private:
  std::vector<Plugin::Buffer> BuffersAt(const std::vector<Place>& group) const;

  Plugin& plugin_;
  void* comm_;
  const bool sending_;
  Block block_;
  void* memory_ = nullptr;
};

struct Listening {
  Handle handle;
  void* listener;
};

// One communicator rank, from init to finalize. Must outlive its ends.
class TestRank : Pinned {
 public:
  explicit TestRank(int version = Plugin::kNewestVersion, int traffic_class = -1);
  ~TestRank() { plugin_->Finalize(); }

  Plugin& plugin() { return *plugin_; }
  // The one that it listens and connects on: at first 0.
  int device() const { return device_; }
  // Fuses several into one.
  void UseDevices(const std::vector<int>& members);
  // For the buffers of the ends that it makes from now on: at first the host's, or with
  // TEST_MEMORY=gpu a dma-buf.
  Memory memory() const { return memory_; }
  void UseMemory(Memory memory) { memory_ = memory; }
  nccl::Properties<Plugin::kNewestVersion> Properties();

  Listening Listen();
  // Polls until connect gives a comm or an error.
  Result TryConnect(Handle handle, void** comm);
  std::unique_ptr<End> Connect(const Handle& handle, size_t buffer_size);
  // Also closes the listener.
  std::unique_ptr<End> Accept(const Listening& listening, size_t buffer_size);

  // The two halves of a connection with another process.
  std::unique_ptr<End> ConnectOver(driver::Line& line, size_t buffer_size);
  std::unique_ptr<End> AcceptOver(driver::Line& line, size_t buffer_size);

 private:
  std::unique_ptr<Plugin> plugin_;
  int device_ = 0;
  Memory memory_ = Memory::kHost;
};

struct Connection {
  // Alternates connect and accept on one thread, as NCCL does with itself.
  Connection(TestRank& from, TestRank& to, size_t buffer_size);

  // Whether a message of `size` arrives whole.
  [[nodiscard]] bool Carries(size_t size, uint64_t seed = 1) const;

  std::unique_ptr<End> sender;
  std::unique_ptr<End> receiver;
};

// Two ranks in this process. A warning that the test does not take fails it.
class TwoRanks : public testing::Test {
 protected:
  void SetUp() override { TakeWarnings(); }
  void TearDown() override { EXPECT_THAT(TakeWarnings(), testing::IsEmpty()); }

  TestRank alice;
  TestRank bob;
};

}  // namespace weft::test

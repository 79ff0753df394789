#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cli/check/harness/test_buffer.h"

namespace weft::check {

struct RequestResult {
  Result result;
  size_t size;
};

// One buffer of a grouped receive.
struct RecvSlot {
  size_t offset;
  size_t size;
  int tag;
};

// A garbage value like those that NCCL may leave in an output parameter before a call. Not 1, which
// is a hint to irecv.
void* StalePointer();

// A comm with a registered buffer. Each message is at an offset in the buffer, and holds a seeded
// pattern. Unless noted or named Try*, a method fails the case if the plugin returns an error.
class TestComm : NonMovable {
 public:
  TestComm(Plugin& plugin, void* comm, bool sending, std::unique_ptr<TestBuffer> buffer);
  TestComm(Plugin& plugin, void* comm, bool sending, size_t buffer_size)
      : TestComm(plugin, comm, sending, std::make_unique<TestBuffer>(buffer_size)) {}
  ~TestComm() { Close(); }

  Plugin& plugin() const { return plugin_; }
  void* comm() const { return comm_; }
  void* mhandle() const { return mhandle_; }
  bool sending() const { return sending_; }
  const char* post_call_name() const { return sending_ ? "isend" : "irecv"; }
  const TestBuffer& buffer() const { return *buffer_; }
  std::byte* address() const { return buffer_->address(); }
  std::span<std::byte> bytes() const { return buffer_->bytes(); }

  void Fill(size_t offset, size_t size, uint64_t seed);
  bool HasPattern(size_t offset, size_t size, uint64_t seed) const;

  // These may succeed and still set *request to null.
  Result TryPost(size_t offset, size_t size, void** request, int tag = 0);
  Result TryPostGroup(const std::vector<RecvSlot>& group, void** request);
  // These retry until the plugin returns a request. In pedantic mode the first attempt must.
  void* Post(size_t offset, size_t size, int tag = 0);
  void* Send(size_t offset, size_t size, uint64_t seed, int tag = 0);
  void* PostGroup(const std::vector<RecvSlot>& group);

  // These return a request's error instead of failing the case.
  std::optional<RequestResult> Test(void* request);
  RequestResult Await(void* request);
  // Waits for a request that must succeed, and returns its size.
  size_t Complete(void* request, SourceLocation where = SourceLocation::current());
  // Like Complete, for a grouped receive of `count` buffers.
  std::vector<size_t> CompleteGroup(void* request, size_t count);

  // Sets *request to null if the flush completed at once.
  Result TryFlush(const std::vector<RecvSlot>& group, void** request);
  // Posts a flush and waits for it to complete.
  void Flush(const std::vector<RecvSlot>& group);

  void Deregister();
  // Follows NCCL's order: deregisters the buffer, makes it inaccessible, and closes the comm.
  void Close();

 private:
  std::vector<Plugin::Buffer> BuffersAt(const std::vector<RecvSlot>& group) const;
  void* PostUntilAccepted(absl::FunctionRef<Result(void** request)> post);

  Plugin& plugin_;
  void* comm_;
  const bool sending_;
  const std::unique_ptr<TestBuffer> buffer_;
  void* mhandle_ = nullptr;
  // A separate flag, because null is a valid MR handle.
  bool registered_ = true;
};

}  // namespace weft::check

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cli/check/harness/block.h"

namespace weft::check {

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

// A garbage value like those that NCCL may leave in an output parameter before a call. Not 1, which
// is a hint to irecv.
void* Stale();

// A comm with a registered buffer. Each message is at an offset in the buffer, and holds a seeded
// pattern. Unless noted or named Try*, a method fails the case if the plugin returns an error.
class End : Pinned {
 public:
  End(Plugin& plugin, void* comm, bool sending, std::unique_ptr<Block> block);
  End(Plugin& plugin, void* comm, bool sending, size_t buffer_size)
      : End(plugin, comm, sending, std::make_unique<Block>(buffer_size)) {}
  ~End() { Close(); }

  Plugin& plugin() const { return plugin_; }
  void* comm() const { return comm_; }
  void* memory() const { return memory_; }
  bool sending() const { return sending_; }
  const char* posting_call() const { return sending_ ? "isend" : "irecv"; }
  const Block& block() const { return *block_; }
  std::byte* address() const { return block_->address(); }
  std::span<std::byte> bytes() const { return block_->bytes(); }

  void Fill(size_t offset, size_t size, uint64_t seed);
  bool Holds(size_t offset, size_t size, uint64_t seed) const;

  // These may succeed and still set *request to null.
  Result TryPost(size_t offset, size_t size, void** request, int tag = 0);
  Result TryPostGroup(const std::vector<Place>& group, void** request);
  // These retry until the plugin returns a request. In pedantic mode the first attempt must.
  void* Post(size_t offset, size_t size, int tag = 0);
  void* Send(size_t offset, size_t size, uint64_t seed, int tag = 0);
  void* PostGroup(const std::vector<Place>& group);

  // These return a request's error instead of failing the case.
  std::optional<Finished> Test(void* request);
  Finished Await(void* request);
  // Waits for a request that must succeed, and returns its size.
  size_t Complete(void* request, Where where = Where::current());
  // Like Complete, for a grouped receive of `count` buffers.
  std::vector<size_t> CompleteGroup(void* request, size_t count);

  // Sets *request to null if the flush completed at once.
  Result TryFlush(const std::vector<Place>& group, void** request);
  // Posts a flush and waits for it to complete.
  void Flush(const std::vector<Place>& group);

  void Deregister();
  // Follows NCCL's order: deregisters the buffer, makes it inaccessible, and closes the comm.
  void Close();

 private:
  std::vector<Plugin::Buffer> BuffersAt(const std::vector<Place>& group) const;
  void* Insist(absl::FunctionRef<Result(void** request)> post);

  Plugin& plugin_;
  void* comm_;
  const bool sending_;
  const std::unique_ptr<Block> block_;
  void* memory_ = nullptr;
  // A separate flag, because null is a valid MR handle.
  bool registered_ = true;
};

}  // namespace weft::check

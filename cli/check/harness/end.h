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

// What NCCL may leave in an output before the call. Not 1, which is a hint to irecv.
void* Stale();

// A comm with a registered buffer. Messages lie at an offset in it, and hold a seeded pattern.
// A call whose name does not begin with Try fails unless the plugin's answer is success.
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

  // The request may be null.
  Result TryPost(size_t offset, size_t size, void** request, int tag = 0);
  Result TryPostGroup(const std::vector<Place>& group, void** request);
  // These retry until there is a request. A pedantic referee wants one at once.
  void* Post(size_t offset, size_t size, int tag = 0);
  void* Send(size_t offset, size_t size, uint64_t seed, int tag = 0);
  void* PostGroup(const std::vector<Place>& group);

  // Both give errors too.
  std::optional<Finished> Test(void* request);
  Finished Await(void* request);
  // The size of a request that must succeed.
  size_t Complete(void* request, Where where = Where::current());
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
  void* Insist(absl::FunctionRef<Result(void** request)> post);

  Plugin& plugin_;
  void* comm_;
  const bool sending_;
  const std::unique_ptr<Block> block_;
  void* memory_ = nullptr;
  // A plugin may choose null as its handle.
  bool registered_ = true;
};

}  // namespace weft::check

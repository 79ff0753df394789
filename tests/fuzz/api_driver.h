#pragma once

#include <optional>
#include <span>
#include <vector>

#include "protocols/base/comm.h"
#include "tests/fuzz/guarded_memory.h"

namespace weft::fuzz {

// Drives one comm as NCCL may, and checks what happens to its buffers. Must outlive the worker,
// which may be destroyed with the comm still open.
class ApiDriver : NonMovable {
 public:
  enum class Outcome { kPending, kDone, kFailed };
  struct Part {
    size_t size;
    int tag = 0;
    bool on_gpu = false;
  };

  explicit ApiDriver(Comm& comm);

  bool is_open() const { return comm_ != nullptr; }
  bool is_sender() const { return is_sender_; }
  Comm& comm() const { return *comm_; }
  size_t outstanding() const { return requests_.size(); }

  // Posts a send of one part, filled with the Pattern for `salt`, or a receive of one or more
  // parts. Returns false if the comm does not accept the request.
  bool Post(std::span<const Part> parts, uint8_t salt = 0);
  bool Post(Part part, uint8_t salt = 0) { return Post({&part, 1}, salt); }
  // `index` counts from the oldest outstanding request. A receive into GPU memory is followed by a
  // flush.
  Outcome Test(size_t index = 0);
  // Compares with the first message of the most recently completed request.
  bool HasReceived(std::span<const std::byte> buffer) const;

  // Deregisters the buffers, even under outstanding requests, and registers them again.
  void Reregister();
  void Close();

  void CheckMemory() const;

 private:
  struct Region {
    explicit Region(GuardedMemory::Location location) : memory(location) {}

    GuardedMemory memory;
    // Null once the worker has closed its rails.
    MrHandle* mr_handle = nullptr;
  };
  struct PostedRequest {
    RequestHandle handle;
    // Empty for a flush.
    std::vector<UserBuffer> group;
  };

  // Registers GPU memory on first use, so that messages already sent on credit can target it.
  Region& RegionFor(const Part& part);
  GuardedMemory& MemoryOf(const UserBuffer& buffer);
  void Register(Region& region);
  void ReregisterRegion(Region& region);
  void Flush(std::span<UserBuffer> group);

  Comm* comm_;
  const bool is_sender_;
  Region on_host_{GuardedMemory::Location::kHost};
  std::optional<Region> on_gpu_;
  std::vector<PostedRequest> requests_;
  std::span<const std::byte> received_;
};

}  // namespace weft::fuzz

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "protocols/station.h"
#include "tests/fuzz/watched_memory.h"

namespace weft::fuzz {

// Drives one comm as NCCL may, and checks what happens to its buffers. Must outlive the worker,
// which may be destroyed with the comm still open.
class Caller : Pinned {
 public:
  enum class Outcome { kPending, kDone, kFailed };
  struct Part {
    size_t size;
    int tag = 0;
    bool on_gpu = false;
  };

  explicit Caller(Comm& comm);

  bool open() const { return comm_ != nullptr; }
  bool sends() const { return sends_; }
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
  bool Received(std::span<const std::byte> message) const;

  // Deregisters the buffers, even under outstanding requests, and registers them again.
  void Reregister();
  void Close();

  void CheckMemory() const;

 private:
  struct Region {
    explicit Region(WatchedMemory::Place place) : memory(place) {}

    WatchedMemory memory;
    // Null once the worker has closed its rails.
    Registration* registration = nullptr;
  };
  struct Posted {
    Ticket ticket;
    // Empty for a flush.
    std::vector<Message> group;
  };

  // Registers GPU memory on first use, so that messages already sent on credit can target it.
  Region& RegionFor(const Part& part);
  WatchedMemory& MemoryOf(const Message& message);
  void Register(Region& region);
  void Renew(Region& region);
  void Flush(std::span<Message> group);

  Comm* comm_;
  const bool sends_;
  Region on_host_{WatchedMemory::Place::kHost};
  std::optional<Region> on_gpu_;
  std::vector<Posted> requests_;
  std::span<const std::byte> received_;
};

}  // namespace weft::fuzz

#pragma once

#include <span>
#include <vector>

#include "protocols/station.h"
#include "tests/fuzz/watched_memory.h"

namespace weft::fuzz {

// Uses one comm as NCCL may, and checks what that does to its buffers. It must outlive the station,
// which may be destroyed with the comm still open.
class Caller : Pinned {
 public:
  enum class Outcome { kPending, kDone, kFailed };
  struct Part {
    size_t size;
    int tag = 0;
  };

  explicit Caller(Comm& comm);

  bool open() const { return comm_ != nullptr; }
  bool sends() const { return sends_; }
  Comm& comm() const { return *comm_; }
  size_t outstanding() const { return requests_.size(); }

  // A send of one part, which holds the Pattern for `salt`, or a receive of several. False if the
  // comm does not take it.
  bool Post(std::span<const Part> parts, uint8_t salt = 0);
  bool Post(Part part, uint8_t salt = 0) { return Post({&part, 1}, salt); }
  // Counts from the oldest that is outstanding.
  Outcome Test(size_t index = 0);
  // Whether that was the first message of the receive that was last found done.
  bool Received(std::span<const std::byte> message) const;

  // Takes the buffers back from any requests, and registers them anew.
  void Reregister();
  void Close();

  void CheckMemory() const { memory_.CheckUntouched(); }

 private:
  struct Posted {
    Ticket ticket;
    std::vector<Message> group;
  };

  void Register();

  Comm* comm_;
  const bool sends_;
  WatchedMemory memory_;
  // Null once the station has shut its rails.
  Registration* registration_ = nullptr;
  std::vector<Posted> requests_;
  std::span<const std::byte> received_;
};

}  // namespace weft::fuzz

#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <span>

#include "core/status.h"
#include "protocols/link/link.h"
#include "protocols/registration.h"

namespace weft {

class Comm;
class Station;

// NCCL sends nothing larger, and reports sizes as int.
inline constexpr size_t kLargestMessage = size_t{1} << 30;

inline size_t LargestMessageOn(const fabric::Device& device) {
  return std::min(kLargestMessage, device.info->ep_attr->max_msg_size);
}

// What a station lends to its protocol and comms.
struct Facilities {
  Station& station;
  fabric::Endpoint& endpoint;
  link::Link& link;
  const Settings& settings;
  Log& log;
};

// One send or receive, from its post until the test that finds it done.
struct Request {
  enum class Outcome : uint8_t { kPending, kDone, kFailed };

  Comm& comm;
  // The bytes sent, or received once done.
  uint32_t size;
  Outcome outcome = Outcome::kPending;
};

// What a post gives the caller to test, in one word: nothing, a request, or the size of a message
// that was done before its post returned and so needs no request.
class Ticket {
 public:
  Ticket() = default;
  static Ticket For(Request& request) { return FromRaw(&request); }
  static Ticket Done(size_t size) { return Ticket(size << 2 | kDone); }
  static Ticket FromRaw(void* raw) { return Ticket(reinterpret_cast<uintptr_t>(raw)); }
  void* raw() const { return std::bit_cast<void*>(word_); }

  explicit operator bool() const { return word_ != 0; }
  bool done() const { return (word_ & kDone) != 0; }
  uint32_t done_size() const { return static_cast<uint32_t>(word_ >> 2); }
  Request& request() const { return *static_cast<Request*>(raw()); }

 private:
  // Not the lowest bit: NCCL gives a request of 1 a meaning of its own.
  static constexpr uintptr_t kDone = 2;
  static_assert(alignof(Request) > kDone);

  explicit Ticket(uintptr_t word) : word_(word) {}

  uintptr_t word_ = 0;
};

// Where a test puts its answer.
struct Verdict {
  Blame Pending() const {
    done = 0;
    return Blame::kNone;
  }
  Blame Done(uint32_t bytes) const {
    done = 1;
    if (size != nullptr) *size = static_cast<int>(bytes);
    return Blame::kNone;
  }
  Blame Failed(Blame blame) const {
    done = 1;
    return blame;
  }

  int& done;
  int* size;
};

// One end of a one-way connection, owned by its protocol.
class Comm : Pinned {
 public:
  enum class Direction : uint8_t { kSend, kReceive };

  virtual ~Comm() = default;

  Station& station() const { return station_; }
  Direction direction() const { return direction_; }

  // The data path. Each hands its own final type to the station's Post or Test, which
  // locks and checks; so a message costs one indirect jump, and the rest is inlined. A failure has
  // been logged when they return. A null `ticket` without blame means: try again.
  // A comm overrides the one for its direction; the other refuses.
  virtual Blame Send(std::byte* data, size_t size, Registration* registration,
                     void*& ticket) noexcept;
  virtual Blame Receive(std::byte* data, size_t size, Registration* registration,
                        void*& ticket) noexcept;
  virtual Blame Test(Verdict verdict, Request& request) noexcept = 0;

  // Only the station calls the rest, under its lock.

  link::Peer& peer() const { return *peer_; }

  // Takes a message whether or not it can go now. `registration` covers `bytes`, if there are any.
  virtual absl::StatusOr<Ticket> Enqueue(std::span<std::byte> bytes,
                                         Registration& registration) = 0;
  // Gives a finished request's result. One that is done is recycled; a failed one may be tested
  // again.
  virtual Blame Retire(Request& request, Verdict verdict) = 0;
  // Whether messages are waiting for something that polling could bring.
  virtual bool HasQueued() const = 0;

  // Ends the connection: fails or cancels what can be, and tells the peer.
  virtual void Stop(const absl::Status& reason) = 0;
  // Whether the provider may still touch a caller's buffer.
  virtual bool LendsBuffers() const = 0;
  // Whether the peer may yet want something that was sent.
  virtual bool OwesDelivery() const = 0;
  // Hands a stopped comm back to its protocol, which destroys it once the peer is done with it.
  virtual void Release() = 0;

  // Logs a failure that is about to be returned, unless it is the same as the last.
  Blame Report(const absl::Status& failure);

 protected:
  Comm(const Facilities& facilities, Direction direction, std::shared_ptr<link::Peer> peer)
      : station_(facilities.station),
        direction_(direction),
        peer_(std::move(peer)),
        facilities_(facilities) {}

 private:
  Blame RefuseDirection(void*& ticket) noexcept;

  Station& station_;
  const Direction direction_;
  const std::shared_ptr<link::Peer> peer_;
  const Facilities& facilities_;
  absl::Status last_reported_;
};

}  // namespace weft

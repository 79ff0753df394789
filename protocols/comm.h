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
class Flusher;
struct Flush;
class Station;

// NCCL sends nothing larger, and reports sizes as int.
inline constexpr size_t kLargestMessage = size_t{1} << 30;

// NCCL's limit for the buffers of one receive.
inline constexpr size_t kLargestGroup = 8;

inline size_t LargestMessageOn(const fabric::Nic& nic) {
  return std::min(kLargestMessage, nic.info->ep_attr->max_msg_size);
}

// What a station lends to its protocol and comms.
struct Facilities {
  Station& station;
  const std::string& device_name;
  const fabric::Rails& rails;
  link::Link& link;
  link::Meter& meter;
  Flusher& flusher;
  // How many times the station has polled.
  const uint64_t& polls;
  const Settings& settings;
  Log& log;
};

// One send or receive, from its post until the test that finds it done.
struct Request {
  enum class Outcome : uint8_t {
    kPending,
    // Needs only that a record leaves, which Comm::Settle sees to.
    kAwaitsRecord,
    kDone,
    kFailed,
  };

  bool finished() const { return outcome >= Outcome::kDone; }

  Comm& comm;
  // The bytes sent, or received once done.
  uint32_t size;
  Outcome outcome = Outcome::kPending;
  // When it was posted, if it is timed; or else when it was first seen to wait.
  Instant since;
};

// What a post gives the caller to test, in one word: nothing, a request, a flush, or the size of a
// message that was done before its post returned and so needs no request.
class Ticket {
 public:
  Ticket() = default;
  static Ticket For(Request& request) { return FromRaw(&request); }
  static Ticket For(Flush& flush) { return Ticket(reinterpret_cast<uintptr_t>(&flush) | kFlush); }
  static Ticket Timed(Request& request) { return Ticket(For(request).word_ | kTimed); }
  static Ticket Done(size_t size) { return Ticket(size << 2 | kDone); }
  static Ticket FromRaw(void* raw) { return Ticket(reinterpret_cast<uintptr_t>(raw)); }
  void* raw() const { return std::bit_cast<void*>(word_); }

  explicit operator bool() const { return word_ != 0; }
  bool done() const { return (word_ & kDone) != 0; }
  uint32_t done_size() const { return static_cast<uint32_t>(word_ >> 2); }
  Request& request() const { return *static_cast<Request*>(raw()); }
  // For one that is not done. The two rare kinds share a bit, so the rest pay for one test.
  bool is_rare() const { return (word_ & kFlush) != 0; }
  bool is_flush() const { return (word_ & kTimed) == kFlush; }
  Request& timed_request() const { return *std::bit_cast<Request*>(word_ - kTimed); }
  Flush& flush() const { return *std::bit_cast<Flush*>(word_ - kFlush); }

 private:
  // Not the lowest bit: NCCL gives a request of 1 a meaning of its own.
  static constexpr uintptr_t kDone = 2;
  static constexpr uintptr_t kFlush = 4;
  static constexpr uintptr_t kTimed = kFlush | 1;
  static_assert(alignof(Request) > kTimed);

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
  Blame Done(std::span<const uint32_t> group) const {
    done = 1;
    for (size_t i = 0; size != nullptr && i < group.size(); ++i)
      size[i] = static_cast<int>(group[i]);
    return Blame::kNone;
  }
  Blame Failed(Blame blame) const {
    done = 1;
    return blame;
  }

  int& done;
  int* size;
};

// The failure of a receive whose message did not fit.
absl::Status TooLongFor(size_t receive_size);
// That of one whose message never came, and that of a send whose receiver is gone.
absl::Status SenderClosed();
absl::Status ReceiverClosed();

// A completion can be read a little after the news that its peer has left.
inline constexpr Duration kGraceAfterLoss = std::chrono::seconds(1);

// One end of a one-way connection, owned by its protocol.
class Comm : public link::Waiter {
 public:
  enum class Direction : uint8_t { kSend, kReceive };

  ~Comm() override {
    if (peer().dossier != nullptr) Comm::HandIn(peer().dossier->counts);
  }

  Station& station() const { return station_; }
  Direction direction() const { return direction_; }

  // The data path. Each hands its own final type to the station's Post or Test, which
  // locks and checks; so a message costs one indirect jump, and the rest is inlined. A failure has
  // been logged when they return. A null `ticket` without blame means: try again.
  // A comm overrides the one for its direction; the other refuses.
  virtual Blame Send(std::byte* data, size_t size, int tag, Registration* registration,
                     void*& ticket) noexcept;
  virtual Blame Receive(std::byte* data, size_t size, int tag, Registration* registration,
                        void*& ticket) noexcept;
  virtual Blame Test(Verdict verdict, Request& request) noexcept = 0;

  // Only the station calls the rest, under its lock.

  // Without any call into the provider. A final type may know better.
  static bool IsDone(const Request& request) { return request.outcome == Request::Outcome::kDone; }

  // Takes a send, or a receive of no more buffers than the protocol allows, whether or not it can
  // go now. Each has a registration, which covers its bytes if there are any.
  virtual absl::StatusOr<Ticket> Enqueue(std::span<const Message> group) = 0;
  // GPU memory has been registered with it.
  virtual void NoteGpuMemory() {}
  // Finishes a request that awaits a record, if that takes no poll.
  virtual void Settle(Request&) {}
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

  // For each message that is done.
  void Count(size_t size) { done_.Add(size); }
  void HandIn(telemetry::Counts& counts) final;

  // Logs a failure that is about to be returned, unless it is the same as the last.
  Blame Report(const absl::Status& failure);
  bool has_reported_loss() const { return peer().loss && last_reported_ == peer().loss->status; }
  Blame RefuseDirection(void*& ticket) noexcept;

 protected:
  Comm(const Facilities& facilities, Direction direction, std::shared_ptr<link::Peer> peer)
      : Waiter(std::move(peer)),
        station_(facilities.station),
        direction_(direction),
        facilities_(facilities) {}

 private:
  Station& station_;
  telemetry::Volume done_;
  const Direction direction_;
  const Facilities& facilities_;
  absl::Status last_reported_;
};

}  // namespace weft

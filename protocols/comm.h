#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "core/status.h"
#include "protocols/agenda.h"
#include "protocols/link/link.h"
#include "protocols/registration.h"
#include "protocols/request.h"

namespace weft {

class Flusher;
class Station;

// NCCL sends nothing larger, and reports sizes as int.
inline constexpr size_t kLargestMessage = size_t{1} << 30;

// NCCL's limit on the buffers of one grouped receive.
inline constexpr size_t kLargestGroup = 8;

inline size_t LargestMessageOn(const fabric::Nic& nic) {
  return std::min(kLargestMessage, nic.info->ep_attr->max_msg_size);
}

// The parts of a worker that its protocol and comms use.
struct Facilities {
  Station& station;
  const std::string& device_name;
  const fabric::Rails& rails;
  link::Link& link;
  link::Meter& meter;
  Flusher& flusher;
  // How many times the worker has polled.
  const uint64_t& polls;
  // Shared by every DeferredQueue. While it is not 0, Protocol::RunDeferred follows every poll.
  size_t& put_off;
  const Settings& settings;
  Log& log;
};

// The errors of a receive whose message is too long, of a receive whose sender closed without
// sending, and of a send whose receiver has closed.
absl::Status TooLongFor(size_t receive_size);
absl::Status SenderClosed();
absl::Status ReceiverClosed();

// How long requests outlive a lost or disconnected peer, as their completions can be read a little
// after its kDisconnect.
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
  link::Token token() const { return token_; }

  // The data path. Each override passes its final type to Worker::Post or Worker::Test, which lock
  // and validate, so a message costs one indirect jump and the rest is inlined. Failures are logged
  // before they are returned. Success with a null `request_handle` means: try again. A comm
  // overrides Send or Receive according to its direction; the other returns an error.
  virtual Blame Send(std::byte* data, size_t size, int tag, Registration* registration,
                     void*& ticket) noexcept;
  virtual Blame Receive(std::byte* data, size_t size, int tag, Registration* registration,
                        void*& ticket) noexcept;
  virtual Blame Test(Verdict verdict, Request& request) noexcept = 0;

  // The remaining methods need the worker's lock.

  // Never calls the provider. A final type may hide this with a more precise check.
  static bool IsDone(const Request& request) { return request.outcome == Request::Outcome::kDone; }

  // Accepts a send or a grouped receive, and queues it if it cannot start yet. The group must be
  // within maxRecvs, and each buffer must have an MR handle that covers its bytes, if any.
  absl::StatusOr<Ticket> Submit(std::span<const Message> group) {
    if (!clear_) Resume();
    return Enqueue(group);
  }
  // Completes a request in state kAwaitsRecord, if that needs no poll.
  virtual void Settle(Request&) {}
  // Returns a finished request's result. A successful request is freed; a failed one may be tested
  // again.
  virtual Blame Retire(Request& request, Verdict verdict) = 0;
  // Whether messages are queued for something that a poll could bring, such as credits.
  virtual bool HasQueued() const = 0;

  // Ends the connection: fails or cancels what requests it can, and tells the peer.
  virtual void Stop(const absl::Status& reason) = 0;
  // Whether the provider may still touch a caller's buffer.
  virtual bool LendsBuffers() const = 0;
  // Whether closing must wait for a delivery ack: true of a sender whose receiver has not closed.
  virtual bool OwesDelivery() const = 0;
  // Hands a stopped comm back to its protocol, which destroys it once the peer is done with it.
  void Release() {
    released_ = true;
    Schedule();
  }
  // A malformed record stops this comm, and no other.
  [[gnu::cold]] void StopForNonsense();
  bool stopped() const { return !stop_reason_.ok(); }

  // Makes RunDeferred run after the next poll.
  void Schedule() {
    clear_ = false;
    if (!std::exchange(scheduled_, true)) agenda_.Add(this);
  }
  // Does the deferred work. Returns true if the comm may be destroyed.
  [[nodiscard]] bool Attend(Instant now);
  void OnPeerLost() final { Schedule(); }

  // Call it for each completed message.
  void Count(size_t size) { done_.Add(size); }
  void HandIn(telemetry::Counts& counts) final;

  // Logs a failure that is about to be returned, unless it is the same as the last.
  Blame Report(const absl::Status& failure);
  bool has_reported_loss() const { return peer().loss && last_reported_ == peer().loss->status; }
  Blame RefuseDirection(void*& ticket) noexcept;

 protected:
  Comm(const Facilities& facilities, Agenda<Comm*>& agenda, Direction direction,
       std::shared_ptr<link::Peer> peer, link::Token token)
      : Waiter(std::move(peer)),
        station_(facilities.station),
        direction_(direction),
        token_(token),
        facilities_(facilities),
        agenda_(agenda) {}

  // The protocol-specific part of Submit.
  virtual absl::StatusOr<Ticket> Enqueue(std::span<const Message> group) = 0;
  // Advances queued requests and teardown as far as possible.
  virtual void Advance(Instant now) = 0;
  // Whether a new message may go straight to the provider. Anything that makes this false must call
  // Schedule.
  virtual bool unhindered() const = 0;
  // Whether the peer still needs this comm to exist after it has been released.
  virtual bool NeededByPeer() const { return false; }

  // The one byte that TryPostFast checks: fast_path_ok, not marked idle, and no deferred work.
  bool clear() const { return clear_; }
  const absl::Status& stop_reason() const { return stop_reason_; }
  // Returns false if the comm was already stopped.
  bool MarkStopped(const absl::Status& reason);

 private:
  bool TryDoze() final;
  void Resume();

  Station& station_;
  telemetry::Volume done_;
  const Direction direction_;
  bool clear_ = true;
  bool scheduled_ = false;
  bool released_ = false;
  const link::Token token_;
  const Facilities& facilities_;
  Agenda<Comm*>& agenda_;
  absl::Status stop_reason_;
  absl::Status last_reported_;
};

}  // namespace weft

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
  // For each Agenda. While it is not 0, the protocol is served after every poll.
  size_t& put_off;
  const Settings& settings;
  Log& log;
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
  link::Token token() const { return token_; }

  // The data path. Each hands its own final type to the station's Post or Test, which
  // locks and checks; so a message costs one indirect jump, and the rest is inlined. A failure has
  // been logged when they return. A null `ticket` without blame means: try again.
  // A comm overrides the one for its direction; the other refuses.
  virtual Blame Send(std::byte* data, size_t size, int tag, Registration* registration,
                     void*& ticket) noexcept;
  virtual Blame Receive(std::byte* data, size_t size, int tag, Registration* registration,
                        void*& ticket) noexcept;
  virtual Blame Test(Verdict verdict, Request& request) noexcept = 0;

  // The rest needs the station's lock.

  // Without any call into the provider. A final type may know better.
  static bool IsDone(const Request& request) { return request.outcome == Request::Outcome::kDone; }

  // Takes a send, or a receive of no more buffers than the protocol allows, whether or not it can
  // go now. Each has a registration, which covers its bytes if there are any.
  absl::StatusOr<Ticket> Submit(std::span<const Message> group) {
    if (!clear_) Resume();
    return Enqueue(group);
  }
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
  void Release() {
    released_ = true;
    Schedule();
  }
  // A malformed record stops this comm, and no other.
  [[gnu::cold]] void StopForNonsense();
  bool stopped() const { return !stop_reason_.ok(); }

  // Has Attend run after the next poll.
  void Schedule() {
    clear_ = false;
    if (!std::exchange(scheduled_, true)) agenda_.Add(this);
  }
  // Does the work that was put off. True when the comm may be destroyed.
  [[nodiscard]] bool Attend(Instant now);
  void OnPeerLost() final { Schedule(); }

  // For each message that is done.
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

  // The protocol's part of Submit.
  virtual absl::StatusOr<Ticket> Enqueue(std::span<const Message> group) = 0;
  // Moves on as far as it can.
  virtual void Advance(Instant now) = 0;
  // Whether a new message may go straight to the provider. Whatever ends that schedules the comm.
  virtual bool unhindered() const = 0;
  // Whether it must stay for the peer's sake, even once it is released.
  virtual bool NeededByPeer() const { return false; }

  // Awake and unhindered, with nothing put off: all that PostAtOnce needs to know, in one byte.
  bool clear() const { return clear_; }
  const absl::Status& stop_reason() const { return stop_reason_; }
  // False if it had stopped already.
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

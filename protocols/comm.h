#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "protocols/link/link.h"
#include "protocols/registration.h"

namespace weft {

class Comm;
class Station;

// NCCL sends nothing larger, and reports sizes as int.
inline constexpr size_t kLargestMessage = size_t{1} << 30;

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

// The results of the data path fit in registers. A failure has been logged, and only its code
// comes back.
struct [[nodiscard]] Posting {
  // Null with kOk is back-pressure: nothing happened, and the caller tries again.
  Request* request = nullptr;
  absl::StatusCode code = absl::StatusCode::kOk;
  // Whether it is waiting for something that polling could bring.
  bool wants_poll = false;
};

struct [[nodiscard]] Verdict {
  absl::StatusCode code = absl::StatusCode::kOk;
  bool done = false;
  uint32_t size = 0;
};

// One end of a one-way connection, owned by its protocol. Apart from station() and direction(),
// only its station may call it, under the station's lock.
class Comm : Pinned {
 public:
  enum class Direction : uint8_t { kSend, kReceive };

  virtual ~Comm() = default;

  Station& station() const { return station_; }
  Direction direction() const { return direction_; }
  link::Peer& peer() const { return *peer_; }

  // `registration` covers `bytes`, unless they are empty.
  virtual Posting Post(std::span<std::byte> bytes, Registration& registration) = 0;
  // Gives a finished request's result. A done one is recycled; a failed one may be tested again.
  virtual Verdict Retire(Request& request) = 0;

  // Ends the connection: fails or cancels what can be, and tells the peer.
  virtual void Stop(const absl::Status& reason) = 0;
  // Whether the provider may still touch a caller's buffer.
  virtual bool LendsBuffers() const = 0;
  // Whether the peer may yet want something that was sent.
  virtual bool OwesDelivery() const = 0;
  // Hands a stopped comm back to its protocol, which destroys it once the peer is done with it.
  virtual void Release() = 0;

  // Logs a failure that is about to be returned, unless it is the same as the last.
  absl::StatusCode Report(const absl::Status& failure);

 protected:
  Comm(const Facilities& facilities, Direction direction, std::shared_ptr<link::Peer> peer)
      : station_(facilities.station),
        direction_(direction),
        peer_(std::move(peer)),
        facilities_(facilities) {}

 private:
  Station& station_;
  const Direction direction_;
  const std::shared_ptr<link::Peer> peer_;
  const Facilities& facilities_;
  absl::Status last_reported_;
};

}  // namespace weft

#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "core/fifo.h"
#include "protocols/onesided/transport.h"
#include "protocols/team/windows.h"

namespace weft::team {

// Names a request from its start until the test that finds it done. Never 0.
enum class Ticket : uint64_t {};

struct Signal {
  Place word;
  uint64_t addend;
  // A weak one vouches for its own put, and for earlier ones that have no signal: NCCL's kernels
  // cut one put into several, and send some signals apart.
  bool strong;
};

// A put or a get. Without bytes, its places are not looked at.
struct Transfer {
  bool is_plain_put() const { return !gets && !signal; }

  bool gets = false;
  uint32_t rank = 0;
  Place local{};
  Place remote{};
  size_t size = 0;
  std::optional<Signal> signal;
};

struct Standing {
  bool done = false;
  // A failed request is never done, and may be tested again.
  Blame blame = Blame::kNone;
};

// A team's transfers and flushes, of which it takes any number. Not thread-safe, and neither is the
// transport's Progress beside it.
class Requests : Pinned {
 public:
  Requests(onesided::Transport& transport, std::span<onesided::Peer* const> peers, uint32_t rank,
           const Windows& windows, Log& log)
      : transport_(transport), peers_(peers), rank_(rank), windows_(windows), log_(log) {}

  absl::StatusOr<Ticket> Start(const Transfer& transfer);
  // Makes all earlier gets visible to the GPU. Nothing if they are already.
  std::optional<Ticket> StartFlush();
  // Polls if it has to.
  absl::StatusOr<Standing> Test(Ticket ticket);
  void Progress();

  // For asking later about the transfers that have started by now.
  uint64_t mark() const { return last_serial_; }
  bool AnyMoving(uint64_t mark) const;
  bool any_failed() const { return any_failed_; }

 private:
  struct Request {
    enum class State : uint8_t { kFree, kMoving, kFlushing, kOver };

    State state = State::kFree;
    uint32_t generation = 1;
    uint64_t serial = 0;
    Transfer transfer;
    // Null where the transfer has none.
    Window* local = nullptr;
    Window* remote = nullptr;
    Window* word = nullptr;
    // For a flush.
    size_t earlier_gets = 0;
    Blame blame = Blame::kNone;
  };

  uint32_t Occupy(Request::State state);
  Ticket TicketOf(uint32_t index) const;
  void Free(uint32_t index);
  absl::Status FindWindows(Request& request) const;
  bool IsFlush(const Request& request) const;
  absl::StatusOr<onesided::Outcome> Submit(uint32_t index);
  void OnMoved(uint32_t index, const absl::Status& status);
  void Flush(uint32_t index);
  void End(Request& request, const absl::Status& status);

  onesided::Transport& transport_;
  const std::span<onesided::Peer* const> peers_;
  const uint32_t rank_;
  const Windows& windows_;
  Log& log_;

  std::vector<Request> requests_;
  std::vector<uint32_t> free_;
  // What the transport could not take yet, and all that came after, since signals vouch by order.
  Fifo<uint32_t> backlog_;
  std::vector<uint32_t> flushes_;
  // By rank, those that have not landed.
  std::vector<size_t> plain_puts_ = std::vector<size_t>(peers_.size());
  uint64_t last_serial_ = 0;
  size_t unfinished_gets_ = 0;
  bool any_unflushed_ = false;
  bool any_failed_ = false;
};

}  // namespace weft::team

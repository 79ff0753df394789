#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "core/fifo.h"
#include "protocols/onesided/transport.h"
#include "protocols/team/windows.h"

namespace weft::team {

// Identifies a request from its start until the test that finds it done. Never 0.
enum class Ticket : uint64_t {};

struct Signal {
  Place word;
  uint64_t addend;
  // A strong signal is ordered after all earlier puts to its rank. A weak one is ordered after its
  // own put and earlier puts without a signal, since NCCL's kernels split puts, and send some
  // signals separately.
  bool strong;
};

// A put or a get. `local` and `remote` are ignored if `size` is 0.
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

// A team's transfers and flushes, with no limit on their number. Not thread-safe: calls must also
// exclude the transport's Progress.
class Requests : Pinned {
 public:
  Requests(onesided::Transport& transport, std::span<onesided::Peer* const> peers, uint32_t rank,
           const Windows& windows, Log& log)
      : transport_(transport), peers_(peers), rank_(rank), windows_(windows), log_(log) {}

  absl::StatusOr<Ticket> Start(const Transfer& transfer);
  // Makes the data of all earlier gets visible to the GPU. Returns nullopt if it already is.
  std::optional<Ticket> StartFlush();
  // Polls the transport unless the request is complete.
  absl::StatusOr<Standing> Test(Ticket ticket);
  void Progress();

  // The serial number of the latest request, for HasInflightUpTo.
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
    // Null for a window that the transfer does not use.
    Window* local = nullptr;
    Window* remote = nullptr;
    Window* word = nullptr;
    // For a flush: the number of earlier gets that are still in flight.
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
  // Transfers that found the transport busy, and all later ones, as signals rely on order.
  Fifo<uint32_t> backlog_;
  std::vector<uint32_t> flushes_;
  // Per rank, the number of puts without a signal that have not completed successfully.
  std::vector<size_t> plain_puts_ = std::vector<size_t>(peers_.size());
  uint64_t last_serial_ = 0;
  size_t unfinished_gets_ = 0;
  bool any_unflushed_ = false;
  bool any_failed_ = false;
};

}  // namespace weft::team

#include "protocols/team/requests.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace weft::team {

using onesided::Outcome;

absl::StatusOr<Ticket> Requests::Start(const Transfer& transfer) {
  if (transfer.rank >= peers_.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no rank ", transfer.rank, " among ", peers_.size()));
  }
  const uint32_t index = Occupy(Request::State::kMoving);
  Request& request = requests_[index];
  request.transfer = transfer;
  if (auto& signal = request.transfer.signal) signal->strong |= plain_puts_[transfer.rank] != 0;
  absl::StatusOr<Outcome> outcome = Outcome::kBusy;
  if (absl::Status found = FindWindows(request); !found.ok()) {
    outcome = std::move(found);
  } else if (IsFlush(request)) {
    any_unflushed_ = request.local->unflushed = true;
    request.state = Request::State::kFlushing;
    return TicketOf(index);
  } else if (backlog_.empty()) {
    outcome = Submit(index);
  }
  if (!outcome.ok()) {
    Free(index);
    return Annotate(absl::StrCat("with rank ", transfer.rank), outcome.status());
  }
  for (Window* window : {request.local, request.remote, request.word}) {
    if (window != nullptr) ++window->users;
  }
  if (transfer.gets) ++unfinished_gets_;
  if (transfer.is_plain_put()) ++plain_puts_[transfer.rank];
  if (*outcome == Outcome::kBusy) backlog_.Push(index);
  if (*outcome == Outcome::kDone) OnMoved(index, absl::OkStatus());
  return TicketOf(index);
}

std::optional<Ticket> Requests::StartFlush() {
  if (unfinished_gets_ == 0 && !any_unflushed_) return std::nullopt;
  const uint32_t index = Occupy(Request::State::kFlushing);
  requests_[index].earlier_gets = unfinished_gets_;
  if (unfinished_gets_ != 0) flushes_.push_back(index);
  return TicketOf(index);
}

absl::StatusOr<Standing> Requests::Test(Ticket ticket) {
  const auto index = static_cast<uint32_t>(ticket);
  if (index >= requests_.size() || TicketOf(index) != ticket ||
      requests_[index].state == Request::State::kFree) {
    return absl::InvalidArgumentError("the request is not of this group, or was done before");
  }
  const Request& request = requests_[index];
  if (request.state != Request::State::kOver) Progress();
  if (request.state == Request::State::kFlushing && request.earlier_gets == 0) Flush(index);
  if (request.state != Request::State::kOver || request.blame != Blame::kNone) {
    return Standing{.blame = request.blame};
  }
  Free(index);
  return Standing{.done = true};
}

void Requests::Progress() {
  transport_.Progress();
  while (!backlog_.empty()) {
    const absl::StatusOr<Outcome> outcome = Submit(backlog_.front());
    if (outcome.ok() && *outcome == Outcome::kBusy) return;
    const uint32_t index = backlog_.Pop();
    if (!outcome.ok() || *outcome == Outcome::kDone) OnMoved(index, outcome.status());
  }
}

bool Requests::AnyMoving(uint64_t mark) const {
  return std::ranges::any_of(requests_, [mark](const Request& request) {
    return request.state == Request::State::kMoving && request.serial <= mark;
  });
}

uint32_t Requests::Occupy(Request::State state) {
  if (free_.empty()) {
    free_.push_back(static_cast<uint32_t>(requests_.size()));
    requests_.emplace_back();
  }
  const uint32_t index = free_.back();
  free_.pop_back();
  requests_[index] = {state, requests_[index].generation, ++last_serial_};
  return index;
}

Ticket Requests::TicketOf(uint32_t index) const {
  return Ticket{uint64_t{requests_[index].generation} << 32 | index};
}

void Requests::Free(uint32_t index) {
  Request& request = requests_[index];
  request.state = Request::State::kFree;
  if (++request.generation == 0) request.generation = 1;
  free_.push_back(index);
}

absl::Status Requests::FindWindows(Request& request) const {
  const auto& [gets, rank, local, remote, size, signal] = request.transfer;
  if (size != 0) {
    WEFT_ASSIGN_OR_RETURN(request.local,
                          windows_.Holding(local, size, rank_, gets ? "destination" : "source"));
    WEFT_ASSIGN_OR_RETURN(request.remote,
                          windows_.Holding(remote, size, rank, gets ? "source" : "destination"));
  }
  if (!signal) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(request.word,
                        windows_.Holding(signal->word, sizeof(uint64_t), rank, "signal"));
  const onesided::Key& key = request.word->keys[rank];
  if ((key.address + signal->word.offset) % sizeof(uint64_t) != 0) {
    return absl::InvalidArgumentError("the signal is not aligned to 8 bytes");
  }
  if ((key.rights & onesided::kRemoteAtomic) != 0) return absl::OkStatus();
  return absl::FailedPreconditionError("that memory takes no signals; see that rank's log");
}

// NCCL flushes a NIC with a loopback put of a word onto itself. Such a put would cover only one of
// several rails, so it is treated as a flush.
bool Requests::IsFlush(const Request& request) const {
  const Transfer& transfer = request.transfer;
  return transfer.is_plain_put() && transfer.rank == rank_ && request.local != nullptr &&
         request.local == request.remote && transfer.local.offset == transfer.remote.offset;
}

absl::StatusOr<Outcome> Requests::Submit(uint32_t index) {
  const Request& request = requests_[index];
  const Transfer& transfer = request.transfer;
  onesided::Peer& peer = *peers_[transfer.rank];
  const auto at = [&transfer](const Window& window, Place place) {
    const onesided::Key& key = window.keys[transfer.rank];
    return onesided::Remote{key, key.address + place.offset};
  };
  const auto on_moved = [](const onesided::Callback::Report& report) {
    static_cast<Requests*>(report.opaque[0])
        ->OnMoved(static_cast<uint32_t>(std::bit_cast<uintptr_t>(report.opaque[1])), report.status);
  };
  const onesided::Callback callback{on_moved, {this, std::bit_cast<void*>(uintptr_t{index})}};
  std::optional<onesided::Signal> signal;
  if (const std::optional<Signal>& wanted = transfer.signal) {
    signal.emplace(at(*request.word, wanted->word), wanted->addend, wanted->strong);
  }
  if (transfer.size == 0)
    return signal ? transport_.Raise(peer, *signal, callback) : Outcome::kDone;

  onesided::Region* region = request.local->own;
  const onesided::Local local{region->bytes.subspan(transfer.local.offset, transfer.size), region};
  const onesided::Remote remote = at(*request.remote, transfer.remote);
  if (transfer.gets) return transport_.Get(peer, local, remote, callback);
  if (signal) return transport_.Put(peer, local, remote, *signal, callback);
  return transport_.Put(peer, local, remote, callback);
}

void Requests::OnMoved(uint32_t index, const absl::Status& status) {
  Request& request = requests_[index];
  for (Window* window : {request.local, request.remote, request.word}) {
    if (window != nullptr) --window->users;
  }
  if (request.transfer.is_plain_put() && status.ok()) --plain_puts_[request.transfer.rank];
  if (request.transfer.gets) {
    --unfinished_gets_;
    if (request.local != nullptr && request.local->own->on_gpu()) {
      any_unflushed_ = request.local->unflushed = true;
    }
    std::erase_if(flushes_, [&](uint32_t waiting) {
      Request& flush = requests_[waiting];
      return flush.serial > request.serial && --flush.earlier_gets == 0;
    });
  }
  End(request, status);
}

void Requests::Flush(uint32_t index) {
  absl::Status status;
  windows_.ForEach([&](Window& window) {
    if (window.unflushed) status.Update(transport_.FlushToGpu(*window.own));
    window.unflushed &= !status.ok();
  });
  any_unflushed_ = !status.ok();
  End(requests_[index], status);
}

void Requests::End(Request& request, const absl::Status& status) {
  const bool flush = std::exchange(request.state, Request::State::kOver) != Request::State::kMoving;
  if (status.ok()) return;
  request.blame = BlameFor(status);
  if (std::exchange(any_failed_, true)) return;
  // NCCL reports such a failure to the application only from some threads and releases.
  const std::string what =
      flush ? "a flush"
            : absl::StrCat(request.transfer.gets ? "a get from" : "a put or signal to", " rank ",
                           request.transfer.rank);
  log_.Failure(MarkAlarming(Annotate(absl::StrCat(what, " failed on rank ", rank_), status)));
}

}  // namespace weft::team

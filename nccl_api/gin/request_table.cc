#include "nccl_api/gin/request_table.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace weft::gin {

using onesided::Outcome;

absl::StatusOr<RequestId> RequestTable::Start(const Transfer& transfer) {
  if (transfer.rank >= peers_.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no rank ", transfer.rank, " among ", peers_.size()));
  }
  const uint32_t index = Allocate(Request::State::kInflight);
  Request& request = requests_[index];
  request.transfer = transfer;
  if (auto& signal = request.transfer.signal) signal->strong |= plain_puts_[transfer.rank] != 0;
  absl::StatusOr<Outcome> outcome = Outcome::kBusy;
  if (absl::Status found = FindWindows(request); !found.ok()) {
    outcome = std::move(found);
  } else if (IsFlush(request)) {
    any_unflushed_ = request.local->unflushed = true;
    request.state = Request::State::kFlushing;
    return IdOf(index);
  } else if (backlog_.empty()) {
    outcome = Submit(index);
  }
  if (!outcome.ok()) {
    Free(index);
    return Annotate(absl::StrCat("with rank ", transfer.rank), outcome.status());
  }
  for (Window* window : {request.local, request.remote, request.signal_window}) {
    if (window != nullptr) ++window->inflight;
  }
  if (transfer.is_get) ++inflight_gets_;
  if (transfer.is_plain_put()) ++plain_puts_[transfer.rank];
  if (*outcome == Outcome::kBusy) backlog_.Push(index);
  if (*outcome == Outcome::kDone) OnTransferDone(index, absl::OkStatus());
  return IdOf(index);
}

std::optional<RequestId> RequestTable::StartFlush() {
  if (inflight_gets_ == 0 && !any_unflushed_) return std::nullopt;
  const uint32_t index = Allocate(Request::State::kFlushing);
  requests_[index].earlier_gets = inflight_gets_;
  if (inflight_gets_ != 0) waiting_flushes_.push_back(index);
  return IdOf(index);
}

absl::StatusOr<TestResult> RequestTable::Test(RequestId id) {
  const auto index = static_cast<uint32_t>(id);
  if (index >= requests_.size() || IdOf(index) != id ||
      requests_[index].state == Request::State::kFree) {
    return absl::InvalidArgumentError("the request is not of this group, or was done before");
  }
  const Request& request = requests_[index];
  if (request.state != Request::State::kComplete) Progress();
  if (request.state == Request::State::kFlushing && request.earlier_gets == 0) FlushWindows(index);
  if (request.state != Request::State::kComplete || request.result_code != ResultCode::kSuccess) {
    return TestResult{.result_code = request.result_code};
  }
  Free(index);
  return TestResult{.done = true};
}

void RequestTable::Progress() {
  transport_.Progress();
  while (!backlog_.empty()) {
    const absl::StatusOr<Outcome> outcome = Submit(backlog_.front());
    if (outcome.ok() && *outcome == Outcome::kBusy) return;
    const uint32_t index = backlog_.Pop();
    if (!outcome.ok() || *outcome == Outcome::kDone) OnTransferDone(index, outcome.status());
  }
}

bool RequestTable::HasInflightUpTo(uint64_t max_serial) const {
  return std::ranges::any_of(requests_, [max_serial](const Request& request) {
    return request.state == Request::State::kInflight && request.serial <= max_serial;
  });
}

uint32_t RequestTable::Allocate(Request::State state) {
  if (free_.empty()) {
    free_.push_back(static_cast<uint32_t>(requests_.size()));
    requests_.emplace_back();
  }
  const uint32_t index = free_.back();
  free_.pop_back();
  requests_[index] = {state, requests_[index].generation, ++last_serial_};
  return index;
}

RequestId RequestTable::IdOf(uint32_t index) const {
  return RequestId{uint64_t{requests_[index].generation} << 32 | index};
}

void RequestTable::Free(uint32_t index) {
  Request& request = requests_[index];
  request.state = Request::State::kFree;
  if (++request.generation == 0) request.generation = 1;
  free_.push_back(index);
}

absl::Status RequestTable::FindWindows(Request& request) const {
  const auto& [is_get, rank, local, remote, size, signal] = request.transfer;
  if (size != 0) {
    WEFT_ASSIGN_OR_RETURN(request.local, windows_.FindForRange(local, size, rank_,
                                                               is_get ? "destination" : "source"));
    WEFT_ASSIGN_OR_RETURN(request.remote, windows_.FindForRange(remote, size, rank,
                                                                is_get ? "source" : "destination"));
  }
  if (!signal) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(request.signal_window,
                        windows_.FindForRange(signal->target, sizeof(uint64_t), rank, "signal"));
  const onesided::Rkey& rkey = request.signal_window->rkeys[rank];
  if ((rkey.address + signal->target.offset) % sizeof(uint64_t) != 0) {
    return absl::InvalidArgumentError("the signal is not aligned to 8 bytes");
  }
  if ((rkey.access & onesided::kRemoteAtomic) != 0) return absl::OkStatus();
  return absl::FailedPreconditionError("that memory takes no signals; see that rank's log");
}

// NCCL flushes a NIC with a loopback put of a word onto itself. Such a put would cover only one of
// several rails, so it is treated as a flush.
bool RequestTable::IsFlush(const Request& request) const {
  const Transfer& transfer = request.transfer;
  return transfer.is_plain_put() && transfer.rank == rank_ && request.local != nullptr &&
         request.local == request.remote && transfer.local.offset == transfer.remote.offset;
}

absl::StatusOr<Outcome> RequestTable::Submit(uint32_t index) {
  const Request& request = requests_[index];
  const Transfer& transfer = request.transfer;
  onesided::Peer& peer = *peers_[transfer.rank];
  const auto to_remote = [&transfer](const Window& window, WindowOffset location) {
    const onesided::Rkey& rkey = window.rkeys[transfer.rank];
    return onesided::Remote{rkey, rkey.address + location.offset};
  };
  const auto on_done = [](const onesided::Callback::Args& result) {
    static_cast<RequestTable*>(result.opaque[0])
        ->OnTransferDone(static_cast<uint32_t>(std::bit_cast<uintptr_t>(result.opaque[1])),
                         result.status);
  };
  const onesided::Callback callback{on_done, {this, std::bit_cast<void*>(uintptr_t{index})}};
  std::optional<onesided::Signal> signal;
  if (const std::optional<Signal>& args = transfer.signal) {
    signal.emplace(to_remote(*request.signal_window, args->target), args->addend, args->strong);
  }
  if (transfer.size == 0)
    return signal ? transport_.PostSignal(peer, *signal, callback) : Outcome::kDone;

  onesided::Region* region = request.local->region;
  const onesided::Local local{region->bytes.subspan(transfer.local.offset, transfer.size), region};
  const onesided::Remote remote = to_remote(*request.remote, transfer.remote);
  if (transfer.is_get) return transport_.Get(peer, local, remote, callback);
  if (signal) return transport_.Put(peer, local, remote, *signal, callback);
  return transport_.Put(peer, local, remote, callback);
}

void RequestTable::OnTransferDone(uint32_t index, const absl::Status& status) {
  Request& request = requests_[index];
  for (Window* window : {request.local, request.remote, request.signal_window}) {
    if (window != nullptr) --window->inflight;
  }
  if (request.transfer.is_plain_put() && status.ok()) --plain_puts_[request.transfer.rank];
  if (request.transfer.is_get) {
    --inflight_gets_;
    if (request.local != nullptr && request.local->region->on_gpu()) {
      any_unflushed_ = request.local->unflushed = true;
    }
    std::erase_if(waiting_flushes_, [&](uint32_t waiting) {
      Request& flush = requests_[waiting];
      return flush.serial > request.serial && --flush.earlier_gets == 0;
    });
  }
  Complete(request, status);
}

void RequestTable::FlushWindows(uint32_t index) {
  absl::Status status;
  windows_.ForEach([&](Window& window) {
    if (window.unflushed) status.Update(transport_.FlushToGpu(*window.region));
    window.unflushed &= !status.ok();
  });
  any_unflushed_ = !status.ok();
  Complete(requests_[index], status);
}

void RequestTable::Complete(Request& request, const absl::Status& status) {
  const bool flush =
      std::exchange(request.state, Request::State::kComplete) != Request::State::kInflight;
  if (status.ok()) return;
  request.result_code = ToResultCode(status);
  if (std::exchange(any_failed_, true)) return;
  // NCCL reports such a failure to the application only from some threads and releases.
  const std::string what =
      flush ? "a flush"
            : absl::StrCat(request.transfer.is_get ? "a get from" : "a put or signal to", " rank ",
                           request.transfer.rank);
  log_.ReportFailure(
      MarkForStderr(Annotate(absl::StrCat(what, " failed on rank ", rank_), status)));
}

}  // namespace weft::gin
